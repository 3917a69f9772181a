"""Whether a device has fallen ill under the pod that holds it."""

from collections.abc import Iterator, Sequence

from dra_driver.cluster.slices import UNHEALTHY_TAINT
from dra_driver.diagnosis.api_objects import container_statuses
from dra_driver.diagnosis.explain.agents import Agents
from dra_driver.diagnosis.explain.case import Case
from dra_driver.diagnosis.explain.claims import PodClaim, classes_by_name
from dra_driver.diagnosis.explain.devices import Devices
from dra_driver.diagnosis.explain.findings import Cause, Finding
from dra_driver.diagnosis.explain.kind_matching import kinds_named, kinds_requested
from dra_driver.diagnosis.explain.nodes import allocatable
from dra_driver.diagnosis.explain.requests import classic_requests
from dra_driver.model.names import DRIVER, Json
from dra_driver.model.wording import first_few


async def ill_health(
    case: Case, claims: Sequence[PodClaim], agents: Agents, devices: Devices | None, node: Json
) -> Finding | None:
    classes, known = await classes_by_name(case), agents.kinds(case.node)
    ill = []
    for claim in claims:
        report = agents.ill_health(case.node, kinds_requested(claim.subrequests, classes, known))
        if devices:
            ill += [report or name for name in _by_slices(case, claim, devices, bool(report))]
    for resource in classic_requests(case.pod):
        report = agents.ill_health(case.node, kinds_named([resource], known))
        # Nothing says which of the devices the pod has, so it takes all of them to be ill.
        if report and allocatable(node).get(resource) == 0:
            ill.append(report)
    ill = ill or list(_by_pod_status(case))
    if not ill:
        return None
    command = agents.command_on(case.node, "devices")
    return Finding(
        Cause.UNHEALTHY,
        f"a device that it holds on {case.node} is unhealthy: {first_few(ill)}",
        f"mend the device, or move the pod; {command} says what is wrong",
    )


def _by_slices(case: Case, claim: PodClaim, devices: Devices, reported: bool) -> Iterator[str]:
    """Where the cluster keeps no taints, an ill device leaves its slice. So does a renamed one."""
    ours = {one.name: one for one in devices.ours_on(case.node)}
    for name in (result["device"] for result in claim.results if result["driver"] == DRIVER):
        taints = [taint["key"] for taint in ours[name].taints] if name in ours else []
        if UNHEALTHY_TAINT["key"] in taints or (reported and name not in ours):
            yield name


def _by_pod_status(case: Case) -> Iterator[str]:
    for status in container_statuses(case.pod):
        for allocation in status.get("allocatedResourcesStatus") or []:
            for resource in allocation.get("resources") or []:
                if resource.get("health") == "Unhealthy":
                    yield resource["resourceID"]
