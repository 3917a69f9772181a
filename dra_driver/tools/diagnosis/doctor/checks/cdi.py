"""Whether the container runtime applies CDI specs, without which a claim's pod gets nothing."""

from pathlib import Path

from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.host_files import resolve
from dra_driver.tools.diagnosis.doctor.runtime import Cdi, cdi_by_version
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError, Status, Verdict, broken, ok


async def check(context: CheckContext) -> list[Verdict]:
    if context.node_view:
        return [_elsewhere(context) or _judge(context, context.node_view.cdi)]
    if not (nodes := context.cluster.served_nodes):
        raise CannotTellError("no node has an agent")
    return [_judge(context, cdi_by_version(node.runtime), node.name) for node in nodes]


def _judge(context: CheckContext, cdi: Cdi, node: str | None = None) -> Verdict:
    if cdi.on:
        return ok(cdi.evidence)
    if cdi.on is None and not cdi.doubtful:
        fix = "run doctor on the host, as root, where it can ask the runtime"
        return Verdict(Status.SKIPPED, f"{cdi.evidence}; the setting can't be seen from here", fix)
    if not context.uses_dra:
        effect = "classic pods get devices with the host's owner and mode"
        return Verdict(Status.WARNING, f"{cdi.evidence}: {effect}", cdi.fix, node)
    status = Status.WARNING if cdi.doubtful else Status.BROKEN
    effect = "pods with claims start without their devices"
    return Verdict(status, f"{cdi.evidence}: {effect}", cdi.fix, node)


def _elsewhere(context: CheckContext) -> Verdict | None:
    host, theirs = context.node.host, context.node.cdi.directories
    if not (context.node.cdi.on and theirs and (ours := _spec_directory(context))):
        return None
    if any(resolve(host, ours) == resolve(host, directory) for directory in theirs):
        return None
    fix = f"set the chart's cdiDir (--cdi-dir) to {theirs[-1]}"
    return broken(f"the runtime reads CDI specs in {', '.join(theirs)}, and not in {ours}", fix)


def _spec_directory(context: CheckContext) -> str | None:
    """Where on the host the agent writes. Only on the host itself does --cdi-dir say that."""
    agent = context.node.config.agent
    on_host = context.node.host.root == Path("/")
    if on_host and agent.cdi_dir != type(agent).model_fields["cdi_dir"].default:
        return str(agent.cdi_dir)
    for pod in context.own_agents:
        if (pool := context.cluster.pool_of(pod)) and pool.cdi_dir:
            return pool.cdi_dir
    return str(agent.cdi_dir) if on_host else None
