"""Checks that the host has the paths that a container's edits name, on both routes.

A container runtime refuses a missing path long after the kubelet was told that all is well, with
a message that names neither the claim nor the driver.
"""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dra_driver.model.edits import Edits
from dra_driver.model.errors import ClaimError, first_few
from dra_driver.model.host import Host

_MAX_LINKS = 40  # as in the kernel


@dataclass(frozen=True)
class HostPathCheck:
    """A path counts as missing only if the agent can see the directory that it should be in."""

    host: Host
    state_root: Path  # has the same path on the host and in the agent
    in_pod: bool = False  # if so, `/` is the image's file system and not the host's

    def require(self, device: str, edits: Edits) -> None:
        if missing := self.missing(edits):
            raise ClaimError(
                f"device {device} needs {first_few(missing)}, which this node does not have: "
                "load the device's driver, or correct the path in the agent's config"
            )

    def missing(self, edits: Edits) -> list[str]:
        return [path for path in _host_paths(edits) if self._is_missing(path)]

    def _is_missing(self, path: str) -> bool:
        if path == os.devnull or self.host.exists(path):
            return False
        if Path(path).is_relative_to(self.state_root):
            return not os.path.exists(path)
        directory = _directory_that_lacks(self.host.root, path)
        return directory is not None and self._belongs_to_host(directory)

    def _belongs_to_host(self, directory: Path) -> bool:
        """The chart mounts only what the kinds need, and the directories above those are empty."""
        root = self.host.root
        root_is_image = self.in_pod and root == Path("/")
        if os.path.ismount(root) and not root_is_image:
            return True
        if not any(map(os.path.ismount, root.iterdir())):
            return directory != root  # a plain tree has each top-level directory whole, or not
        below_root = (path for path in (directory, *directory.parents) if root in path.parents)
        return any(map(os.path.ismount, below_root))


def _host_paths(edits: Edits) -> Iterator[str]:
    yield from (node.on_host for node in edits.nodes if node.numbers is None)
    yield from (mount.host_path for mount in edits.mounts)
    yield from (hook.path for hook in edits.hooks)


def _directory_that_lacks(root: Path, path: str) -> Path | None:
    """Look the path up as if `root` were `/`, and return the directory in which that fails.

    Return None if the path exists, or if the agent is not allowed to tell.
    """
    directory, names, links = root, deque(path.split("/")), 0
    while names and links <= _MAX_LINKS:
        name = names.popleft()
        if name == "..":
            directory = root if directory == root else directory.parent
            continue
        try:
            target = os.readlink(directory / name)
        except (FileNotFoundError, NotADirectoryError):
            return directory
        except OSError:  # it is not a link, or the agent may not look
            directory /= name
        else:
            directory = root if target.startswith("/") else directory
            names.extendleft(reversed(target.split("/")))
            links += 1
    return directory if names else None
