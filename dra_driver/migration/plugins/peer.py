"""What there is to know about a plugin that the driver replaces."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dra_driver.migration.plugins.process import Process
from dra_driver.model.names import Json

DEVICE_PLUGIN_DIR = "/var/lib/kubelet/device-plugins"
CDI_DIR = "/var/run/cdi"


@dataclass(frozen=True)
class Variant:
    """The kinds that do the plugin's work, on those of its nodes that have these labels."""

    kinds: Json  # by key, and an entry of a list as <key>.<name>
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    variants: Sequence[Variant]  # a node gets the first that fits it
    settings: Json = field(default_factory=dict)  # other keys of a pool
    plugin_dir: str = DEVICE_PLUGIN_DIR  # in its container, as is
    cdi_dir: str = CDI_DIR
    absorbed: Sequence[str] = ()  # the pod's other containers whose work is covered


@dataclass(frozen=True)
class Peer:
    name: str
    known_as: str  # a pattern for its program, its image or a name that it is given
    read: Callable[[Process], Reading]
    variables: Sequence[str] = ()  # that no other program has
    stays: bool = False  # the DaemonSet has other work, and the plugin is only a part of it

    def is_named_in(self, *texts: str) -> bool:
        return any(re.search(self.known_as, text.lower()) for text in texts)


def release_of(process: Process) -> tuple[int, ...] | None:
    """The version in its image's tag."""
    tag = re.search(r":v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})[^/]*$", process.container.image)
    return tuple(map(int, tag.groups())) if tag else None
