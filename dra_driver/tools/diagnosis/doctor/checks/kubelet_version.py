"""Kubelets with a known fault that touches the driver."""

from dataclasses import dataclass

from dra_driver.model.errors import first_few
from dra_driver.model.releases import version_of
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError, Status, Verdict, ok


@dataclass(frozen=True)
class _Fault:
    first: tuple[int, ...]
    before: tuple[int, ...]
    status: Status
    effect: str
    fix: str


_TWO_CLAIMS = "can't start a pod that has both a new claim and one that a running pod uses"
_LATEST_PATCH = "give each pod claims of its own, or upgrade to the latest patch release"
# They matter only where claims are used.
_FAULTS = (
    _Fault(
        (1,),
        (1, 32),
        Status.WARNING,
        "is too old for the DRA that the cluster serves, so it takes classic pods only",
        "upgrade the kubelet to 1.34.2 or later",
    ),
    _Fault(
        (1, 32),
        (1, 33),
        Status.NOTE,
        "deletes the node's slices the moment that an agent stops",
        "upgrade the kubelet to 1.33 or later, which waits 30 s",
    ),
    _Fault(  # kubernetes/kubernetes#133920
        (1, 34),
        (1, 34, 2),
        Status.BROKEN,
        "stops preparing claims once its connection to a driver has been idle for 30 minutes",
        "upgrade the kubelet to 1.34.2 or later; until then, restart it when pods hang",
    ),
    # kubernetes/kubernetes#135901
    _Fault((1, 34), (1, 34, 4), Status.NOTE, _TWO_CLAIMS, _LATEST_PATCH),
    _Fault((1, 35), (1, 35, 1), Status.NOTE, _TWO_CLAIMS, _LATEST_PATCH),
)


async def check(context: CheckContext) -> list[Verdict]:
    nodes = [node for node in context.cluster.served_nodes if version_of(node.kubelet)]
    if not nodes:
        raise CannotTellError("no node of ours has reported its kubelet's version")
    found = [
        Verdict(fault.status, f"kubelet {node.kubelet} {fault.effect}", fault.fix, node.name)
        for fault in (_FAULTS if context.uses_dra else ())
        for node in nodes
        if fault.first <= version_of(node.kubelet) < fault.before
    ]
    return found or [ok(f"no fault is known in {first_few(node.kubelet for node in nodes)}")]
