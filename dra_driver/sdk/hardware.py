"""Readings of sysfs, and the identities that go in `Device.hardware` and `Device.shares`.

A device can be served without any of the readings. One that fails gives None, so that its attribute
is left out. It is logged once, although every scan tries it again.

An identity is like a path, and covers every identity below it: a PCI function covers its disk, and
the disk its partitions. Hardware may have several, and a match of any one is enough.

A release may change what `dra_driver.sdk` does not export, and its changelog then says how.
"""

import logging
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dra_driver.model.host import Host

log = logging.getLogger(__name__)


# Kubernetes' own names, so that one claim can align the devices of several drivers.
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
PCI_BUS_ID = "resource.kubernetes.io/pciBusID"

_MEMORY_DEVICES = 1  # the major number of null, zero and the like, which have nothing behind them
_USB_DEVICE = re.compile(r"usb[0-9]+|[0-9]+-[0-9.]+")
_SCSI_COMMAND_NODES = ("scsi_generic", "bsg")


@lru_cache(maxsize=4096)
def log_failed_reading(what: str, reason: str | None) -> None:
    log.warning("can't read %s (%s): continuing without it", what, reason)


def read_optional(path: Path, *, if_absent: str | None = None) -> str | None:
    """A sysfs or procfs file's text, stripped. Many hosts lack such files, so that isn't logged."""
    try:
        return path.read_text(errors="replace").strip()
    except FileNotFoundError:
        return if_absent
    except OSError as error:
        log_failed_reading(str(path), error.strerror)
        return None


def is_missing(path: Path) -> bool:
    """Whether the kernel says that there is no such path. Any other error proves nothing."""
    try:
        path.stat()
    except FileNotFoundError:
        return True
    except OSError as error:
        log_failed_reading(str(path), error.strerror)
    return False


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


def pci_identity(address: str) -> str:
    return f"pci/{address}"


def node_identities(host: Host, path: str, *, sysfs: Path | None = None) -> list[str]:
    """Return the identities of a device node, given by its own path and not by a link to it.

    `sysfs` is its directory in /sys/devices, if the caller has found that already.
    """
    identities = [path]
    with suppress(OSError, ValueError):  # it is gone, or its directory leads out of the host
        parent = Path(os.path.realpath(host.path(path).parent))
        inside = parent.relative_to(os.path.realpath(host.root))
        identities.append(posixpath.normpath(f"/{inside}/{posixpath.basename(path)}"))
    with suppress(OSError):
        link, found = _by_numbers(host, path)
        if not (stat.S_ISCHR(found.st_mode) and os.major(found.st_rdev) == _MEMORY_DEVICES):
            identities.append(f"{link.parent.name}/{link.name}")
        sysfs = sysfs or Path(os.path.realpath(link, strict=True))
    with suppress(OSError):
        identities += sysfs_identities(sysfs) if sysfs else []
    return [one for one in dict.fromkeys(identities) if not one.startswith("sys/virtual/mem/")]


def disks_under(host: Host, path: str) -> Iterator[str]:
    """Yield the identities of the disks that a logical volume or an array is made of."""
    with suppress(OSError):
        pending = [Path(os.path.realpath(_by_numbers(host, path)[0]))]
        for disk in pending:
            whole = disk.parent if (disk / "partition").exists() else disk
            parts = {Path(os.path.realpath(part)) for part in whole.glob("slaves/*")}
            for part in sorted(parts.difference(pending)):
                pending.append(part)
                yield from sysfs_identities(part)


def sysfs_identities(directory: Path) -> list[str]:
    """Return the identities of a directory in /sys/devices.

    With native multipath an NVMe disk lies in a virtual subsystem, which links to its controllers.
    """
    places = [directory]
    for subsystem in directory.parents:
        if subsystem.parent.name == "nvme-subsystem":
            links = sorted(link for link in subsystem.glob("nvme*") if link.is_symlink())
            places += [link.resolve() / directory.relative_to(subsystem) for link in links]
    return [_from_nearest_pci_function(place) for place in places]


def _from_nearest_pci_function(directory: Path) -> str:
    steps = str(directory).rpartition("/sys/devices/")[2].split("/")
    if directory.parent.name in _SCSI_COMMAND_NODES:
        del steps[-2:]  # it commands the whole drive
    steps[-1] = re.sub(r"^ng(?=[0-9]+n[0-9]+$)", "nvme", steps[-1])  # an NVMe disk's other node
    usb = [index for index, step in enumerate(steps) if _USB_DEVICE.fullmatch(step)]
    if usb and steps[usb[0]].startswith("usb"):
        del steps[usb[0] : usb[-1]]  # a hub is not the devices that are plugged into it
    pci = [index for index, step in enumerate(steps) if is_pci_address(step)]
    return pci_identity("/".join(steps[pci[-1] :])) if pci else "/".join(["sys", *steps])


def _by_numbers(host: Host, path: str) -> tuple[Path, os.stat_result]:
    found = host.path(path).stat()
    kind = "char" if stat.S_ISCHR(found.st_mode) else "block"
    return host.path(f"/sys/dev/{kind}/{os.major(found.st_rdev)}:{os.minor(found.st_rdev)}"), found
