"""Which of the shipped DeviceClasses select a device of ours."""

from collections.abc import Mapping

from dra_driver.model.names import DRIVER


def classes_of(attributes: Mapping[str, object]) -> list[str]:
    if attributes["kind"] == "hypervisor":
        return [DRIVER, f"{attributes['type']}.{DRIVER}"]
    return [f"{attributes['kind']}.{DRIVER}"]
