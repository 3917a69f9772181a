"""Finds the names that two kinds of one config both use."""

from collections.abc import Iterator, Mapping

from dra_driver.kinds.registry import KindConfig, description_of
from dra_driver.sdk.description import DeviceType


def name_conflicts(kinds: Mapping[str, KindConfig]) -> list[str]:
    """Return a fault for each pair of kinds that share a DeviceClass or a classic name.

    The agent itself runs with such a config and serves only one of the two, so that an upgrade
    never stops an agent that ran before.
    """
    owners: dict[str, str] = {}
    conflicts: dict[tuple[str, str], str] = {}
    for key, config in kinds.items():
        for device in _device_types(config):
            names = {"DeviceClass": device.device_class, "classic name": device.classic_name}
            for name in (f"{label} {value}" for label, value in names.items() if value):
                if owners.setdefault(name, key) != key:
                    conflicts.setdefault((owners[name], key), name)
    return [
        f"kinds.{first} and kinds.{second} both use the {name}: rename one of them, or turn it off"
        for (first, second), name in conflicts.items()
    ]


def _device_types(config: KindConfig) -> Iterator[DeviceType]:
    description = description_of(config.kind)
    settings = config.settings.model_dump(by_alias=True)
    yield from description.device_types
    for addition in description.when_set:
        for match in addition.matches(settings):
            yield from (device.filled_from(match) for device in addition.device_types)
