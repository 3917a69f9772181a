"""What ties a DeviceClass to a classic name, and both to a key in the config.

No slice can say that of a device that is unhealthy, is served on the other route, or belongs to a
kind that is off. So it is read from the kinds' descriptions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from dra_driver.kinds.host_devices.kind import DESCRIPTION as HOST_DEVICES
from dra_driver.model.names import Json
from dra_driver.sdk.description import DeviceType, KindDescription, WhenSet
from dra_driver.tools.diagnosis.device_classes import kind_descriptions


@dataclass(frozen=True)
class KnownKind:
    """One type of device, of the kind that has this key under `kinds:` in the config."""

    key: str
    device_type: DeviceType
    classic_names: Sequence[str]  # its own, and those of the broader types that include it
    conditions: Sequence[WhenSet] = ()  # it needs all of them

    @property
    def attributes(self) -> Mapping[str, str]:
        return self.device_type.attributes

    @property
    def setting(self) -> str:
        """The path of the setting that turns it on, or of each of several."""
        paths = (f"kinds.{self.key}.{condition.setting}" for condition in self.conditions)
        return " and ".join(paths) or f"kinds.{self.key}"

    @property
    def is_classic_only(self) -> bool:
        """Whether it only adds a classic name, while a setting is on, to another type's devices."""
        return bool(self.conditions) and not self.device_type.device_class

    def is_on(self, settings: Mapping[str, Json]) -> bool:
        if self.key not in settings:
            return False
        return all(condition.matches(settings[self.key]) for condition in self.conditions)


def known_kinds(settings: Mapping[str, Json]) -> list[KnownKind]:
    """Return the types of every kind, and those that the settings of a node's kinds define."""
    kinds = list(_fixed_types())
    for key, values in settings.items():
        kind_key, _, entry = key.partition(".")
        description = kind_descriptions().get(kind_key, KindDescription())
        if entry:  # each entry of a list is on or off by itself
            if not description.all_device_types:
                description = HOST_DEVICES  # an entry's name is its devices' `kind` attribute
            kinds += _fixed_types_of(key, description)
        kinds += [
            _known(key, device.filled_from(match), description, addition)
            for addition in description.when_set
            for match in addition.matches(values)
            for device in addition.device_types
            if device.is_template
        ]
    return kinds


@cache
def _fixed_types() -> list[KnownKind]:
    descriptions = kind_descriptions().items()
    return [kind for key, description in descriptions for kind in _fixed_types_of(key, description)]


def _fixed_types_of(key: str, description: KindDescription) -> list[KnownKind]:
    """A broad type, such as any hypervisor, is left out in favour of its narrower forms."""
    always = [
        _known(key, device, description)
        for device in description.device_types
        if not any(other.is_narrower_than(device) for other in description.device_types)
    ]
    return always + [
        _known(key, device, description, addition)
        for addition in description.when_set
        for device in addition.device_types
        if not device.is_template
    ]


def _known(
    key: str, device: DeviceType, description: KindDescription, condition: WhenSet | None = None
) -> KnownKind:
    broader = [other for other in description.device_types if device.is_narrower_than(other)]
    names = [other.classic_name for other in (device, *broader) if other.classic_name]
    # A further classic name for an optional device also needs that device's own setting.
    conditions = [
        addition
        for addition in description.when_set
        if addition is condition
        or any(
            other.device_class and not device.device_class and other.attributes == device.attributes
            for other in addition.device_types
        )
    ]
    return KnownKind(key, device, names, conditions)
