"""What sysfs says about the hardware behind a device node.

The kernel numbers nodes in the order in which it meets them, so `ttyUSB0` may be another adapter
after a reboot. A serial number stays with the hardware, and a place on the bus with the socket.
"""

import os
import re
from pathlib import Path

from dra_driver.kinds.host_devices.files import HostFile
from dra_driver.kinds.host_devices.sysfs import Sysfs
from dra_driver.sdk.hardware import is_pci_address


def place(sysfs: Sysfs, node: HostFile) -> str:
    """The way to the node from its PCI function or platform device."""
    steps: list[str] = []
    for directory in node.lineage:
        if is_pci_address(directory.name) or directory.parent.name == "platform":
            return "/".join([directory.name, *reversed(steps)])
        steps.append(_step(sysfs, directory))
    return "/".join(reversed(steps)) or node.path


def label(sysfs: Sysfs, node: HostFile) -> str | None:
    """The hardware's own serial number, with the way from there to the node."""
    steps: list[str] = []
    for directory in node.lineage:
        usb = [sysfs.read(directory, name) for name in ("idVendor", "idProduct")]
        if serial := sysfs.read(directory, "wwid") or sysfs.read(directory, "serial"):
            return "/".join([serial, *filter(None, usb), *reversed(steps)])
        if any(usb) or is_pci_address(directory.name):
            break  # a serial number above here is a hub's or a controller's
        steps.append(_step(sysfs, directory))
    return None


def _step(sysfs: Sysfs, directory: Path) -> str:
    """A directory's name, less the numbers that depend on the order of discovery."""
    if on_bus := re.fullmatch(r"[0-9]+-(?:[0-9.]+:)?([0-9a-f.]+)", directory.name):
        return on_bus[1]  # a USB port or interface, or an I2C address
    if directory.parent.name == "block":
        return "disk"  # the letters of sda and vda go by the order of discovery too
    if partition := sysfs.read(directory, "partition"):
        return f"part{partition}"
    stem = _stem(directory.name)
    try:
        alike = [name for name in os.listdir(directory.parent) if _stem(name) == stem]
        return f"{stem}{sorted(alike, key=lambda name: (len(name), name)).index(directory.name)}"
    except (OSError, ValueError):  # it is being unplugged
        return directory.name


def _stem(name: str) -> str:
    return re.sub("[0-9]+", "", name)
