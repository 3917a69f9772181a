"""PCI functions for passthrough. A device is a whole IOMMU group, which only one VM can have."""

import re
from collections.abc import Mapping
from dataclasses import replace

from pydantic import Field

from dra_driver.kinds.vfio import functions
from dra_driver.kinds.vfio.functions import Function, has_iommu
from dra_driver.kinds.vfio.groups import (
    ENABLE_IOMMU,
    Group,
    HostUse,
    listed_groups,
    offered_by,
    why_not_handed_on,
    why_withheld,
)
from dra_driver.kinds.vfio.memlock import MemlockDiagnostics, MemlockHook
from dra_driver.kinds.vfio.settings import VfioSettings
from dra_driver.sdk import (
    DRIVER,
    HOST_DEV,
    HOST_SYS,
    Change,
    ClaimError,
    ClassicCdi,
    ClassicResource,
    Device,
    DeviceNode,
    DeviceType,
    Edits,
    Grant,
    HostChangingKind,
    HostPath,
    KindDescription,
    Node,
    Offer,
    Roster,
    Route,
    Seen,
    WhenSet,
    classic_ids,
    pci_identity,
    shortened,
)
from dra_driver.sdk.hardware import PCI_BUS_ID, pci_attributes, pci_numa_node
from dra_driver.sdk.runtime import on_disk, ticks

_HOOK_CHECK_INTERVAL = 10.0
_CONTAINER = "/dev/vfio/vfio"
_IOMMUFD = "/dev/iommu"

_NAMED = DeviceType({"kind": "vfio", "name": "{name}"}, classic_name="{classicName}")

DESCRIPTION = KindDescription(
    device_types=[
        DeviceType(
            {"kind": "vfio"},
            device_class=f"vfio.{DRIVER}",
            log_patterns=["/dev/vfio", "DRA_VFIO_", "PCI_RESOURCE_"],
        )
    ],
    when_set=[
        WhenSet("devices.classicName", device_types=[_NAMED]),
        # Drivers are changed through sysfs. The node's mounts and addresses are read from /proc.
        WhenSet(
            "devices.bind",
            host_paths=[replace(HOST_SYS, writable=True), HostPath("proc", "/proc")],
            privileged=True,
        ),
    ],
    host_paths=[HOST_DEV, HOST_SYS],
    classic_sockets=["dra-vfio.*.sock"],
    classic_cdi_specs=[f"{DRIVER}-vfio-*.json"],
)


class SeenGroup(Seen):
    addresses: tuple[str, ...] = ()  # the leader's first
    attributes: dict[str, str | int] = Field(default_factory=dict)
    numa_node: int | None = None


class VfioKind(HostChangingKind):
    description = DESCRIPTION
    diagnostics = MemlockDiagnostics()
    settings_schema = VfioSettings
    needs_metadata = True

    def __init__(self, settings: VfioSettings, node: Node) -> None:
        self._entries, self._node, self._host = settings.devices, node, node.host
        self._resources = {entry.name: entry.classic_name for entry in settings.devices}
        self._rosters = {
            name: Roster(node, f"vfio.{name}", SeenGroup, resource)
            for name, resource in self._resources.items()
        }
        self._serves_claims = settings.serves(Route.DRA)
        self._hook = MemlockHook(node.state)
        self._seen: dict[str, SeenGroup] = {}

    def scan(self) -> Offer:
        """A device that a pod holds stays in the offer whatever happens to it."""
        groups, host_use = listed_groups(self._host, self._entries), HostUse(self._host)
        other_kinds = self._other_kinds()
        faults = {group.name: why_withheld(group, host_use, other_kinds) for group in groups}
        reasons = {
            group.name: faults[group.name] or why_not_handed_on(group, host_use) for group in groups
        }
        devices: dict[str, Device] = {}
        classic = []
        for name, roster in self._rosters.items():
            usable = {
                group.name: self._describe(group)
                for group in groups
                if group.entry.name == name and not reasons[group.name]
            }
            held = roster.update(usable)
            self._seen |= held | usable
            for key, seen in held.items():
                device = self._device(key, seen, reasons.get(key) or self._why_lost(seen))
                # On the classic route, only ill health keeps a device from the next pod.
                if self._serves_claims and reasons.get(key) and not faults[key]:
                    device = replace(device, problem=None, claimable=False)
                devices.setdefault(key, device)
            devices |= {key: self._device(key, seen) for key, seen in usable.items()}
            if resource := self._resources[name]:
                classic.append(_classic_resource(name, resource, held | usable))
        return Offer(
            devices=tuple(devices.values()),
            classic=tuple(classic),
            note="" if groups else "no PCI function matches an entry of kinds.vfio.devices",
            revision=[self._edits(self._seen[name]) for name in devices],
            withheld={
                name: why
                for name, why in reasons.items()
                if why and not (name in devices and devices[name].problem)
            },
        )

    def remedy(self) -> str | None:
        return None if has_iommu(self._host) else ENABLE_IOMMU

    def edits(self, device: Device, grant: Grant) -> Edits:
        return self._edits(self._seen[device.name])

    def variables(self, grant: Grant) -> Mapping[str, str]:
        """KubeVirt reads one address for each device that a VirtualMachine asks for."""
        lists: dict[str, list[str]] = {}
        for device in grant.devices:
            names = ["DRA_VFIO_ADDRESSES"]
            if resource := self._resources[str(device.attributes["name"])]:
                names.append(f"PCI_RESOURCE_{re.sub('[/.]', '_', resource.upper())}")
            for name in names:
                lists.setdefault(name, []).append(str(device.attributes[PCI_BUS_ID]))
        return {name: ",".join(addresses) for name, addresses in lists.items()}

    async def watch(self) -> None:
        async for _ in ticks(every=_HOOK_CHECK_INTERVAL):
            if self._node.leads():
                before = await on_disk(self._hook.if_runnable)
                await on_disk(self._hook.install)
                if before != await on_disk(self._hook.if_runnable):
                    self._node.rescan()

    def plan_change(self, grant: Grant) -> Change:
        """This is the last moment at which a disk that came after the last scan can be seen."""
        to_bind = []
        for group in self._groups_of(grant):
            members = [member for member, entry in group.members.items() if entry and entry.bind]
            if members and (reason := why_not_handed_on(group, HostUse(self._host))):
                raise ClaimError(f"device {group.name} is withheld: {reason}")
            to_bind += members
        return functions.record_of(to_bind)

    def apply_change(self, grant: Grant, change: Change) -> None:
        """The last scan may be half a minute old, so each group is judged again first."""
        other_kinds = self._other_kinds()
        for group in self._groups_of(grant):
            if reason := why_withheld(group, HostUse(self._host, open_disks=True), other_kinds):
                raise ClaimError(f"device {group.name} is withheld: {reason}")
            for member in group.members:
                if member.address in change:
                    functions.move_to_vfio(member)
        self._node.rescan()

    def undo_change(self, change: Change) -> None:
        for address, original in change.items():
            function = Function(self._host, address)
            functions.restore(function, functions.Original.model_validate_json(original))
        self._node.rescan()

    def _other_kinds(self) -> Mapping[object, str]:
        return offered_by(self._node.devices_of_other_kinds("vfio"))

    def _groups_of(self, grant: Grant) -> list[Group]:
        groups = {group.name: group for group in listed_groups(self._host, self._entries)}
        for device in grant.devices:
            if device.name not in groups:
                raise ClaimError(f"{self._why_lost(self._seen[device.name])}: delete the pod")
        return [groups[device.name] for device in grant.devices]

    def _describe(self, group: Group) -> SeenGroup:
        """Its classic id is the group's number, as in KubeVirt, whose running pods hold those."""
        assert group.number
        address, (vendor, device) = group.leader.address, group.leader.ids
        own = {"name": group.entry.name, "vendorID": vendor, "deviceID": device}
        return SeenGroup(
            ids=(group.number,),
            addresses=tuple(member.address for member in group.members),
            attributes=own
            | {"iommuGroup": int(group.number)}
            | pci_attributes(self._host, address),
            numa_node=pci_numa_node(self._host, address),
        )

    def _device(self, name: str, seen: SeenGroup, problem: str | None = None) -> Device:
        group_node = [f"/dev/vfio/{seen.ids[0]}"] if self._has_its_group(seen) else []
        return Device(
            name,
            "vfio",
            seen.attributes,
            problem=problem,
            numa_node=seen.numa_node,
            hardware=(*map(pci_identity, seen.addresses), *group_node),
            shares=(_CONTAINER,),
        )

    def _has_its_group(self, seen: SeenGroup) -> bool:
        """Once a function is gone, the kernel gives its group's number to the next device."""
        return Function(self._host, seen.addresses[0]).group == seen.ids[0]

    def _why_lost(self, seen: SeenGroup) -> str:
        address = seen.addresses[0]
        if Function(self._host, address).path.exists():
            return f"entry {seen.attributes['name']} no longer lists {address}"
        return f"PCI function {address} is gone"

    def _edits(self, seen: SeenGroup) -> Edits:
        """A function's iommufd node gets its name only when it is bound, so that is read here."""
        if not self._has_its_group(seen):
            return Edits()
        paths = [_CONTAINER, f"/dev/vfio/{seen.ids[0]}"]
        iommufd = [Function(self._host, address).iommufd_node for address in seen.addresses]
        if all(iommufd) and self._host.exists(_IOMMUFD):
            paths += [_IOMMUFD, *filter(None, iommufd)]
        return Edits(
            nodes=tuple(DeviceNode(path, mode=0o666) for path in paths),
            hooks=self._hook.if_runnable(),
            env={f"DRA_VFIO_GROUP_{seen.ids[0]}": ",".join(seen.addresses)},
        )


def _classic_resource(name: str, resource: str, groups: Mapping[str, SeenGroup]) -> ClassicResource:
    return ClassicResource(
        resource,
        socket=f"dra-vfio.{shortened(resource.replace('/', '_'), 28)}.sock",
        ids=classic_ids(groups),
        cdi=ClassicCdi(f"{DRIVER}/vfio-{name}", f"{DRIVER}-vfio-{name}.json"),
        rival_sockets=(f"kubevirt-{resource.replace('/', '-')}.sock",),
    )
