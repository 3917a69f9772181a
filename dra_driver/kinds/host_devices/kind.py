"""`hostDevices`: each entry of the config runs as a kind of its own.

A scan matches the entry's paths (discovery.py), describes and names what it finds (device.py), and
keeps listing a device that has gone for as long as a pod holds it.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from posixpath import dirname
from typing import ClassVar

from pydantic import TypeAdapter

from dra_driver.kinds.host_devices.device import HostDevice, describe, name_devices
from dra_driver.kinds.host_devices.discovery import Discovery
from dra_driver.kinds.host_devices.files import followed
from dra_driver.kinds.host_devices.settings import HostDeviceSettings, HostMount, is_glob
from dra_driver.kinds.host_devices.sysfs import Sysfs
from dra_driver.sdk import (
    DRIVER,
    EACH_ENTRY,
    HOST_DEV,
    HOST_ROOT,
    HOST_SYS,
    MAX_SLOTS,
    READ_ONLY,
    WRITABLE,
    ClassicAnswer,
    ClassicCdi,
    ClassicResource,
    Device,
    DriverError,
    Edits,
    Grant,
    Host,
    Kind,
    KindDescription,
    Mount,
    Node,
    Offer,
    Roster,
    Route,
    Shared,
    TenantError,
    WhenSet,
    as_variable,
    classic_ids,
    excerpt,
    shortened,
    slot_names,
)
from dra_driver.sdk.cluster import DEFAULT_PODS, Json
from dra_driver.sdk.diagnosis import Advice, Diagnostics, ExaminedContainer
from dra_driver.sdk.runtime import DriverState, on_disk, ticks

_HOTPLUG_POLL = 1.0

DESCRIPTION = KindDescription(
    when_set=[
        EACH_ENTRY,
        WhenSet("searchHostRoot", host_paths=[HOST_ROOT]),
    ],
    host_paths=[HOST_DEV, HOST_SYS],
    classic_sockets=[
        "dra-*_*.sock",
        f"dra-*-{'[0-9a-f]' * 8}.sock",  # a long classicName is cut, and ends in a digest
    ],
    classic_cdi_specs=[f"{DRIVER}-host-*.json"],
    example_settings={"name": "fuse"},
)


class HostDeviceDiagnostics(Diagnostics):
    causes: ClassVar = {
        "missing-mount": "A path that a [`hostDevices`](kinds/host-devices.md) entry mounts does "
        "not exist on the node."
    }

    def not_started(
        self, container: ExaminedContainer, error: str, settings: Mapping[str, Json]
    ) -> Advice | None:
        if "mount" not in error or "no such file" not in error:
            return None
        for key, entry in settings.items():
            for path in (mount["path"] for mount in entry.get("mounts") or []):
                if re.search(rf'(^|[\s"]){re.escape(path)}[\s":\\]', error):
                    return Advice(
                        f"create {path} on the node, or correct `mounts` in kinds.{key}",
                        f'container "{container.name}" can\'t start, because {container.node} has '
                        f"no {path}, which kinds.{key} mounts: {excerpt(error)}",
                        "missing-mount",
                    )
        return None


class HostDeviceKind(Kind):
    """One instance for each entry."""

    description = DESCRIPTION
    diagnostics = HostDeviceDiagnostics()
    settings_schema = HostDeviceSettings
    edits_only = True

    def __init__(self, settings: HostDeviceSettings, node: Node) -> None:
        self._entry, self._host, self._rescan = settings, node.host, node.rescan
        self._roster = Roster(node, f"host.{settings.name}", HostDevice, settings.classic_name)
        self._checkpoint = node.classic_checkpoint
        self._sysfs = Sysfs(node.host)
        self._discovery = Discovery(node.host, self._sysfs, settings)
        self._devices: dict[str, HostDevice] = {}

    def scan(self) -> Offer:
        present = self._present()
        missing = self._roster.update(present)
        gone = {name: seen.identified(self._host).unplugged() for name, seen in missing.items()}
        every = dict(sorted((present | self._on_held_nodes(present, missing) | gone).items()))
        self._devices |= every
        return Offer(
            devices=tuple(self._device(name, seen) for name, seen in every.items()),
            classic=self._classic(every),
            note="" if present else f"no device matches {', '.join(self._discovery.patterns())}",
            withheld=self._held_under_other_ids(every),
            revision=[(seen.nodes, seen.mounts) for seen in every.values()],
        )

    def edits(self, device: Device, grant: Grant) -> Edits:
        seen = self._devices[device.name]
        mounts = (*seen.mounts, *map(_mount, self._entry.mounts))
        paths = ",".join(node.path for node in seen.nodes)
        env = self._entry.env | {f"DRA_DEVICE_{as_variable(device.name)}": paths}
        return Edits(nodes=seen.nodes, mounts=mounts, env=env)

    def variables(self, grant: Grant) -> Mapping[str, str]:
        """There are none, but both routes ask, so a grant is checked here as a whole."""
        nodes = [node for device in grant.devices for node in self._devices[device.name].nodes]
        distinct = {(node.path, node.on_host) for node in nodes}
        for path, count in Counter(path for path, _ in distinct).items():
            if count > 1:
                raise TenantError(
                    f"{count} {self._entry.name} devices would all be {path} in the container: "
                    'ask for one, or end the entry\'s containerPath with "/"'
                )
        return {}

    def answer(self, grant: Grant, usual: ClassicAnswer) -> ClassicAnswer:
        """Name links and directories, and not the nodes that they lead to today.

        The kubelet keeps this answer for the pod's life. The runtime follows a link or lists a
        directory each time that it starts the container.
        """
        devices = [self._devices[device.name] for device in grant.devices]
        nodes = dict.fromkeys(node for device in devices for node in device.plain_nodes)
        return replace(usual, edits=replace(usual.edits, nodes=tuple(nodes)))

    async def watch(self) -> None:
        """Comparing a few inodes is cheap, and uses none of the node's scarce inotify instances."""
        before = None
        async for _ in ticks(every=_HOTPLUG_POLL):
            if (now := await on_disk(self._discovery.fingerprint)) != before:
                before = now
                self._rescan()

    def _present(self) -> dict[str, HostDevice]:
        entry, matches = self._entry, self._discovery.matches()
        found = [describe(self._host, self._sysfs, match, entry.mode) for match in matches]
        single = not (entry.groups or any(map(is_glob, self._discovery.patterns())))
        named = name_devices(entry.name, found, self._roster.recall(), single=single)
        return {
            name: seen.model_copy(update={"ids": self._ids(name, seen.count)})
            for name, seen in named.items()
        }

    def _ids(self, name: str, count: int | None) -> tuple[str, ...]:
        if self._entry.is_exclusive(count):
            return (name,)
        return tuple(slot_names(name, count or DEFAULT_PODS))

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

    def _held_under_other_ids(self, devices: Mapping[str, HostDevice]) -> dict[str, str]:
        """The plugin that had the classic name before counted the same nodes under its own ids."""
        entry, ours = self._entry, classic_ids(devices) if self._entry.one_route else {}
        if not (ours and entry.serves(Route.CLASSIC)):
            return {}
        taken = {
            followed(self._host, path)
            for hold in self._checkpoint()
            if hold.resource == entry.classic_name and hold.device_id not in ours
            for path in hold.nodes
        }
        reasons = {
            name: f"a pod still holds {node} as {entry.classic_name}, under another id: "
            "it is offered once that pod has ended"
            for name, seen in devices.items()
            for node in seen.hardware
            if entry.is_exclusive(seen.count) and not taken.isdisjoint((node, dirname(node)))
        }
        self._roster.held({name: devices[name] for name in reasons})  # the kubelet looks again
        return reasons

    def _device(self, name: str, seen: HostDevice) -> Device:
        count = seen.count or self._entry.count
        shared = (
            None if self._entry.is_exclusive(count) else Shared(count and min(count, MAX_SLOTS))
        )
        return _device(name, self._entry.name, seen, shared)

    def _classic(self, devices: Mapping[str, HostDevice]) -> tuple[ClassicResource, ...]:
        name, resource = self._entry.name, self._entry.classic_name
        if resource is None:
            return ()
        socket = f"dra-{shortened(resource.replace('/', '_'), 32)}.sock"
        cdi = ClassicCdi(f"{DRIVER}/host-{name}", f"{DRIVER}-host-{name}.json")
        return (ClassicResource(resource, socket, classic_ids(devices), cdi),)


def last_seen(state: DriverState, host: Host) -> Iterator[tuple[str, Device, tuple[str, ...]]]:
    """Yield each device in any entry's roster, with that entry's key and its classic ids."""
    for path in sorted(state.rosters.glob("host.*.json")):
        entry = path.stem.removeprefix("host.")
        with suppress(ValueError, DriverError):  # the entry's own scan reports a damaged roster
            roster = TypeAdapter(dict[str, HostDevice]).validate_json(path.read_bytes())
            for name, seen in roster.items():
                shared = None if seen.ids == (name,) else Shared()
                device = _device(name, entry, seen.identified(host), shared)
                yield f"hostDevices.{entry}", device, seen.ids


def _device(name: str, entry: str, seen: HostDevice, shared: Shared | None) -> Device:
    return Device(
        name=name,
        kind=entry,
        attributes=seen.attributes,
        shared=shared,
        problem=seen.problem,
        numa_node=seen.numa_node,
        hardware=() if shared else seen.hardware,
        shares=seen.hardware + seen.shares if shared else seen.shares,
    )


def _mount(mount: HostMount) -> Mount:
    options = READ_ONLY if mount.read_only else WRITABLE
    return Mount(mount.path, mount.container_path or mount.path, options)
