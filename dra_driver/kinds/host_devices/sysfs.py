"""What sysfs says of the hardware behind a device node. A reading may fail, but never raises.

The kernel numbers nodes in the order in which it meets them, so `ttyUSB0` may be another adapter
after a reboot. A serial number stays with the hardware, and a place on the bus with the socket.

A lineage is a node's directory in sysfs and those above it, nearest first.
"""

import logging
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from dra_driver.sdk import Host
from dra_driver.sdk.hardware import is_pci_address

log = logging.getLogger(__name__)

USB_ATTRIBUTES = {"usbVendor": "idVendor", "usbProduct": "idProduct", "usbSerial": "serial"}


class Sysfs:
    """Logs a failed reading once, and again only if it has worked in between."""

    def __init__(self, host: Host) -> None:
        self.failures = 0  # how many readings have failed so far
        self._host = host
        self._failing: set[Path] = set()

    def read(self, directory: Path, name: str) -> str | None:
        """Return an attribute: "" if the hardware has none, and None if it can't be read."""
        path = directory / name
        try:
            text = path.read_text(errors="replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            text = ""
        except OSError as error:
            self._report(path, error)
            return None
        self._failing.discard(path)
        return text

    def directory_of(self, node: os.stat_result) -> Path | None:
        """Return the directory of the hardware behind a device node, if sysfs shows any."""
        kind = "char" if stat.S_ISCHR(node.st_mode) else "block"
        link = self._host.path(f"/sys/dev/{kind}/{os.major(node.st_rdev)}:{os.minor(node.st_rdev)}")
        try:
            directory = os.path.realpath(link, strict=True)
        except FileNotFoundError:
            return None
        except OSError as error:
            self._report(link, error)
            return None
        self._failing.discard(link)
        # With native multipath, the kernel files NVMe namespaces among the virtual devices.
        virtual = re.search("/devices/virtual/(?!nvme-subsystem/)", directory)
        return None if virtual else Path(directory)

    def place(self, lineage: Sequence[Path]) -> str:
        """The way to the node from its PCI function or platform device."""
        steps: list[str] = []
        for directory in lineage:
            if is_pci_address(directory.name) or directory.parent.name == "platform":
                return "/".join([directory.name, *reversed(steps)])
            steps.append(self._step(directory))
        return "/".join(reversed(steps))

    def label(self, lineage: Sequence[Path]) -> str | None:
        """The hardware's own serial number, with the way from there to the node."""
        steps: list[str] = []
        for directory in lineage:
            usb = [self.read(directory, name) for name in ("idVendor", "idProduct")]
            if serial := self.read(directory, "wwid") or self.read(directory, "serial"):
                return "/".join([serial, *filter(None, usb), *reversed(steps)])
            if any(usb) or is_pci_address(directory.name):
                break  # a serial number above here is a hub's or a controller's
            steps.append(self._step(directory))
        return None

    def usb_ids(self, lineage: Sequence[Path]) -> dict[str, str | None]:
        """Those of the USB device that the node is part of, by attribute. None is unreadable."""
        for directory in lineage:
            if self.read(directory, "idVendor") != "":
                return {key: self.read(directory, name) for key, name in USB_ATTRIBUTES.items()}
        return {}

    def _step(self, directory: Path) -> str:
        """A directory's name, less the numbers that depend on the order of discovery."""
        if on_bus := re.fullmatch(r"[0-9]+-(?:[0-9.]+:)?([0-9a-f.]+)", directory.name):
            return on_bus[1]  # a USB port or interface, or an I2C address
        if directory.parent.name == "block":
            return "disk"  # the letters of sda and vda go by the order of discovery too
        if partition := self.read(directory, "partition"):
            return f"part{partition}"
        stem = _stem(directory.name)
        try:
            alike = [name for name in os.listdir(directory.parent) if _stem(name) == stem]
            return (
                f"{stem}{sorted(alike, key=lambda name: (len(name), name)).index(directory.name)}"
            )
        except (OSError, ValueError):  # it is being unplugged
            return directory.name

    def _report(self, path: Path, error: OSError) -> None:
        self.failures += 1
        if path not in self._failing:
            self._failing.add(path)
            log.warning("can't read %s: %s", path, error.strerror)


def _stem(name: str) -> str:
    return re.sub("[0-9]+", "", name)
