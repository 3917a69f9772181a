"""What ties a DeviceClass to a classic name, and both to a key in the config.

No slice can say that of a device that is unhealthy, is served on the other route, or belongs to a
kind that is off. So it is read from the kinds' descriptions.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from dra_driver.kinds.host_devices.kind import DESCRIPTION as HOST_DEVICES
from dra_driver.kinds.registry import description_of, load_all_kinds
from dra_driver.model.names import DRIVER, Json
from dra_driver.sdk.description import DeviceType, KindDescription, WhenSet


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


@cache
def kind_descriptions() -> Mapping[str, KindDescription]:
    """Return the description of every kind, built in or installed, by its key."""
    return {key: description_of(kind) for key, kind in load_all_kinds().items()}


def classes_of(attributes: Mapping[str, object]) -> list[str]:
    """A device that no description names, such as a host device, has a class named for its kind."""
    described = [
        device.device_class
        for device in _types_with_a_class()
        if device.attributes.items() <= attributes.items()
    ]
    return described or ([f"{attributes['kind']}.{DRIVER}"] if "kind" in attributes else [])


@cache
def _types_with_a_class() -> list[DeviceType]:
    return [
        device
        for description in kind_descriptions().values()
        for device in description.all_device_types
        if device.device_class and not device.is_template
    ]


@cache
def our_drivers() -> tuple[str, ...]:
    return tuple({kind.driver for kind in load_all_kinds().values()})


def kind_of_any_name() -> str:
    return "hostDevices"


def kinds_without_hardware() -> set[str]:
    return {"domain"}


class ClassicNames:
    """The classic names of every kind, and those that some pools' configs add."""

    def __init__(self, pools: Iterable[Iterable[KnownKind]]) -> None:
        self._kinds = {
            name: kind.attributes["kind"]
            for kinds in (known_kinds({}), *pools)
            for kind in kinds
            for name in kind.classic_names
        }

    def kind_of(self, resource: str) -> str | None:
        """Return the `kind` attribute of the resource's devices, or None if it is not ours."""
        return self._kinds.get(resource, "mig" if resource.startswith("nvidia.com/mig-") else None)


def kinds_named(resources: Container[str], known: Iterable[KnownKind]) -> list[KnownKind]:
    return [kind for kind in known if any(name in resources for name in kind.classic_names)]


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
