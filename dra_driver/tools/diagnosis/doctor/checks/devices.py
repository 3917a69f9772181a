"""Whether each kind that is on has healthy devices to offer."""

import re
from itertools import chain

from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.kinds.dpu.kind import VENDOR_VERDICT
from dra_driver.model.devices import Trouble
from dra_driver.model.errors import counted
from dra_driver.tools.diagnosis.doctor.checks.rivals import how_to_take_over
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict, broken, ok, warning


async def check(context: CheckContext) -> list[Verdict]:
    if context.node_view:
        statuses = context.node_view.statuses
        return [*map(_of_scan, statuses), *chain(*map(_withheld, statuses))] or [
            ok("no kind is on")
        ]
    verdicts: list[Verdict] = []
    for key in dict(context.kinds):
        troubles = {node: said.trouble for node, said in context.reports if said.name == key}
        if healthy := sum(trouble is None for trouble in troubles.values()):
            verdicts.append(ok(f"{key}: healthy on {counted(healthy, 'node')}"))
        # Nodes without the hardware are usual in a cluster, as long as some have it.
        absence = Status.WARNING if healthy or context.reports.silent else Status.BROKEN
        verdicts += [_judge(key, t, absence, node=node) for node, t in troubles.items() if t]
    return verdicts + context.reports.gaps or [ok("no kind is on")]


def _of_scan(found: KindStatus) -> Verdict:
    only_some_withheld = found.trouble and found.trouble.cause == "withheld" and not found.withheld
    if found.trouble and not only_some_withheld:  # `_withheld` names each of those
        return _judge(found.key, found.trouble, Status.BROKEN, found.kind.remedy())
    healthy = counted(len(found.offer.devices), "healthy device")
    return ok("; ".join(filter(None, [f"{found.key}: {healthy}", found.offer.note])))


def _withheld(found: KindStatus) -> list[Verdict]:
    fix = f"mend that to have it offered, or else take it out of kinds.{found.key}"
    withheld = found.offer.withheld
    return [warning(f"{name} is withheld: {reason}", fix) for name, reason in withheld.items()]


def _judge(
    key: str,
    trouble: Trouble,
    absence: Status,
    remedy: str | None = None,
    node: str | None = None,
) -> Verdict:
    if trouble.cause == "absent":
        message = f"{key} offers nothing: {trouble.message.removesuffix(f'; {remedy}')}"
        fix = f"{remedy or 'mend that on the node'}; or turn kinds.{key} off in this node's pool"
        return Verdict(absence, message, fix, node)
    if trouble.cause == "withheld":
        fix = "list the hardware only once; or, if pods hold it, wait for them or drain the node"
        if rival := re.match(r"a plugin for (\S+) still answers", trouble.message):
            fix = how_to_take_over(rival[1])
        return warning(f"{key} is withheld: {trouble.message}", fix, node)
    fix = "correct what that names, and the agent offers the devices again by itself"
    if VENDOR_VERDICT in trouble.message:
        fix = (
            "if the functions work, set kinds.dpu.trustVendorHealth to false: the DPU operator "
            "ignores the vendor's verdict too. Otherwise see the vendor plugin's pod"
        )
    return broken(f"{key} is unhealthy: {trouble.message}", fix, node)
