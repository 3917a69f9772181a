"""What is known of a kind without running it: for the chart, `explain` and `clear-node`.

A kind's class names its description. The class itself says which settings it takes, which API
rights it needs and which driver name it uses, so those are not repeated here.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal

from dra_driver.model.names import DRIVER, Json

ENTRY_POINTS = "dra_driver.kinds"  # the group in which other packages register their kinds

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class DeviceType:
    """The devices that have these attributes, and the names by which a pod asks for them.

    A type whose attributes include all of another's is a narrower form of it, and can also be had
    by the other's names.
    """

    attributes: Mapping[str, str]  # `kind`, and any others that tell it from the kind's other types
    _: KW_ONLY
    device_class: str = ""
    classic_name: str = ""
    # Whether the classic name gets a DeviceClass, on clusters that map extended resources to DRA.
    map_classic_name: bool = True
    # Regular expressions for how a container's log names the paths and variables that it gets.
    log_patterns: Sequence[str] = ()
    # The device's name in Events, where each of the kind's types is a single device.
    device_name: str = ""

    @property
    def is_template(self) -> bool:
        """Whether it has placeholders, which `WhenSet` fills from the settings."""
        texts = (self.device_class, self.classic_name, *self.attributes.values())
        return any(map(_PLACEHOLDER.search, texts))

    def filled_from(self, settings: Json) -> "DeviceType":
        def fill(text: str) -> str:
            return _PLACEHOLDER.sub(lambda found: str(settings.get(found[1]) or ""), text)

        return replace(
            self,
            attributes={name: fill(value) for name, value in self.attributes.items()},
            device_class=fill(self.device_class),
            classic_name=fill(self.classic_name),
        )

    def is_narrower_than(self, other: "DeviceType") -> bool:
        return self.attributes.items() > other.attributes.items()


@dataclass(frozen=True)
class HostPath:
    """A path on the host that the agent's pod mounts below `--host-root`."""

    volume: str  # kinds that use the same volume name share one mount
    path: str
    type: Literal["Directory", "DirectoryOrCreate", "File"] = "Directory"
    # A setting that names a file. If that is outside `path`, its directory is mounted instead.
    follows_setting: str = ""
    writable: bool = False  # a shared mount is writable if any kind that is on asks for that


HOST_ROOT = HostPath("root", "/")
HOST_DEV = HostPath("dev", "/dev")
HOST_SYS = HostPath("sys", "/sys")


@dataclass(frozen=True)
class NodeLabel:
    """A label that the kind sets on its own Node."""

    key: str
    # A file in the driver's state directory. The label is ours while it has the value in that file.
    marker_file: str


@dataclass(frozen=True)
class WhenSet:
    """What a kind adds while one of its settings is true or not empty.

    `setting` is a path of keys, such as `devices.bind`. Where it passes through a list, the
    addition is made for each entry that has the setting. In a device type, `{name}` stands for the
    value of `name` beside the setting. A classic name that comes out empty is left out.
    """

    setting: str
    _: KW_ONLY
    device_types: Sequence[DeviceType] = ()
    host_paths: Sequence[HostPath] = ()
    privileged: bool = False

    def matches(self, settings: Json) -> list[Json]:
        """Return each mapping within the settings that has the setting."""
        *parents, last = self.setting.split(".")
        mappings = [settings]
        for key in parents:
            values = [mapping[key] for mapping in mappings if mapping.get(key)]
            lists = [[value] if isinstance(value, dict) else value for value in values]
            mappings = [entry for entries in lists for entry in entries]
        return [mapping for mapping in mappings if mapping.get(last)]


# For a kind with `EntrySettings`: each entry's devices get a DeviceClass of the entry's name.
EACH_ENTRY = WhenSet(
    "name",
    device_types=[
        DeviceType(
            {"kind": "{name}"}, device_class=f"{{name}}.{DRIVER}", classic_name="{classicName}"
        )
    ],
)


@dataclass(frozen=True, kw_only=True)
class KindDescription:
    device_types: Sequence[DeviceType] = ()
    when_set: Sequence[WhenSet] = ()

    # What the chart gives the agents of a pool that has the kind on.
    host_paths: Sequence[HostPath] = ()
    # By volume name, directories below the kubelet's root, mounted read-only at the same path.
    kubelet_paths: Mapping[str, str] = field(default_factory=dict)
    privileged: bool = False  # the agent itself must open a host device
    node_label: NodeLabel | None = None
    needs_controller: bool = False
    chart_defaults: Json = field(default_factory=dict)  # settings, unless the pool has its own

    # Glob patterns for the files that its classic route leaves, which `clear-node` removes.
    classic_sockets: Sequence[str] = ()
    classic_cdi_specs: Sequence[str] = ()

    # The rest is read only from built-in kinds, by `make generate`.
    # Its DeviceClasses are shipped in resourceclasses/deviceclasses-<group>.yaml, or in
    # deviceclasses.yaml if it is on by default.
    manifest_group: str = "optional"
    # Settings whose DeviceClasses are shipped too, because an example uses them.
    example_settings: Json = field(default_factory=dict)

    @property
    def all_device_types(self) -> list[DeviceType]:
        added = (device for addition in self.when_set for device in addition.device_types)
        return [*self.device_types, *added]
