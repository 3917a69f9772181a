"""Which of the chart's DeviceClasses select a device of ours."""

from collections.abc import Mapping
from functools import cache

from dra_driver.kinds.registry import description_of, load_all_kinds
from dra_driver.model.names import DRIVER
from dra_driver.sdk.description import DeviceType, KindDescription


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
