"""What the kind knows and remembers of one device: its nodes, its identities and its name."""

import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dra_driver.kinds.host_devices.discovery import Match
from dra_driver.kinds.host_devices.files import HostFile, nodes_below, status
from dra_driver.kinds.host_devices.settings import NodePath, is_glob
from dra_driver.kinds.host_devices.sysfs import Sysfs
from dra_driver.sdk import (
    MAX_SHARED_NAME_LENGTH,
    DeviceNode,
    Host,
    Mount,
    Seen,
    label_for,
    node_identities,
)
from dra_driver.sdk.hardware import disks_under, numa_number, pci_address_of, pci_attributes

_MAX_SUFFIX = 22  # of a device's name, after the entry's


class HostDevice(Seen):
    place: str  # see `Sysfs.place`
    label: str | None  # see `Sysfs.label`
    identity_failed: bool = False  # a reading that those two depend on has failed
    paths: tuple[str, ...] = ()  # as they were matched
    nodes: tuple[DeviceNode, ...]  # for CDI, which takes neither a link nor a directory
    plain_nodes: tuple[DeviceNode, ...] = ()  # for Allocate: links and directories as they are
    mounts: tuple[Mount, ...] = ()
    count: int | None = None
    attributes: dict[str, str | int]
    numa_node: int | None = None
    problem: str | None = None
    hardware: tuple[str, ...] = ()  # these two as in `Device`, if it is exclusive
    shares: tuple[str, ...] = ()

    @property
    def host_path(self) -> str:
        return self.nodes[0].on_host if self.nodes else self.paths[0]

    def unhealthy(self, problem: str) -> "HostDevice":
        return self.model_copy(update={"problem": problem})

    def identified(self, host: Host) -> "HostDevice":
        """A roster of release 0.1.0 has no identities, so take them from its nodes."""
        if self.hardware or self.shares or not self.nodes:
            return self
        paths = [node.on_host for node in self.nodes]
        hardware, shares = _identify(
            host, [HostFile(NodePath.model_construct(path=p), p, p) for p in paths]
        )
        return self.model_copy(update={"hardware": hardware, "shares": shares})

    def unplugged(self) -> "HostDevice":
        """Forget where its links led, because the kernel gives those nodes to other hardware."""
        links = {node.path: node.on_host for node in self.plain_nodes}
        nodes = tuple(n for n in self.nodes if links.get(n.path, n.on_host) == n.on_host)
        return self.model_copy(update={"nodes": nodes, "problem": f"{self.host_path} is gone"})


def describe(host: Host, sysfs: Sysfs, match: Match, mode: str) -> HostDevice:
    leader, failures = match.leader, sysfs.failures
    place = match.usb_group or sysfs.place(leader.lineage) or leader.path
    label = None if match.usb_group else sysfs.label(leader.lineage)
    identity_failed = leader.sysfs_failed or sysfs.failures > failures
    texts = {"path": leader.path, **sysfs.usb_ids(leader.lineage)}
    attributes: dict[str, str | int] = {
        key: _fitted(text) for key, text in texts.items() if text is not None
    }
    numa_node = None
    if address := leader.sysfs and pci_address_of(leader.sysfs):
        attributes |= pci_attributes(host, address)
        text = sysfs.read(host.path(f"/sys/bus/pci/devices/{address}"), "numa_node")
        if (numa_node := numa_number(text or "")) is not None:
            attributes["numaNode"] = numa_node
    files = dict.fromkeys([leader, *match.files])  # `host_path` relies on this order
    devices = [file for file in files if file.rule.type == "device"]
    hardware, shares = _identify(host, files)
    return HostDevice(
        hardware=hardware,
        shares=shares,
        place=place,
        label=label,
        identity_failed=identity_failed,
        paths=match.paths,
        nodes=tuple(_with_mode(host, n, mode) for file in devices for n in _nodes(host, file)),
        plain_nodes=tuple(_node(file, file.path) for file in devices),
        mounts=tuple(_mount(file) for file in files if file.rule.type == "mount"),
        count=match.count,
        attributes=attributes,
        numa_node=numa_node,
        problem=f"{leader.path} has no {', '.join(match.lacks)}" if match.lacks else None,
    )


def _node(file: HostFile, host_path: str, below: str = "") -> DeviceNode:
    path = file.rule.in_container(file.path) + below
    return DeviceNode(path, None if host_path == path else host_path, file.rule.permissions)


def _nodes(host: Host, file: HostFile) -> Iterator[DeviceNode]:
    for path in nodes_below(host, file.real) if file.is_directory else [file.real]:
        yield _node(file, path, below=path.removeprefix(file.real))


def _with_mode(host: Host, node: DeviceNode, mode: str) -> DeviceNode:
    if mode != "host":
        return replace(node, mode=int(mode, 8))
    if not (found := status(host, node.on_host)):  # it has just been unplugged
        return node
    # Root's nodes go to the container's user, as they do with a runtime that has
    # device_ownership_from_security_context. So whoever could open one under either setting can.
    return replace(
        node, mode=stat.S_IMODE(found.st_mode), uid=found.st_uid or None, gid=found.st_gid
    )


def _mount(file: HostFile) -> Mount:
    """These are the options that runtimes give a device plugin's mounts, so nodes in it work."""
    options = ("ro" if file.rule.read_only else "rw", "rbind", "rprivate")
    return Mount(file.path, file.rule.in_container(file.path), options)


def _fitted(text: str) -> str:
    """An attribute holds 64 bytes. Paths and serial numbers differ at the end."""
    return text.encode(errors="replace")[-64:].decode(errors="ignore")


@dataclass(frozen=True)
class _Node:
    identities: list[str]
    common: bool  # the entry gives it to several devices on purpose
    control: bool


def _identify(host: Host, files: Iterable[HostFile]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the identities of its own hardware, and of the rest. The leader comes first."""
    leader, *_ = every = list(files)
    nodes: list[_Node] = []
    under: list[str] = []
    for file in (file for file in every if file.rule.type == "device"):
        for path in nodes_below(host, file.real) if file.is_directory else [file.real]:
            identities = node_identities(host, path, sysfs=file.sysfs)
            nodes.append(_Node(identities, _is_common(file, leader), _is_control(identities)))
            under += disks_under(host, path)
    if not nodes:
        return (f"mount{leader.path}",), ()
    candidates = [node for node in nodes if not node.common]
    own = [node for node in candidates if not node.control] or candidates[:1]
    hardware = dict.fromkeys(identity for node in own for identity in node.identities)
    rest = [*(identity for node in nodes for identity in node.identities), *under]
    return tuple(hardware), tuple(one for one in dict.fromkeys(rest) if one not in hardware)


def _is_common(file: HostFile, leader: HostFile) -> bool:
    beside_each_match = is_glob(leader.rule.path) and not is_glob(file.rule.path)
    return file.rule.shared or (file is not leader and (beside_each_match or file.rule.limit > 1))


def _is_control(identities: list[str]) -> bool:
    """A node such as /dev/nvidiactl or /dev/snd/timer has no number, and no hardware behind it."""
    path, *others = identities
    physical = any(
        one.startswith(("pci/", "block/", "sys/")) and not one.startswith("sys/virtual/")
        for one in others
    )
    return not (physical or path[-1].isdigit())


# The ways to recognise a device of the last scan, best first.
_KEYS: Sequence[Callable[[HostDevice], object]] = (
    lambda device: (device.place, device.label, device.paths),
    lambda device: (device.place, device.label),
)


def name_devices(
    entry_name: str, found: Sequence[HostDevice], earlier: Mapping[str, HostDevice], *, single: bool
) -> dict[str, HostDevice]:
    """Cheap adapters share a serial number. The first keeps it, and the rest go by place.

    `single` says that the entry can have only one device, which then takes the entry's name.
    """
    named: dict[str, HostDevice] = {}
    unnamed = list(found)
    for key in _KEYS:
        names = {key(device): name for name, device in earlier.items() if name not in named}
        unnamed = [d for d in unnamed if not _take(named, names.get(key(d)), d)]
    unnamed = [d for d in unnamed if not _take(named, _name_by_paths(d, earlier), d)]
    longest = min(len(entry_name) + _MAX_SUFFIX, MAX_SHARED_NAME_LENGTH)
    for device in unnamed:
        texts = filter(None, [device.label, device.place, device.host_path, f"{device.paths}"])
        choices = [label_for(entry_name, text.removeprefix("/dev/"), longest) for text in texts]
        for name in [entry_name] * single + choices:
            if _take(named, name, device):
                break
    return named


def _take(named: dict[str, HostDevice], name: str | None, device: HostDevice) -> bool:
    return name is not None and named.setdefault(name, device) is device


def _name_by_paths(device: HostDevice, earlier: Mapping[str, HostDevice]) -> str | None:
    """A device must not be renamed because a reading has failed, or works again."""
    for name, before in earlier.items():
        if (device.identity_failed or before.identity_failed) and before.paths == device.paths:
            return name
    return None
