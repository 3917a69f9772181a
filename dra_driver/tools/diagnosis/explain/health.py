"""Checks whether a device that is allocated to the pod has become unhealthy."""

from collections.abc import Iterator, Sequence

from dra_driver.agent.dra.slices import UNHEALTHY_TAINT
from dra_driver.model.errors import first_few
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.api_objects import container_statuses
from dra_driver.tools.diagnosis.explain.agents import Agents
from dra_driver.tools.diagnosis.explain.claims import PodClaim, classes_by_name
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.devices import PublishedDevices
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.explain.kind_matching import kinds_named, kinds_requested
from dra_driver.tools.diagnosis.explain.nodes import allocatable
from dra_driver.tools.diagnosis.requests import classic_requests


async def check_device_health(
    context: PodContext,
    claims: Sequence[PodClaim],
    agents: Agents,
    devices: PublishedDevices | None,
    node: Json,
) -> Finding | None:
    classes, known = await classes_by_name(context), agents.kinds(context.node)
    unhealthy = []
    for claim in claims:
        message = agents.unhealthy_message(
            context.node, kinds_requested(claim.subrequests, classes, known)
        )
        if devices:
            unhealthy += [
                message or name
                for name in _unhealthy_in_slices(context, claim, devices, bool(message))
            ]
    for resource in classic_requests(context.pod):
        message = agents.unhealthy_message(context.node, kinds_named([resource], known))
        # The API does not say which device the pod has, so this is reported only if all of them are
        # unhealthy.
        if message and allocatable(node).get(resource) == 0:
            unhealthy.append(message)
    unhealthy = unhealthy or list(unhealthy_in_pod_status(context.pod))
    if not unhealthy:
        return None
    command = agents.command_on(context.node, "devices")
    return Finding(
        Cause.UNHEALTHY,
        f"a device that it holds on {context.node} is unhealthy: {first_few(unhealthy)}",
        f"mend the device, or move the pod; {command} says what is wrong",
    )


def _unhealthy_in_slices(
    context: PodContext, claim: PodClaim, devices: PublishedDevices, reported: bool
) -> Iterator[str]:
    """Yield the claim's devices that the ResourceSlices show to be unhealthy.

    In a cluster without device taints, an unhealthy device is removed from its slice. A renamed
    device is too, so a missing device counts only if the agent has reported a problem.
    """
    published = {
        name: device for device in devices.driver_devices_on(context.node) for name in device.names
    }
    for name in (result["device"] for result in claim.results if result["driver"] == DRIVER):
        taints = [taint["key"] for taint in published[name].taints] if name in published else []
        if UNHEALTHY_TAINT["key"] in taints or (reported and name not in published):
            yield name


def unhealthy_in_pod_status(pod: Json) -> Iterator[str]:
    for status in container_statuses(pod):
        for allocation in status.get("allocatedResourcesStatus") or []:
            for resource in allocation.get("resources") or []:
                if resource.get("health") == "Unhealthy":
                    yield resource["resourceID"]
