"""The host files that a path in the config stands for."""

import glob
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dra_driver.kinds.host_devices.settings import NodePath, is_glob
from dra_driver.kinds.host_devices.sysfs import Sysfs
from dra_driver.sdk import Host

_MAX_LINKS = 8
# What containerd passes over when it is given a directory as a device.
_SKIPPED = ("pts", "shm", "fd", "mqueue", ".lxc", ".lxd-mounts", ".udev", "console")


@dataclass(frozen=True)
class HostFile:
    """A device node, a directory of them, or the source of a mount."""

    rule: NodePath  # the setting that matched it
    path: str  # as it was matched
    real: str  # with links followed, since CDI takes only the node itself
    sysfs: Path | None = None  # None: no hardware is known to be behind it
    is_directory: bool = False
    sysfs_failed: bool = False

    @property
    def lineage(self) -> list[Path]:
        """Its sysfs directory and those above it, nearest first."""
        above = (self.sysfs, *self.sysfs.parents) if self.sysfs else ()
        return [directory for directory in above if "/sys/devices/" in str(directory)]

    def belongs_with(self, leader: "HostFile") -> bool:
        """Part of the same hardware, or where sysfs can't say, of the same number."""
        if self.sysfs and leader.sysfs:
            device = leader.sysfs / "device"
            owner = os.path.realpath(device) if os.path.exists(device) else leader.sysfs
            return self.sysfs.is_relative_to(owner)
        return _first_number(self.real) == _first_number(leader.real)


def is_visible(path: str) -> bool:
    """Whether the chart shows this host path to the agent even without `searchHostRoot`."""
    return path.split("/")[1:2] in (["dev"], ["sys"])


def expand(host: Host, pattern: str) -> list[str]:
    found = glob.glob(pattern.strip("/"), root_dir=host.root)
    return sorted(f"/{path}" for path in found)


def find(host: Host, sysfs: Sysfs, rule: NodePath, *, sees_root: bool) -> list[HostFile]:
    """Return the rule's matches that a container can be given, sorted by path."""
    paths = expand(host, rule.path)
    if rule.type == "device":
        return [file for path in paths if (file := _device(host, sysfs, rule, path))]
    if not (sees_root or rule.optional or is_glob(rule.path) or is_visible(rule.path)):
        paths = [posixpath.normpath(rule.path)]
    else:
        paths = [path for path in paths if host.exists(followed(host, path))]
    return [HostFile(rule, path, path) for path in paths]


def nodes_below(host: Host, directory: str) -> Iterator[str]:
    """Yield the device nodes at any depth. Like a container runtime, it passes over links."""
    for parent, directories, names in os.walk(host.path(directory)):
        directories[:] = sorted(name for name in directories if name not in _SKIPPED)
        for name in sorted(name for name in names if name not in _SKIPPED):
            path = f"/{Path(parent, name).relative_to(host.root)}"
            if followed(host, path) == path and _is_node(status(host, path)):
                yield path


def status(host: Host, path: str) -> os.stat_result | None:
    try:
        return host.path(path).stat()
    except OSError:
        return None


def _device(host: Host, sysfs: Sysfs, rule: NodePath, path: str) -> HostFile | None:
    real = followed(host, path)
    found = status(host, real)
    if found and stat.S_ISDIR(found.st_mode):
        return HostFile(rule, path, real, is_directory=True)
    if not (found and _is_node(found)):
        return None
    failures = sysfs.failures
    directory = sysfs.directory_of(found)
    return HostFile(rule, path, real, directory, sysfs_failed=sysfs.failures > failures)


def _is_node(found: os.stat_result | None) -> bool:
    return found is not None and (stat.S_ISCHR(found.st_mode) or stat.S_ISBLK(found.st_mode))


def followed(host: Host, path: str) -> str:
    """Follow links within the host's root, which an absolute link would otherwise leave."""
    for _ in range(_MAX_LINKS):
        try:
            target = posixpath.join(posixpath.dirname(path), os.readlink(host.path(path)))
        except OSError:  # it is not a link, or it has just been unplugged
            break
        if not os.path.lexists(host.path(target := posixpath.normpath(target))):
            break
        path = target
    return path


def _first_number(path: str) -> list[str]:
    return re.findall("[0-9]+", posixpath.basename(path))[:1]
