"""USB devices, by the ids that sysfs shows."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from dra_driver.kinds.host_devices.files import HostFile, expand
from dra_driver.kinds.host_devices.groups import NodePath, UsbMatch
from dra_driver.kinds.host_devices.sysfs import Sysfs
from dra_driver.model.host import Host

USB_NODES = "/dev/bus/usb/*/*"
_ATTRIBUTES = {"usbVendor": "idVendor", "usbProduct": "idProduct", "usbSerial": "serial"}


def find_usb(host: Host, sysfs: Sysfs, wanted: Sequence[UsbMatch]) -> Iterator[HostFile]:
    """A device needs its bus and device numbers, and only the ids that a match asks about."""
    for path in expand(host, "/sys/bus/usb/devices/*"):
        directory = Path(os.path.realpath(host.path(path)))
        vendor, product, serial = (sysfs.read(directory, name) for name in _ATTRIBUTES.values())
        if any(
            match.vendor == vendor
            and match.product in (None, product)
            and match.serial in (None, serial)
            for match in wanted
        ):
            bus, number = (sysfs.read(directory, name) or "" for name in ("busnum", "devnum"))
            node = f"/dev/bus/usb/{bus:0>3}/{number:0>3}"
            if host.character_device(node):
                yield HostFile(NodePath(path=node), node, node, directory)


def usb_ids(sysfs: Sysfs, file: HostFile) -> dict[str, str | None]:
    """Return those of the USB device that the file is part of, by attribute. None is unreadable."""
    for directory in file.lineage:
        if sysfs.read(directory, "idVendor") != "":
            return {key: sysfs.read(directory, name) for key, name in _ATTRIBUTES.items()}
    return {}
