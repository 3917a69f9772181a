"""The plugins that the driver replaces. Each reads its process, and says what replaces it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dra_driver.model.names import Json
from dra_driver.tools.migration.process import Process

KUBELET_DIR = "/var/lib/kubelet"
DEVICE_PLUGIN_DIR = f"{KUBELET_DIR}/device-plugins"
CDI_DIR = "/var/run/cdi"
GO_TRUE = ("1", "t", "T", "true", "True", "TRUE")


@dataclass(frozen=True)
class Variant:
    """The kinds that do the plugin's work, on those of its nodes that have these labels."""

    kinds: Json  # by key, and an entry of a list as <key>.<name>
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Replacement:
    """What the agent needs in order to take the place of one plugin's process."""

    variants: Sequence[Variant]  # a node gets the first that fits it
    kubelet_dir: str | None = None  # on the host, where the plugin names another than the usual
    host_paths: dict[str, str] = field(default_factory=dict)  # as the chart's `hostPaths`
    plugin_dir: str = DEVICE_PLUGIN_DIR  # in the plugin's container
    cdi_dir: str = CDI_DIR  # likewise
    covered: Sequence[str] = ()  # the pod's other containers whose work the agent does too


@dataclass(frozen=True)
class Plugin:
    name: str
    read: Callable[[Process], Replacement]
    program: str  # A container of this name counts as running it, so that a user can say so.
    images: Sequence[str] = ()  # that start the program, each as the last parts of its path
    # Variables, flags, mounts, node labels, taints and names that its usual manifests have.
    signs: Sequence[str] = ()
    signs_needed: int = 2  # 1 where no other plugin has any of them
    stays: bool = False  # the DaemonSet has other work, and the plugin is only a part of it
