"""PCI functions as sysfs shows them, and moving one to a VFIO driver and back.

A reading that fails raises OSError.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel

from dra_driver.kinds.vfio.drivers import (
    BUS,
    GENERIC_DRIVER,
    driver_of_module,
    has_driver,
    is_vfio_driver,
    variant_aliases,
)
from dra_driver.sdk import Change, ClaimError, Host
from dra_driver.sdk.runtime import files

_BRIDGE_CLASS = "0604"
_NETWORK_CLASS = "02"
# All mass storage; flash and CXL memory; SD hosts; SSA and Fibre Channel; I2O, as in RAID cards.
_STORAGE_CLASSES = ("01", "0501", "0502", "0805", "0c02", "0c04", "0e")


@dataclass(frozen=True)
class Function:
    """Each property reads sysfs anew."""

    host: Host
    address: str

    @property
    def path(self) -> Path:
        return self.host.path(f"{BUS}/devices/{self.address}")

    @property
    def ids(self) -> tuple[str, str]:
        """The vendor's and the device's, as four hex digits each."""
        return self._hex("vendor"), self._hex("device")

    @property
    def driver(self) -> str | None:
        return self._link("driver")

    @property
    def is_on_vfio(self) -> bool:
        """Since Linux 6.1 sysfs shows that, whatever the driver is called."""
        return is_vfio_driver(self.driver) or bool(files.names_in(self.path / "vfio-dev"))

    @property
    def is_on_host_driver(self) -> bool:
        return self.driver is not None and not self.is_on_vfio

    @property
    def best_vfio_driver(self) -> str:
        """The one that the kernel lists for it, which may not be loaded."""
        aliases = variant_aliases(self.host)
        own = self._read("modalias") if aliases else ""
        module = next((module for pattern, module in aliases if fnmatchcase(own, pattern)), None)
        return driver_of_module(self.host, module) if module else GENERIC_DRIVER

    @property
    def driver_override(self) -> str:
        return self._read("driver_override").replace("(null)", "")

    @property
    def group(self) -> str | None:
        return self._link("iommu_group")

    @property
    def is_in_fake_group(self) -> bool:
        """In the kernel's no-IOMMU mode, a function gets a group that isolates nothing."""
        return self._read("iommu_group/name", if_absent="") == "vfio-noiommu"

    @property
    def is_bridge(self) -> bool:
        return self._hex("class").startswith(_BRIDGE_CLASS)

    @property
    def is_network_controller(self) -> bool:
        return self._hex("class").startswith(_NETWORK_CLASS)

    @property
    def is_storage_controller(self) -> bool:
        return self._hex("class").startswith(_STORAGE_CLASSES)

    @property
    def is_boot_display(self) -> bool:
        return self._read("boot_vga", if_absent="0") != "0"

    @property
    def has_virtual_functions(self) -> bool:
        return self._read("sriov_numvfs", if_absent="0") != "0"

    @property
    def can_reset(self) -> bool:
        return (self.path / "reset").exists()

    @property
    def iommufd_node(self) -> str | None:
        """Since Linux 6.1 sysfs has the name, even in kernels that make no such node."""
        paths = (f"/dev/vfio/devices/{name}" for name in files.names_in(self.path / "vfio-dev"))
        return next(filter(self.host.exists, paths), None)

    def group_members(self) -> list["Function"]:
        """Return the functions of its IOMMU group that have to leave their host drivers."""
        members = (
            Function(self.host, name) for name in files.names_in(self.path / "iommu_group/devices")
        )
        return [member for member in members if not member.is_bridge]

    def _read(self, name: str, *, if_absent: str | None = None) -> str:
        try:
            return (self.path / name).read_text(errors="replace").strip()
        except FileNotFoundError:
            if if_absent is None:
                raise
            return if_absent

    def _hex(self, name: str) -> str:
        return self._read(name).removeprefix("0x")

    def _link(self, name: str) -> str | None:
        try:
            return os.path.basename(os.readlink(self.path / name))
        except FileNotFoundError:
            return None


def all_functions(host: Host) -> list[Function]:
    return [Function(host, address) for address in files.names_in(host.path(f"{BUS}/devices"))]


def has_iommu(host: Host) -> bool:
    return bool(files.names_in(host.path("/sys/kernel/iommu_groups")))


class Original(BaseModel):
    """How a function was before its claim. This is kept in the claim's record."""

    ids: tuple[str, str]  # after a reboot, other hardware may have its address
    driver: str | None
    driver_override: str


def record_of(functions: Iterable[Function]) -> Change:
    return {
        function.address: Original(
            ids=function.ids, driver=function.driver, driver_override=function.driver_override
        ).model_dump_json()
        for function in functions
    }


def move_to_vfio(function: Function) -> None:
    """A function stays on any VFIO driver that it has: the admin chose it, or a guest uses it."""
    if not function.is_on_vfio:
        _move(function, function.best_vfio_driver)


def restore(function: Function, original: Original) -> None:
    """The unbind waits for as long as a process has the device open."""
    if not function.path.exists() or function.ids != original.ids:
        return
    if function.driver != original.driver and is_vfio_driver(function.driver):
        _write(function.path / "driver/unbind", function.address)
    is_loaded = original.driver and has_driver(function.host, original.driver)
    driver = original.driver if is_loaded and not function.driver else None
    if driver and is_vfio_driver(driver):  # it takes only a function whose override names it
        _move(function, driver)
    override = function.driver_override
    if override != original.driver_override and is_vfio_driver(override):
        _write(function.path / "driver_override", original.driver_override)
    # Not drivers_probe, which would pick vfio-pci again if that module was given the device's ids.
    if driver and not function.driver:
        _write(function.host.path(f"{BUS}/drivers/{driver}/bind"), function.address)


def _move(function: Function, driver: str) -> None:
    """The override comes first, so that nothing can give the function back to its host driver."""
    _write(function.path / "driver_override", driver)
    if function.driver:
        _write(function.path / "driver/unbind", function.address)
    _write(function.host.path(f"{BUS}/drivers_probe"), function.address)
    if function.driver != driver:
        raise ClaimError(f"{driver} did not take {function.address}: see the node's dmesg")


def write_attribute(path: Path, text: str) -> None:
    path.write_text(f"{text}\n")


def _write(path: Path, text: str) -> None:
    try:
        write_attribute(path, text)
    except OSError as error:
        raise ClaimError(
            f"can't write {text or 'a blank'} to {path}: {error.strerror}: see the node's dmesg"
        ) from None
