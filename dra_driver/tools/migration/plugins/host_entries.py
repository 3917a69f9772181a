"""The `hostDevices` entries of all the DaemonSets, taken together."""

from collections.abc import Sequence

from dra_driver.model.names import DRIVER
from dra_driver.tools.migration.entry_names import entry_name
from dra_driver.tools.migration.plugins.pools import Assignment
from dra_driver.tools.migration.workloads.classic import usual_target

_VM_DEVICES = ("tun", "vhost-net", "vsock")


def name_entries(assignments: Sequence[Assignment]) -> None:
    """Give each resource's entry a name of its own, and say how `--workloads` learns of it."""
    has_vm = any("vm" in assignment.kinds for assignment in assignments)
    taken = set(_VM_DEVICES if has_vm else ())
    names: dict[str, str] = {}
    for assignment in assignments:
        for key, entry in assignment.kinds.items():
            if not key.startswith("hostDevices."):
                continue
            if (resource := entry["classicName"]) not in names:
                names[resource] = entry_name(resource, taken)
                taken.add(names[resource])
            entry["name"] = names[resource]
            device_class, usual = f"{names[resource]}.{DRIVER}", usual_target(resource)
            if not usual or usual.device_class != device_class:
                assignment.notes.note(
                    f"to move workloads from {resource} to claims, give `migrate --workloads` "
                    f"--resource {resource}={device_class}"
                )
