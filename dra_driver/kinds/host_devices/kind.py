from collections import Counter
from collections.abc import Mapping

from dra_driver.cluster.own_node import DEFAULT_PODS
from dra_driver.concurrency.signals import ticks
from dra_driver.concurrency.threads import on_disk
from dra_driver.kinds.host_devices import identity
from dra_driver.kinds.host_devices.description import DESCRIPTION
from dra_driver.kinds.host_devices.discovery import Match, discover, inodes, patterns
from dra_driver.kinds.host_devices.settings import HostDeviceSettings, HostMount, is_glob
from dra_driver.kinds.interface import Grant, Kind, Node
from dra_driver.kinds.pci import pci_address_of, pci_attributes, pci_numa_node
from dra_driver.kinds.roster import Roster, Seen, classic_ids
from dra_driver.model.devices import (
    LONGEST_SHARED_NAME,
    ClassicCdi,
    ClassicResource,
    Device,
    Offer,
    Shared,
    slot_names,
)
from dra_driver.model.edits import READ_ONLY, WRITABLE, DeviceNode, Edits, Mount
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import DRIVER, as_variable, label_for, shortened

_HOTPLUG_POLL = 1.0
_LONGEST_SUFFIX = 22  # of a device's name, after the entry's


class HostDevice(Seen):
    place: str  # see `identity.place`
    label: str | None  # see `identity.label`
    nodes: tuple[DeviceNode, ...]  # the leading one first
    attributes: dict[str, str | int]
    numa_node: int | None = None
    problem: str | None = None

    @property
    def host_path(self) -> str:
        return self.nodes[0].on_host

    def unhealthy(self, problem: str) -> "HostDevice":
        return self.model_copy(update={"problem": problem})


class HostDeviceKind(Kind):
    """One instance for each entry."""

    description = DESCRIPTION
    settings_schema = HostDeviceSettings
    edits_only = True

    def __init__(self, settings: HostDeviceSettings, node: Node) -> None:
        self._entry, self._host, self._rescan = settings, node.host, node.rescan
        self._roster = Roster(node, f"host.{settings.name}", HostDevice, settings.classic_name)
        self._nodes: dict[str, tuple[DeviceNode, ...]] = {}

    def scan(self) -> Offer:
        present = self._named([self._describe(one) for one in discover(self._host, self._entry)])
        gone = {
            name: seen.unhealthy(f"{seen.host_path} is gone")
            for name, seen in self._roster.update(present).items()
        }
        every = dict(sorted((present | self._on_held_nodes(present, gone) | gone).items()))
        self._nodes |= {name: seen.nodes for name, seen in every.items()}
        return Offer(
            devices=tuple(self._device(name, seen) for name, seen in every.items()),
            classic=self._classic(every),
            note="" if present else f"no device matches {', '.join(patterns(self._entry))}",
        )

    def edits(self, device: Device, grant: Grant) -> Edits:
        nodes = self._nodes[device.name]
        mounts = tuple(map(_mount, self._entry.mounts))
        own = {f"DRA_DEVICE_{as_variable(device.name)}": ",".join(node.path for node in nodes)}
        return Edits(nodes=nodes, mounts=mounts, env=self._entry.env | own)

    def variables(self, grant: Grant) -> Mapping[str, str]:
        """There are none, but both routes ask, so a grant is checked here as a whole."""
        nodes = {node for device in grant.devices for node in self._nodes[device.name]}
        for path, count in Counter(node.path for node in nodes).items():
            if count > 1:
                raise ClaimError(
                    f"{count} {self._entry.name} devices would all be {path} in the container: "
                    'ask for one, or end the entry\'s containerPath with "/"'
                )
        return {}

    async def watch(self) -> None:
        """Comparing a few inodes is cheap, and uses none of the node's scarce inotify instances."""
        before = None
        async for _ in ticks(every=_HOTPLUG_POLL):
            if (now := await on_disk(inodes, self._host, self._entry)) != before:
                before = now
                self._rescan()

    def _describe(self, match: Match) -> HostDevice:
        leader = match.leader
        texts = {"path": leader.path, **match.usb}
        attributes: dict[str, str | int] = {key: _fitted(text) for key, text in texts.items()}
        numa_node = None
        if address := leader.sysfs and pci_address_of(leader.sysfs):
            attributes |= pci_attributes(self._host, address)
            if (numa_node := pci_numa_node(self._host, address)) is not None:
                attributes["numaNode"] = numa_node
        return HostDevice(
            place=identity.place(leader),
            label=identity.label(leader),
            nodes=match.nodes,
            attributes=attributes,
            numa_node=numa_node,
            problem=f"{leader.path} has no {', '.join(match.lacks)}" if match.lacks else None,
        )

    def _named(self, found: list[HostDevice]) -> dict[str, HostDevice]:
        """Cheap adapters share a serial number. The first keeps it, and the rest go by place."""
        entry = self._entry
        single = not (entry.groups or any(map(is_glob, patterns(entry))))
        longest = min(len(entry.name) + _LONGEST_SUFFIX, LONGEST_SHARED_NAME)
        earlier = {(seen.place, seen.label): name for name, seen in self._roster.recall().items()}
        named: dict[str, HostDevice] = {}
        for one in sorted(found, key=lambda one: (one.place, one.label) not in earlier):
            texts = filter(None, [one.label, one.place, one.host_path])
            choices = [
                earlier.get((one.place, one.label)),
                entry.name if single else None,
                *(label_for(entry.name, text.removeprefix("/dev/"), longest) for text in texts),
            ]
            name = next(name for name in choices if name and name not in named)
            ids = [name] if entry.one_route else slot_names(name, entry.count or DEFAULT_PODS)
            named[name] = one.model_copy(update={"ids": tuple(ids)})
        return named

    def _on_held_nodes(
        self, present: Mapping[str, HostDevice], gone: Mapping[str, HostDevice]
    ) -> dict[str, HostDevice]:
        """A pod keeps the node of a device that has gone, and the kernel gives it to the next.

        Returns the exclusive devices that a pod can reach in that way, as unhealthy.
        """
        if not self._entry.one_route:
            return {}
        kept = {seen.host_path: name for name, seen in gone.items()}
        exposed = {
            name: seen.unhealthy(f"{path} is still open to the pod that holds {kept[path]}")
            for name, seen in present.items()
            if (path := seen.host_path) in kept
        }
        held = self._roster.held(exposed)  # ill health would only fail a pod that has it already
        return {name: seen for name, seen in exposed.items() if name not in held}

    def _device(self, name: str, seen: HostDevice) -> Device:
        return Device(
            name=name,
            kind=self._entry.name,
            attributes=seen.attributes,
            shared=None if self._entry.one_route else Shared(self._entry.count),
            problem=seen.problem,
            numa_node=seen.numa_node,
        )

    def _classic(self, devices: Mapping[str, HostDevice]) -> tuple[ClassicResource, ...]:
        name, resource = self._entry.name, self._entry.classic_name
        if resource is None:
            return ()
        socket = f"dra-{shortened(resource.replace('/', '_'), 32)}.sock"
        cdi = ClassicCdi(f"{DRIVER}/host-{name}", f"{DRIVER}-host-{name}.json")
        return (ClassicResource(resource, socket, classic_ids(devices), cdi),)


def _mount(mount: HostMount) -> Mount:
    options = READ_ONLY if mount.read_only else WRITABLE
    return Mount(mount.path, mount.container_path or mount.path, options)


def _fitted(text: str) -> str:
    """An attribute holds 64 bytes. Paths and serial numbers differ at the end."""
    return text.encode(errors="replace")[-64:].decode(errors="ignore")
