"""Whether a pod that is not root can open the devices of the classic resources.

CDI gives a device node the owner that we choose. Without it, the node keeps the host's.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.model.devices import ClassicResource
from dra_driver.sdk.interface import Grant
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.node_view import NodeView
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict, ok

_ANYONE = stat.S_IROTH | stat.S_IWOTH
_GROUP = stat.S_IRGRP | stat.S_IWGRP


async def check(context: CheckContext) -> list[Verdict]:
    node = context.node
    if node.cdi.pod_owns_devices:
        return [ok("the runtime gives each device to the pod's user")]
    found = [
        _judge(node, resource, path, facts)
        for status, resource in node.classic
        if not (resource.cdi and node.cdi.on)
        for path, facts in _closed_nodes(node, status, resource)
    ]
    return found or [ok("every classic device is open to all, or gets its owner through CDI")]


def _closed_nodes(
    node: NodeView, found: KindStatus, resource: ClassicResource
) -> Iterator[tuple[str, os.stat_result]]:
    served = set(resource.ids.values())
    for device in (
        device for device in found.offer.devices if device.name in served and not device.problem
    ):
        for given in found.kind.edits(device, Grant((device,), resource=resource.name)).nodes:
            path = given.on_host
            needed = _ANYONE if "w" in given.permissions else stat.S_IROTH
            with suppress(FileNotFoundError):
                if (facts := node.host.path(path).stat()).st_mode & needed != needed:
                    yield path, facts


def _judge(node: NodeView, resource: ClassicResource, path: str, facts: os.stat_result) -> Verdict:
    state = f"{path} is {facts.st_uid}:{facts.st_gid} {stat.S_IMODE(facts.st_mode):04o}"
    effect = f"a pod that gets it as {resource.name} and is not root can't open it"
    by_group = facts.st_mode & _GROUP == _GROUP
    fix = f"give {path} mode 0666 with a udev rule"
    if by_group:
        fix = f"add {facts.st_gid} to the pod's supplementalGroups, or {fix}"
    if not resource.cdi:  # as with the plugin that it replaces
        return Verdict(Status.WARNING, f"{state}: {effect}", fix)
    fix = f"turn CDI on in the runtime; or {fix}"
    if node.cdi.on is False:
        return Verdict(Status.BROKEN, f"{state} and CDI is off: {effect}", fix)
    # Most distributions keep such a device to a group, and most runtimes have CDI on.
    status = Status.SKIPPED if by_group and not node.cdi.doubtful else Status.WARNING
    return Verdict(status, f"{state}: if CDI is off, {effect}", fix)
