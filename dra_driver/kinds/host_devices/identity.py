"""What sysfs says about the hardware behind a device node.

The kernel numbers nodes in the order in which it meets them, so `ttyUSB0` may be another adapter
after a reboot. A serial number stays with the hardware, and a place on the bus with the socket.
"""

import os
import posixpath
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from dra_driver.kinds.pci import is_pci_address
from dra_driver.model.host import Host

_MOST_LINKS = 8


@dataclass(frozen=True)
class DeviceFile:
    path: str  # as it was matched
    real: str  # with links followed, since a runtime takes only the node itself
    sysfs: Path | None  # None: no hardware is behind it

    @property
    def lineage(self) -> list[Path]:
        """Its sysfs directory and those above it, nearest first."""
        above = (self.sysfs, *self.sysfs.parents) if self.sysfs else ()
        return [one for one in above if "/sys/devices/" in str(one)]

    def belongs_with(self, leader: "DeviceFile") -> bool:
        """Part of the same hardware, or where sysfs can't say, of the same number."""
        if self.sysfs and leader.sysfs:
            whole = not (leader.sysfs / "device").exists()
            owner = leader.sysfs if whole else (leader.sysfs / "device").resolve()
            return self.sysfs.is_relative_to(owner)
        return _first_number(self.real) == _first_number(leader.real)


def device_file(host: Host, path: str) -> DeviceFile | None:
    """None unless the path leads to a character or block device."""
    real = _followed(host, path)
    try:
        found = host.path(real).stat()
    except OSError:
        return None
    if not (stat.S_ISCHR(found.st_mode) or stat.S_ISBLK(found.st_mode)):
        return None
    kind = "char" if stat.S_ISCHR(found.st_mode) else "block"
    link = host.path(f"/sys/dev/{kind}/{os.major(found.st_rdev)}:{os.minor(found.st_rdev)}")
    sysfs = Path(os.path.realpath(link))
    # With native multipath, the kernel files NVMe namespaces among the virtual devices.
    virtual = re.search("/devices/virtual/(?!nvme-subsystem/)", str(sysfs))
    return DeviceFile(path, real, sysfs if sysfs.exists() and not virtual else None)


def _followed(host: Host, path: str) -> str:
    """Within the host's root, which an absolute link would otherwise leave."""
    for _ in range(_MOST_LINKS):
        if not host.path(path).is_symlink():
            break
        target = posixpath.join(posixpath.dirname(path), os.readlink(host.path(path)))
        if not os.path.lexists(host.path(target := posixpath.normpath(target))):
            break
        path = target
    return path


def attribute(directory: Path, name: str) -> str:
    return Host(directory).read(name) or ""


def place(node: DeviceFile) -> str:
    """The way to the node from its PCI function or platform device."""
    steps: list[str] = []
    for directory in node.lineage:
        if is_pci_address(directory.name) or directory.parent.name == "platform":
            return "/".join([directory.name, *reversed(steps)])
        steps.append(_step(directory))
    return "/".join(reversed(steps)) or node.path


def label(node: DeviceFile) -> str | None:
    """The hardware's own serial number, with the way from there to the node."""
    steps: list[str] = []
    for directory in node.lineage:
        usb = [attribute(directory, name) for name in ("idVendor", "idProduct")]
        if serial := attribute(directory, "wwid") or attribute(directory, "serial"):
            return "/".join([serial, *filter(None, usb), *reversed(steps)])
        if any(usb) or is_pci_address(directory.name):
            break  # a serial number above here is a hub's or a controller's
        steps.append(_step(directory))
    return None


def _step(directory: Path) -> str:
    """A directory's name, less the numbers that depend on the order of discovery."""
    if on_bus := re.fullmatch(r"[0-9]+-(?:[0-9.]+:)?([0-9a-f.]+)", directory.name):
        return on_bus[1]  # a USB port or interface, or an I2C address
    if directory.parent.name == "block":
        return "disk"  # the letters of sda and vda go by the order of discovery too
    if partition := attribute(directory, "partition"):
        return f"part{partition}"
    stem = _stem(directory.name)
    try:
        alike = [name for name in os.listdir(directory.parent) if _stem(name) == stem]
        return f"{stem}{sorted(alike, key=lambda name: (len(name), name)).index(directory.name)}"
    except (OSError, ValueError):  # it is being unplugged
        return directory.name


def _stem(name: str) -> str:
    return re.sub("[0-9]+", "", name)


def _first_number(path: str) -> list[str]:
    return re.findall("[0-9]+", posixpath.basename(path))[:1]
