"""What ties a DeviceClass to a classic name, and both to a kind and its key in the config.

No slice can say that of a device that is unhealthy, is served on the other route, or belongs to a
kind that is off. So it is read from the kinds' descriptions. To import every built-in kind would
double a command's time, so `make generate` writes what is needed of them into a file.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.json import decode

from dra_driver.model.kind_description import (
    EACH_ENTRY,
    ENTRY_POINTS,
    DeviceType,
    KindDescription,
    WhenSet,
)
from dra_driver.model.names import DRIVER, Json

if TYPE_CHECKING:
    from dra_driver.sdk.diagnosis import Diagnostics
    from dra_driver.sdk.interface import Kind

BUILT_IN_OUTLINES = Path(__file__).with_name("built_in_kinds.json")


@dataclass(frozen=True)
class Outline:
    """What the commands know of a kind without its code."""

    driver: str
    description: KindDescription  # only its device types
    classic_prefixes: Mapping[str, str]
    always_healthy: Sequence[str]
    has_entries: bool  # each of which gets a DeviceClass of its name

    @classmethod
    def of(cls, kind: type["Kind"]) -> "Outline":
        described, diagnostics = kind.description, kind.diagnostics
        additions = [WhenSet(it.setting, device_types=it.device_types) for it in described.when_set]
        types = KindDescription(device_types=described.device_types, when_set=additions)
        return cls(
            kind.driver,
            types,
            diagnostics.classic_prefixes,
            sorted(diagnostics.always_healthy),
            EACH_ENTRY in additions,
        )


@cache
def all_kinds() -> Mapping[str, Outline]:
    if entry_points(group=ENTRY_POINTS):
        from dra_driver.kinds.registry import load_all_kinds

        return {key: Outline.of(kind) for key, kind in load_all_kinds().items()}
    return decode(BUILT_IN_OUTLINES.read_bytes(), type=dict[str, Outline])


@cache
def diagnostics_of(key: str) -> "Diagnostics":
    from dra_driver.kinds.registry import load_kind

    return load_kind(key).diagnostics


@dataclass(frozen=True)
class KnownKind:
    """One type of device, of the kind that has this key under `kinds:` in the config."""

    key: str  # That of an entry in a list is `KIND.ENTRY`.
    device_type: DeviceType
    classic_names: Sequence[str]  # its own, and those of the broader types that include it
    conditions: Sequence[WhenSet] = ()  # it needs all of them

    @property
    def attributes(self) -> Mapping[str, str]:
        return self.device_type.attributes

    @property
    def diagnostics(self) -> "Diagnostics":
        return diagnostics_of(self.key.partition(".")[0])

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
        description = all_kinds()[kind_key].description
        if entry:  # Each entry of a list is on or off by itself.
            if not description.all_device_types:
                description = KindDescription(when_set=[EACH_ENTRY])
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
    return [
        it for key, kind in all_kinds().items() for it in _fixed_types_of(key, kind.description)
    ]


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


def kinds_named(resources: Container[str], known: Iterable[KnownKind]) -> list[KnownKind]:
    return [kind for kind in known if any(name in resources for name in kind.classic_names)]


def classes_of(attributes: Mapping[str, object]) -> list[str]:
    """Return the chart's DeviceClasses that select a device of ours.

    One that no description names, such as an entry of a list, has a class named for its `kind`.
    """
    types = (it for it in _types_with_a_class() if it.attributes.items() <= attributes.items())
    described = [device_type.device_class for device_type in types]
    return described or ([f"{attributes['kind']}.{DRIVER}"] if "kind" in attributes else [])


@cache
def _types_with_a_class() -> list[DeviceType]:
    types = (it for kind in all_kinds().values() for it in kind.description.all_device_types)
    return [it for it in types if it.device_class and not it.is_template]


@cache
def our_drivers() -> tuple[str, ...]:
    return tuple({kind.driver for kind in all_kinds().values()})
