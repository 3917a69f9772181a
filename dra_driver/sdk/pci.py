"""Where a device sits on the PCI bus. A device can be served without any of these readings."""

import os
import re
from pathlib import Path

from dra_driver.model.host import Host
from dra_driver.sdk.optional_readings import log_failed_reading, read_optional

# Kubernetes' own names, so that one claim can align the devices of several drivers.
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
PCI_BUS_ID = "resource.kubernetes.io/pciBusID"


def is_pci_address(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", text) is not None


def pci_address_of(sysfs: Path) -> str | None:
    """Of the PCI function that a sysfs entry is, or hangs from."""
    return next(filter(is_pci_address, reversed(_resolved_parts(sysfs))), None)


def pci_attributes(host: Host, address: str) -> dict[str, str]:
    root = pcie_root_of(host.path(f"/sys/bus/pci/devices/{address}"))
    return {PCI_BUS_ID: address} | ({PCIE_ROOT: root} if root else {})


def pcie_root_of(sysfs: Path) -> str | None:
    """None where sysfs doesn't show it: a guess could misalign a claim."""
    parts = _resolved_parts(sysfs)
    return next((p for p in parts if re.fullmatch(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}", p)), None)


def pci_numa_node(host: Host, address: str) -> int | None:
    return numa_node_of(host.path(f"/sys/bus/pci/devices/{address}"))


def numa_node_of(sysfs: Path) -> int | None:
    return numa_number(read_optional(sysfs / "numa_node") or "")


def numa_number(text: str) -> int | None:
    """None for the kernel's -1, and for anything else that is no node's number."""
    return int(text) if re.fullmatch(r"[0-9]{1,4}", text.strip()) else None


def _resolved_parts(sysfs: Path) -> tuple[str, ...]:
    try:
        return Path(os.path.realpath(sysfs, strict=True)).parts
    except FileNotFoundError:
        return ()
    except OSError as error:
        log_failed_reading(str(sysfs), error.strerror)
        return ()
