"""From an entry's paths and USB ids to the devices that the host has now."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dra_driver.kinds.host_devices.files import HostFile, expand, find, nodes_below, status
from dra_driver.kinds.host_devices.settings import (
    Group,
    HostDeviceSettings,
    NodePath,
    UsbMatch,
    is_glob,
)
from dra_driver.kinds.host_devices.sysfs import USB_ATTRIBUTES, Sysfs
from dra_driver.sdk import Host
from dra_driver.sdk.settings import is_selected

_USB_NODES = "/dev/bus/usb/*/*"


@dataclass(frozen=True)
class Match:
    """The host files of one device."""

    leader: HostFile  # the one whose hardware gives the device its name
    files: tuple[HostFile, ...]
    count: int | None
    lacks: tuple[str, ...] = ()  # required paths that are not there
    usb_group: str | None = None  # the ids, if it is all the matches of a group's `usb`

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(file.path for file in self.files)


@dataclass(frozen=True)
class Discovery:
    host: Host
    sysfs: Sysfs
    entry: HostDeviceSettings

    def matches(self) -> list[Match]:
        """Return each device once, even if several groups or links lead to it."""
        found: dict[object, Match] = {}
        for match in filter(self._is_selected, self._candidates()):
            if self.entry.pairing == "hardware" and not match.usb_group:
                found.setdefault(match.leader.real, match)
            elif (match.count or 0) >= (found.get(match.paths, match).count or 0):
                found[match.paths] = match
        return list(found.values())

    def patterns(self) -> list[str]:
        has_usb = self.entry.usb or any(group.usb for group in self.entry.groups)
        return [rule.path for rule in self.entry.all_paths] + ([_USB_NODES] if has_usb else [])

    def fingerprint(self) -> dict[str, object]:
        """Return a value that changes when a file comes, goes, leads elsewhere or changes mode."""
        paths = [path for pattern in self.patterns() for path in expand(self.host, pattern)]
        for rule in self.entry.all_paths:
            if rule.type == "device":
                for path in expand(self.host, rule.path):
                    paths += nodes_below(self.host, path)
        found: dict[str, object] = {}
        for path in paths:
            target = status(self.host, path)
            state = target and (target.st_ino, target.st_mode, target.st_uid, target.st_gid)
            with suppress(OSError):
                found[path] = os.lstat(self.host.path(path)).st_ino, state
        return found

    def _candidates(self) -> Iterator[Match]:
        entry, groups = self.entry, list(self.entry.groups)
        if entry.usb:
            for leader in _find_usb(self.host, self.sysfs, entry.usb):
                yield self._with_companions(leader, entry.paths, entry.count)
        elif entry.paths:
            groups.insert(0, Group(paths=entry.paths))
        for group in groups:
            count = group.count or entry.count
            if group.usb:
                yield from self._all_usb_matches(group.usb, count)
            elif entry.pairing == "order":
                yield from self._paired_by_order(group.paths, count)
            else:
                for leader in self._leaders(group.paths):
                    others = [rule for rule in group.paths if rule is not leader.rule]
                    yield self._with_companions(leader, others, count)

    def _all_usb_matches(self, wanted: Sequence[UsbMatch], count: int | None) -> Iterator[Match]:
        files = [file for usb in wanted for file in _find_usb(self.host, self.sysfs, [usb])]
        if files:
            yield Match(files[0], tuple(files), count, usb_group=",".join(map(str, wanted)))

    def _paired_by_order(self, rules: Sequence[NodePath], count: int | None) -> Iterator[Match]:
        """The n-th device has the n-th match of each path. A short list starts over."""
        found = [(rule, self._all_matches(rule)) for rule in rules]
        found = [(rule, files) for rule, files in found if files or not rule.optional]
        longest = max((len(files) for _, files in found), default=0)
        total = min([longest, *(len(files) * rule.limit for rule, files in found)])
        # A path that does not start over leads, so that each device has a leader of its own.
        ranked = sorted(found, key=lambda pair: (len(pair[1]) < total, _rank(pair[0])))
        for index in range(total):
            members = tuple(files[index % len(files)] for _, files in found)
            yield Match(ranked[0][1][index], members, count)

    def _leaders(self, rules: Sequence[NodePath]) -> list[HostFile]:
        """If every path is optional, the first that has a match leads."""
        for rule in sorted(rules, key=_rank):
            if (files := self._find(rule)) or not rule.optional:
                return files
        return []

    def _with_companions(
        self, leader: HostFile, rules: Sequence[NodePath], count: int | None
    ) -> Match:
        files, lacks = [leader], []
        for rule in rules:
            found = self._find(rule)
            if is_glob(rule.path) and (is_glob(leader.rule.path) or leader.sysfs):
                found = [file for file in found if file.belongs_with(leader)]
            files += found
            if not (found or rule.optional):
                lacks.append(rule.path)
        return Match(leader, tuple(files), count, tuple(lacks))

    def _all_matches(self, rule: NodePath) -> list[HostFile]:
        return find(self.host, self.sysfs, rule, sees_root=self.entry.search_host_root)

    def _find(self, rule: NodePath) -> list[HostFile]:
        """When pairing by hardware, a glob such as /dev/dri/* does not match directories."""
        files = self._all_matches(rule)
        return [file for file in files if not (file.is_directory and is_glob(rule.path))]

    def _is_selected(self, match: Match) -> bool:
        entry, leader = self.entry, match.leader
        serial = self.sysfs.usb_ids(leader.lineage).get("usbSerial", "")
        unknown = serial is None or leader.sysfs_failed
        if unknown and not all(pattern.startswith("/") for pattern in entry.exclude):
            return False  # it may be the very device that a serial number excludes
        known_as = [leader.path, leader.real, *filter(None, [serial])]
        return is_selected(known_as, entry.include, entry.exclude)


def _find_usb(host: Host, sysfs: Sysfs, wanted: Sequence[UsbMatch]) -> Iterator[HostFile]:
    """A device needs its bus and device numbers, and only the ids that a match asks about."""
    for path in expand(host, "/sys/bus/usb/devices/*"):
        directory = Path(os.path.realpath(host.path(path)))
        vendor, product, serial = (sysfs.read(directory, name) for name in USB_ATTRIBUTES.values())
        if any(
            match.vendor == vendor
            and match.product in (None, product)
            and match.serial in (None, serial)
            for match in wanted
        ):
            bus, number = (sysfs.read(directory, name) or "" for name in ("busnum", "devnum"))
            node = f"/dev/bus/usb/{bus:0>3}/{number:0>3}"
            if host.character_device(node):
                yield HostFile(NodePath(path=node), node, node, directory)


def _rank(rule: NodePath) -> tuple[bool, bool]:
    """A required path leads rather than an optional one, and then a glob."""
    return rule.optional, not is_glob(rule.path)
