"""Which of the shipped DeviceClasses select a device of ours."""

from collections.abc import Mapping

from dra_driver.model.names import DRIVER


def classes_of(attributes: Mapping[str, object]) -> list[str]:
    match attributes:
        case {"kind": "hypervisor", "type": hypervisor}:
            return [DRIVER, f"{hypervisor}.{DRIVER}"]
        case {"kind": kind}:
            return [f"{kind}.{DRIVER}"]
    return []
