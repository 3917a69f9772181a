"""Explains a request for a hypervisor that the node's own does not meet."""

import re
from collections.abc import Iterable, Sequence

from dra_driver.kinds.hypervisor import DESCRIPTION, KVM, PROBED_ATTRIBUTES
from dra_driver.model.names import DRIVER
from dra_driver.tools.diagnosis.explain.devices import PublishedDevice
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.known_kinds import KnownKind


def other_hypervisor_finding(
    node: str, requested: Sequence[KnownKind], published: Iterable[PublishedDevice]
) -> Finding | None:
    """Return a finding if one type of hypervisor is requested, and the node offers only another."""
    if len(requested) != 1 or requested[0].device_type not in DESCRIPTION.device_types:
        return None
    wanted = requested[0].attributes
    offered = {
        str(device.attributes.get("type"))
        for device in published
        if device.attributes.get("kind") == wanted["kind"]
    }
    if not offered or wanted["type"] in offered:
        return None
    return Finding(
        Cause.NOT_OFFERED,
        f"{node} offers /dev/{min(offered)}, and no /dev/{wanted['type']}",
        f'ask for class "{DRIVER}", which takes either hypervisor, '
        f"or add a node with /dev/{wanted['type']}",
        (node, {requested[0].key}),
    )


def probing_fix(selectors: str, devices: Iterable[PublishedDevice]) -> str:
    """Return a fix if the selectors read what the agent learns only by opening KVM, or else ""."""
    read = PROBED_ATTRIBUTES.intersection(re.findall(r"\w+", selectors))
    for device in devices:
        attributes = device.attributes
        is_kvm = device.driver == DRIVER and KVM.attributes.items() <= attributes.items()
        if is_kvm and read and not PROBED_ATTRIBUTES & attributes.keys():
            return (
                "set `privileged: true` for that node's pool, or `agent.privileged` for all: "
                f"the agent publishes {min(read)} only if it may open /dev/kvm"
            )
    return ""
