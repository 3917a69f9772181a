"""What a container needs in order to use a device. Both routes render these."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

READ_ONLY = ("ro", "nosuid", "nodev", "bind")
WRITABLE = ("rw", "nosuid", "nodev", "bind")


@dataclass(frozen=True)
class DeviceNode:
    """A device node in the container. With no `uid` and `gid` it is the container user's."""

    path: str
    host_path: str | None = None  # None: the same as `path`
    permissions: str = "rw"
    mode: int = 0o660
    uid: int | None = None
    gid: int | None = None
    numbers: tuple[int, int] | None = None  # major and minor, where the host may have no such node

    @property
    def on_host(self) -> str:
        return self.host_path or self.path


@dataclass(frozen=True)
class Mount:
    host_path: str
    container_path: str
    options: tuple[str, ...] = READ_ONLY


@dataclass(frozen=True)
class Hook:
    """An OCI hook. Only a runtime with CDI runs it."""

    name: str
    path: str
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()


@dataclass(frozen=True)
class Edits:
    """Paths here are the host's own: the agent's `--host-root` never appears in them."""

    nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[Mount, ...] = ()
    hooks: tuple[Hook, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    groups: tuple[int, ...] = ()  # added to the container's own, by a runtime that has CDI 0.7.0


def merged(parts: Iterable[Edits]) -> Edits:
    """All the edits, each once. Of two values for one variable, the later wins."""
    every = list(parts)
    return Edits(
        nodes=tuple(dict.fromkeys(node for part in every for node in part.nodes)),
        mounts=tuple(dict.fromkeys(mount for part in every for mount in part.mounts)),
        hooks=tuple(dict.fromkeys(hook for part in every for hook in part.hooks)),
        env={name: value for part in every for name, value in part.env.items()},
        groups=tuple(dict.fromkeys(group for part in every for group in part.groups)),
    )


@dataclass(frozen=True)
class ClassicAnswer:
    """The reply to one container's classic Allocate."""

    edits: Edits
    cdi_devices: tuple[str, ...] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)
