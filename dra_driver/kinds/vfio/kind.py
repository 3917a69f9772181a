"""PCI functions for passthrough. A device is a whole IOMMU group, which only one VM can have."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from dra_driver.kinds.vfio import functions
from dra_driver.kinds.vfio.companions import Companions
from dra_driver.kinds.vfio.functions import Function, has_iommu
from dra_driver.kinds.vfio.groups import (
    ENABLE_IOMMU,
    Group,
    HostUse,
    SeenGroup,
    group_of,
    listed_groups,
    offered_by,
    why_not_handed_on,
    why_withheld,
)
from dra_driver.kinds.vfio.memlock import MemlockDiagnostics, memlock_hook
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
    WhenSet,
    classic_ids,
    pci_identity,
    shortened,
)
from dra_driver.sdk.hardware import pci_attributes, pci_numa_node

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
        # Drivers are changed through sysfs. The node's mounts, addresses and list of modules
        # are read through /proc.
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
        self._hook = memlock_hook(node.state)
        self._seen: dict[str, SeenGroup] = {}
        self._companions = Companions({}, {})
        # PCI addresses: those that the last scan withheld, and those moved since it began.
        self._withheld: set[str] = set()
        self._moved: set[str] = set()

    def scan(self) -> Offer:
        """A device that a pod holds stays in the offer whatever happens to it."""
        self._moved.clear()
        groups, host_use = listed_groups(self._host, self._entries), HostUse(self._host)
        other_kinds = self._other_kinds()
        faults = {group.name: why_withheld(group, host_use, other_kinds) for group in groups}
        reasons = {
            group.name: faults[group.name] or why_not_handed_on(group, host_use) for group in groups
        }
        usable = {group.name: self._describe(group) for group in groups if not reasons[group.name]}
        devices = {key: self._device(key, seen) for key, seen in usable.items()}
        by_entry: dict[str, dict[str, SeenGroup]] = {name: {} for name in self._rosters}
        for key, seen in usable.items():
            by_entry[seen.entry][key] = seen
        held: dict[str, SeenGroup] = {}
        for name, roster in self._rosters.items():
            own = roster.update(by_entry[name])
            by_entry[name] |= own
            held = own | held
        for key, seen in held.items():
            device = self._device(key, seen, reasons.get(key) or self._why_lost(seen))
            # On the classic route, only ill health keeps a device from the next pod.
            if self._serves_claims and reasons.get(key) and not faults[key]:
                device = replace(device, problem=None, claimable=False)
            devices.setdefault(key, device)
        self._seen |= held | usable
        self._companions = companions = Companions(held | usable, self._resources)
        self._withheld = {m.address for one in groups if reasons[one.name] for m in one.members}
        self._rescan_if_misjudged()
        reasons |= companions.still_held(self._node)
        notes = "; ".join(companions.notes(for_claims=self._serves_claims))
        return Offer(
            devices=tuple(devices.values()),
            classic=tuple(
                _classic_resource(name, resource, by_entry[name], companions)
                for name, resource in self._resources.items()
                if resource
            ),
            note=notes if groups else "no PCI function matches an entry of kinds.vfio.devices",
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
        seen = self._seen[device.name]
        return self._edits(seen) if self._gives_group(seen, grant) else Edits()

    def variables(self, grant: Grant) -> Mapping[str, str]:
        """KubeVirt reads one address for each device that a VirtualMachine asks for."""
        lists: dict[str, list[str]] = defaultdict(list)
        for seen in (self._seen[device.name] for device in grant.devices):
            if not self._gives_group(seen, grant):
                continue
            lists["DRA_VFIO_ADDRESSES"].append(seen.addresses[0])
            addresses = self._companions.addresses(seen)
            if own := self._resources[seen.entry]:
                addresses[own] = seen.addresses[0]
            for resource, address in addresses.items():
                lists[f"PCI_RESOURCE_{re.sub('[/.]', '_', resource.upper())}"].append(address)
        return {name: ",".join(addresses) for name, addresses in lists.items()}

    async def watch(self) -> None:
        await self._hook.keep_installed(self._node.leads, self._node.rescan)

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
        self._rescan_if_misjudged(*change)

    def undo_change(self, change: Change) -> None:
        for address, original in change.items():
            function = Function(self._host, address)
            functions.restore(function, functions.Original.model_validate_json(original))
        self._rescan_if_misjudged(*change)

    def _rescan_if_misjudged(self, *moved: str) -> None:
        """A scan reads every function, so a move calls for one only if it may change a verdict.

        A scan can meet a function halfway, such as a NIC that has its driver but no interface.
        The scan and the move each call this last, so the later one sees what both have noted.
        """
        self._moved.update(moved)
        if self._moved & self._withheld:
            self._node.rescan()

    def _gives_group(self, seen: SeenGroup, grant: Grant) -> bool:
        return grant.resource in (None, self._resources[seen.entry])

    def _other_kinds(self) -> Mapping[object, str]:
        return offered_by(self._node.devices_of_other_kinds("vfio"))

    def _groups_of(self, grant: Grant) -> list[Group]:
        groups = []
        for device in grant.devices:
            seen = self._seen[device.name]
            group = group_of(Function(self._host, seen.addresses[0]), self._entries)
            if not group or group.name != device.name:
                raise ClaimError(f"{self._why_lost(seen)}: delete the pod")
            groups.append(group)
        return groups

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
            companions={
                entry.name: member.address
                for member, entry in reversed([*group.members.items()])
                if entry and entry.name != group.entry.name
            },
            iommufd=group.entry.iommufd,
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
            return f"entry {seen.entry} no longer lists {address}"
        return f"PCI function {address} is gone"

    def _edits(self, seen: SeenGroup) -> Edits:
        if not self._has_its_group(seen):
            return Edits()
        paths = [_CONTAINER, f"/dev/vfio/{seen.ids[0]}"]
        iommufd = self._iommufd_nodes(seen) if seen.iommufd else []
        return Edits(
            nodes=tuple(DeviceNode(path, mode=0o666) for path in (*paths, *iommufd)),
            hooks=self._hook.if_runnable(*(["iommufd"] if iommufd else [])),
            env={f"DRA_VFIO_GROUP_{seen.ids[0]}": ",".join(seen.addresses)},
        )

    def _iommufd_nodes(self, seen: SeenGroup) -> list[str]:
        """A function's node gets its name only when it is bound, so no scan can note it."""
        own = [Function(self._host, address).iommufd_node for address in seen.addresses]
        return [_IOMMUFD, *filter(None, own)] if all(own) and self._host.exists(_IOMMUFD) else []


def _classic_resource(
    name: str, resource: str, groups: Mapping[str, SeenGroup], companions: Companions
) -> ClassicResource:
    """A companion's ids give nothing, and a CDI device must have edits."""
    shared = companions.groups_with(resource)
    return ClassicResource(
        resource,
        socket=f"dra-vfio.{shortened(resource.replace('/', '_'), 28)}.sock",
        ids=classic_ids(shared or groups),
        cdi=None if shared else ClassicCdi(f"{DRIVER}/vfio-{name}", f"{DRIVER}-vfio-{name}.json"),
        rival_sockets=(f"kubevirt-{resource.replace('/', '-')}.sock",),
    )
