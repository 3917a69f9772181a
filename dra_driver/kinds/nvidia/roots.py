"""Where the driver's files and device nodes are: on the host, and as the agent sees them."""

import os
import posixpath
from dataclasses import dataclass
from pathlib import Path

from dra_driver.model.edits import DeviceNode
from dra_driver.model.host import Host

# As /proc/devices lists them.
CAPS_DRIVER = "nvidia-caps"
CHANNELS_DRIVER = "nvidia-caps-imex-channels"

_MAX_LINKS = 40


def resolve_under(root: Path, path: str) -> Path | None:
    """The file at `path`, following links as if `root` were `/`. None if there is none.

    Debian reaches the driver's libraries through absolute links in /etc/alternatives.
    """
    found: list[str] = []
    pending, links = path.split("/"), 0
    while pending and links <= _MAX_LINKS:
        part = pending.pop(0)
        if part in ("", "."):
            continue
        if part == "..":
            del found[-1:]
        elif os.path.islink(step := root.joinpath(*found, part)):
            target, links = os.readlink(step), links + 1
            found = [] if target.startswith("/") else found
            pending[:0] = target.split("/")
        else:
            found.append(part)
    resolved = root.joinpath(*found)
    return resolved if not pending and os.path.exists(resolved) else None


@dataclass(frozen=True)
class Roots:
    host: Host
    driver: str  # the driver's root, on the host
    dev: str  # the directory that holds its `dev`, on the host
    driver_seen: Path  # "seen": as the agent sees it
    sysfs_seen: Path
    library: Path | None = None  # NVML's, as the agent sees it, once `locate_driver` has found it

    @property
    def dev_seen(self) -> Path:
        return self.host.path(self.dev)

    def node(self, path: str, numbers: tuple[int, int] | None = None) -> DeviceNode:
        """The driver makes its nodes 0666, and a container's processes may run as several users."""
        host_path = None if self.dev == "/" else self.dev + path
        return DeviceNode(path, host_path, mode=0o666, numbers=numbers)

    def nodes(self, *patterns: str) -> tuple[DeviceNode, ...]:
        """Those that the host has."""
        found = (
            path for pattern in patterns for path in sorted(self.dev_seen.glob(pattern.lstrip("/")))
        )
        paths = (f"/{path.relative_to(self.dev_seen)}" for path in found)
        return tuple(
            self.node(path) for path in paths if self.host.character_device(self.dev + path)
        )

    def on_host(self, seen: str) -> str:
        """The host's name for a path that a program running beside the agent has found."""
        mounts = {self.host.root: "/", self.driver_seen: self.driver}
        for mount in sorted(mounts, key=lambda path: -len(path.parts)):
            if Path(seen).is_relative_to(mount):
                return posixpath.normpath(Path(mounts[mount], Path(seen).relative_to(mount)))
        return seen

    def find(self, host_path: str) -> Path | None:
        """Where the agent sees one of the host's files, if it is there."""
        if Path(host_path).is_relative_to(self.driver):
            inside = str(Path(host_path).relative_to(self.driver))
            if found := resolve_under(self.driver_seen, inside):
                return found
        return resolve_under(self.host.root, host_path)

    def has(self, host_path: str) -> bool:
        return self.find(host_path) is not None or self.host.character_device(host_path) is not None


def capability_path(minor: int | str) -> str:
    return f"/dev/{CAPS_DRIVER}/nvidia-cap{minor}"


def channel_path(number: int) -> str:
    return f"/dev/{CHANNELS_DRIVER}/channel{number}"
