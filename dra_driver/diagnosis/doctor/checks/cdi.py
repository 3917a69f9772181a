"""Whether the container runtime applies CDI specs, without which a claim's pod gets nothing."""

import os
from pathlib import Path

from dra_driver.diagnosis.doctor.case import Case
from dra_driver.diagnosis.doctor.containerd import Cdi, cdi_by_version
from dra_driver.diagnosis.doctor.node_view import NodeView
from dra_driver.diagnosis.doctor.verdicts import CannotTellError, Status, Verdict, broken, ok


async def check(case: Case) -> list[Verdict]:
    if case.node_view:
        return [_elsewhere(case.node_view) or _judge(case, case.node_view.cdi)]
    if not (nodes := case.cluster.served_nodes):
        raise CannotTellError("no node has an agent")
    return [_judge(case, cdi_by_version(node.runtime), node.name) for node in nodes]


def _judge(case: Case, cdi: Cdi, node: str | None = None) -> Verdict:
    if cdi.on:
        return ok(cdi.evidence)
    if cdi.on is None and not cdi.doubtful:
        fix = "run doctor on the host, as root, where it can ask the runtime"
        return Verdict(Status.SKIPPED, f"{cdi.evidence}; the setting can't be seen from here", fix)
    if not case.uses_dra:
        effect = "classic pods get devices with the host's owner and mode"
        return Verdict(Status.WARNING, f"{cdi.evidence}: {effect}", cdi.fix, node)
    status = Status.WARNING if cdi.doubtful else Status.BROKEN
    effect = "pods with claims start without their devices"
    return Verdict(status, f"{cdi.evidence}: {effect}", cdi.fix, node)


def _elsewhere(node: NodeView) -> Verdict | None:
    """Only on the host itself does --cdi-dir mean what it does to the runtime."""
    ours, theirs = node.config.agent.cdi_dir, node.cdi.directories
    if node.host.root != Path("/") or not (node.cdi.on and theirs):
        return None
    if os.path.realpath(ours) in map(os.path.realpath, theirs):
        return None
    fix = f"set the chart's cdiDir (--cdi-dir) to {theirs[-1]}"
    return broken(f"containerd reads CDI specs in {', '.join(theirs)}, and not in {ours}", fix)
