"""From an entry's paths and USB ids to the devices that the host has now."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dra_driver.kinds.filters import is_selected
from dra_driver.kinds.host_devices.identity import DeviceFile, attribute, device_file
from dra_driver.kinds.host_devices.settings import Group, HostDeviceSettings, NodePath, is_glob
from dra_driver.model.edits import DeviceNode
from dra_driver.model.host import Host

_USB_NODES = "/dev/bus/usb/*/*"


@dataclass(frozen=True)
class Match:
    leader: DeviceFile
    nodes: tuple[DeviceNode, ...]
    lacks: tuple[str, ...]  # required paths that are not there
    usb: dict[str, str]  # as attributes


def discover(host: Host, entry: HostDeviceSettings) -> list[Match]:
    """A node that several groups or links lead to is one device."""
    matches: dict[str, Match] = {}
    for leader, rule, companions in _leaders(host, entry):
        match = _complete(host, leader, rule, companions)
        if _wanted(entry, match):
            matches.setdefault(leader.real, match)
    return list(matches.values())


def patterns(entry: HostDeviceSettings) -> list[str]:
    paths = [*entry.paths, *(one for group in entry.groups for one in group.paths)]
    return [one.path for one in paths] + ([_USB_NODES] if entry.usb else [])


def inodes(host: Host, entry: HostDeviceSettings) -> dict[str, int]:
    """Of the entry's paths. They change when a device is plugged in or out."""
    found = {}
    for pattern in patterns(entry):
        for path in _expand(host, pattern):
            with suppress(OSError):
                found[path] = os.lstat(host.path(path)).st_ino
    return found


def _expand(host: Host, pattern: str) -> list[str]:
    return sorted(f"/{path}" for path in glob.glob(pattern.lstrip("/"), root_dir=host.root))


def _files(host: Host, pattern: str) -> list[DeviceFile]:
    return [found for path in _expand(host, pattern) if (found := device_file(host, path))]


def _leaders(
    host: Host, entry: HostDeviceSettings
) -> Iterator[tuple[DeviceFile, NodePath, Sequence[NodePath]]]:
    """Each device's leading node, the path that matched it, and the rest of its group."""
    groups = list(entry.groups)
    if entry.usb:
        yield from ((one, NodePath(path=one.path), entry.paths) for one in _usb_files(host, entry))
    elif entry.paths:
        groups.insert(0, Group(paths=entry.paths))
    for group in groups:
        others = [one for one in group.paths if one is not group.leader]
        yield from ((one, group.leader, others) for one in _files(host, group.leader.path))


def _usb_files(host: Host, entry: HostDeviceSettings) -> Iterator[DeviceFile]:
    for path in _expand(host, "/sys/bus/usb/devices/*"):
        directory = host.path(path).resolve()
        vendor, product, serial = _usb_ids(directory).values()
        bus, number = attribute(directory, "busnum"), attribute(directory, "devnum")
        node = f"/dev/bus/usb/{bus:0>3}/{number:0>3}"
        if host.character_device(node) and any(
            one.vendor == vendor and one.product in (None, product) and one.serial in (None, serial)
            for one in entry.usb
        ):
            yield DeviceFile(node, node, directory)


def _usb_ids(directory: Path) -> dict[str, str]:
    names = {"usbVendor": "idVendor", "usbProduct": "idProduct", "usbSerial": "serial"}
    return {key: attribute(directory, name) for key, name in names.items()}


def _complete(
    host: Host, leader: DeviceFile, rule: NodePath, companions: Sequence[NodePath]
) -> Match:
    nodes, lacks = [_node(leader, rule)], []
    for companion in companions:
        found = _files(host, companion.path)
        if is_glob(companion.path) and (is_glob(rule.path) or leader.sysfs):
            found = [one for one in found if one.belongs_with(leader)]
        nodes += [_node(one, companion) for one in found]
        if not (found or companion.optional):
            lacks.append(companion.path)
    usb = next((ids for one in leader.lineage if (ids := _usb_ids(one))["usbVendor"]), {})
    return Match(leader, tuple(nodes), tuple(lacks), usb)


def _node(found: DeviceFile, rule: NodePath) -> DeviceNode:
    path = rule.in_container(found.path)
    return DeviceNode(path, None if found.real == path else found.real, rule.permissions)


def _wanted(entry: HostDeviceSettings, match: Match) -> bool:
    known_as = [match.leader.path, match.leader.real, *filter(None, [match.usb.get("usbSerial")])]
    return is_selected(known_as, entry.include, entry.exclude)
