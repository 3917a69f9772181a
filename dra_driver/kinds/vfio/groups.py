"""The IOMMU groups that the config lists, and why one of them can't be offered.

A group is withheld if it is not isolated, if the node itself uses a member, or if a tenant could
find the last one's data.
"""

import errno
import os
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from pydantic import Field

from dra_driver.kinds.vfio.drivers import has_driver
from dra_driver.kinds.vfio.functions import Function, all_functions
from dra_driver.kinds.vfio.settings import VfioEntry
from dra_driver.sdk import Device, Host, Seen
from dra_driver.sdk.network_namespaces import entered
from dra_driver.sdk.runtime import describe, files

ENABLE_IOMMU = (
    "turn on VT-d or AMD-Vi in the firmware, and boot with the kernel parameters intel_iommu=on "
    "iommu=pt (on AMD, iommu=pt alone); a node that is a VM needs a virtual IOMMU"
)
_IFF_UP = 0x1


@dataclass(frozen=True)
class Group:
    """Its leader is the member that the earliest entry matches, which names and describes it."""

    number: str | None  # None: the function is behind no IOMMU
    leader: Function
    entry: VfioEntry
    members: Mapping[Function, VfioEntry | None]  # the leader first; None where it is not listed

    @property
    def name(self) -> str:
        return f"vfio-{self.leader.address.replace(':', '-').replace('.', '-')}"


class SeenGroup(Seen):
    addresses: tuple[str, ...] = ()  # the leader's first
    attributes: dict[str, str | int] = Field(default_factory=dict)
    numa_node: int | None = None
    companions: dict[str, str] = Field(default_factory=dict)  # an address of each other entry
    iommufd: bool = False

    @property
    def entry(self) -> str:
        return str(self.attributes["name"])


def listed_groups(host: Host, entries: Sequence[VfioEntry]) -> list[Group]:
    groups: list[Group] = []
    found: set[Function] = set()
    for function in all_functions(host):
        if function not in found and (group := group_of(function, entries)):
            groups.append(group)
            found.update(group.members)
    return sorted(groups, key=lambda group: group.name)


def group_of(function: Function, entries: Sequence[VfioEntry]) -> Group | None:
    """Return None unless the function is listed. It reads nothing of any other group."""

    def place_of(member: Function) -> int:
        facts = member.address, *member.ids
        return next((at for at, one in enumerate(entries) if one.matches(*facts)), len(entries))

    with suppress(FileNotFoundError):  # a member has just been unplugged
        places = {function: place_of(function)}
        if places[function] == len(entries) or function.is_bridge:
            return None
        places |= {
            other: place_of(other) for other in function.group_members() if other != function
        }
        leader = min(places, key=lambda member: (places[member], member.address))
        listed = {member: entries[at] for member, at in places.items() if at < len(entries)}
        others = sorted(places, key=lambda member: member.address)
        members = {member: listed.get(member) for member in (leader, *others)}
        return Group(leader.group, leader, listed[leader], members)
    return None


def offered_by(devices: Mapping[str, Sequence[Device]]) -> dict[object, str]:
    """Map each attribute's value, such as a PCI address or a path, to the kind that offers it."""
    return {
        value: key
        for key, offered in devices.items()
        for device in offered
        for value in device.attributes.values()
    }


class HostUse:
    """Reads the node's mounts and addresses at most once, so make a new one for each decision."""

    def __init__(self, host: Host, *, open_disks: bool = False) -> None:
        """Opening a disk finds every user of it, but fails a mount that is made at that moment."""
        self._host, self._open_disks = host, open_disks
        self._below = cache(_directories_in)

    def reasons(self, function: Function) -> Iterator[str]:
        if function.is_boot_display:
            yield f"{function.address} is the node's boot display"
        if function.has_virtual_functions:
            yield f"{function.address} has active virtual functions: list those instead"
        if function.is_on_host_driver:
            yield from self._network_use(function)
            for disk in self._disks(function):
                yield from self._disk_use(disk)

    def disk_names(self, function: Function) -> list[str]:
        """Only a host driver shows a function's disks."""
        disks = self._devices("block", function.path) if function.is_on_host_driver else []
        return [disk.name for disk in disks]

    def _devices(self, sysfs_class: str, top: Path) -> list[Path]:
        """Return the devices of a class at or below one. The whole class can have hundreds."""
        listed = self._host.path(f"/sys/class/{sysfs_class}")
        named = (path for path in self._below(top) if os.path.exists(f"{listed}/{path.name}"))
        return [path for path in named if path.samefile(listed / path.name)]

    def _network_use(self, function: Function) -> Iterator[str]:
        interfaces = self._devices("net", function.path)
        if function.is_network_controller and not interfaces:
            yield (
                f"{function.address} is on the driver {function.driver}, but has no interface "
                "in the node's network namespace, so a pod may have it"
            )
        for interface in interfaces:
            name = interface.name
            if int((interface / "flags").read_text(), 16) & _IFF_UP:
                yield f"its interface {name} is up"
            if upper := next(interface.glob("upper_*"), None):
                yield f"its interface {name} is used by {upper.name.removeprefix('upper_')}"
            if address := self._addresses.get(name):
                yield f"its interface {name} has the address {address}"

    def _disks(self, function: Function) -> list[Path]:
        """With NVMe multipath, a controller has only a hidden path, nvme0c1n1, to disk nvme0n1."""
        own = self.disk_names(function)
        names = dict.fromkeys(re.sub(r"^(nvme\d+)c\d+", r"\1", name) for name in own)
        listed = (self._host.path(f"/sys/class/block/{name}") for name in names)
        return [disk for top in listed if top.exists() for disk in self._devices("block", top)]

    def _disk_use(self, disk: Path) -> Iterator[str]:
        name, file_systems = disk.name, self._host.path("/sys/fs")
        if mount_point := self._mount_points.get((disk / "dev").read_text().strip()):
            yield f"its disk {name} is mounted on {mount_point}"
        # These show a mount in any namespace, and btrfs, whose mounts have no disk's number.
        if any(file_systems.glob(f"*/{name}")) or any(file_systems.glob(f"btrfs/*/devices/{name}")):
            yield f"its disk {name} is mounted"
        if f"/dev/{name}" in self._host.path("/proc/swaps").read_text(errors="replace").split():
            yield f"its disk {name} is swap"
        if holders := files.names_in(disk / "holders"):
            yield f"its disk {name} is used by {', '.join(holders)}"
        if self._open_disks and _is_busy(self._host.path(f"/dev/{name}")):
            yield f"its disk {name} is in use"

    @cached_property
    def _mount_points(self) -> dict[str, str]:
        """The first mount of each device, by its `major:minor`."""
        lines = self._host.path("/proc/1/mountinfo").read_text(errors="replace").splitlines()
        return {fields[2]: fields[4] for fields in map(str.split, reversed(lines))}

    @cached_property
    def _addresses(self) -> dict[str, str]:
        """One address of each of the node's interfaces that has any. Sysfs shows none."""
        # Imported here, because only a node with a NIC to bind needs this large library.
        from pyroute2 import IPRoute

        with (
            self._host.path("/proc/1/ns/net").open("rb") as namespace,
            entered(namespace.fileno()),
            IPRoute() as netlink,
        ):
            names = dict(socket.if_nameindex())
            return {
                names.get(each["index"], ""): each.get("address") for each in netlink.get_addr()
            }


def _directories_in(top: Path) -> list[Path]:
    """Return it and all below it, following no link. Unlike `os.walk`, this hides no error."""
    found = [top]
    for directory in found:
        with os.scandir(directory) as entries:
            found += sorted(Path(one) for one in entries if one.is_dir(follow_symlinks=False))
    return found


def _is_busy(disk: Path) -> bool:
    try:
        os.close(os.open(disk, os.O_RDONLY | os.O_EXCL | os.O_NONBLOCK))
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.ENOMEDIUM):
            raise
        return error.errno == errno.EBUSY
    return False


def why_withheld(group: Group, host_use: HostUse, other_kinds: Mapping[object, str]) -> str | None:
    """Return why nobody may use the group, not even a claim that holds it."""
    return _first(_reasons(group, host_use, other_kinds))


def why_not_handed_on(group: Group, host_use: HostUse) -> str | None:
    """Return why the group may get no new holder. Whoever holds it has seen its data already."""
    return _first(_stored_data(group, host_use))


def _first(reasons: Iterator[str]) -> str | None:
    try:
        return next(reasons, None)
    except OSError as error:
        return f"can't tell whether the node uses it: {describe(error)}"


def _reasons(group: Group, host_use: HostUse, other_kinds: Mapping[object, str]) -> Iterator[str]:
    if group.number is None:
        yield f"it is behind no IOMMU: {ENABLE_IOMMU}"
    if group.leader.is_in_fake_group:
        yield f"no-IOMMU mode would let a guest reach all of the node's memory: {ENABLE_IOMMU}"
    for value in (f"/dev/vfio/{group.number}", *(member.address for member in group.members)):
        if value in other_kinds:
            yield f"kinds.{other_kinds[value]} offers {value} too: list it under one kind only"
    for member, entry in group.members.items():
        if entry is None:
            yield (
                f"IOMMU group {group.number} also has {member.address} ({':'.join(member.ids)}), "
                "which no entry lists: list it too if the guest may have it"
            )
        elif not (entry.bind or member.is_on_vfio):
            yield (
                f"the driver of {member.address} is {member.driver or 'none'}: bind it to "
                f"vfio-pci or its variant for the device, or set bind: true in entry {entry.name}"
            )
        yield from host_use.reasons(member)
    for member, entry in group.members.items():
        if entry and not (member.can_reset or entry.allow_without_reset):
            yield (
                f"{member.address} can't be reset between tenants: set allowWithoutReset: true in "
                f"entry {entry.name} to offer it anyway"
            )
        if not member.is_on_vfio and not has_driver(member.host, driver := member.best_vfio_driver):
            yield (
                f"the kernel has no {driver} driver, which {member.address} needs: "
                "load that module on the node"
            )


def _stored_data(group: Group, host_use: HostUse) -> Iterator[str]:
    """A reset erases no disk."""
    for member, entry in group.members.items():
        if entry is None or entry.allow_without_erase:
            continue
        risk = (
            f"and nothing erases its data between tenants: set allowWithoutErase: true in entry "
            f"{entry.name} to offer it anyway"
        )
        if member.is_storage_controller:
            yield f"{member.address} is a storage controller, {risk}"
        if disks := host_use.disk_names(member):
            yield f"{member.address} has the disk {disks[0]}, {risk}"
