"""A PCI bus in a simulated host, whose drivers bind and unbind as in drivers/base/bus.c.

`python -m tests.support.pci` is the driver's command, with its writes to sysfs sent here. With
KILL_AFTER_WRITES=N it dies after that many. The emulated node has the real thing.
"""

import errno
import os
import signal
import sys
from pathlib import Path

from dra_driver.testing.host import SimulatedHost, add_pci_function
from tests.support.fixtures import REPOSITORY

BUS = "/sys/bus/pci"
PROGRAM = ["env", f"PYTHONPATH={REPOSITORY}", sys.executable, "-m", __name__]
NIC, DISK, GPU, BRIDGE = "0x020000", "0x010802", "0x030000", "0x060400"


class Bus:
    def __init__(self, host):
        self.host = host

    def create(self):
        self.host.path(f"{BUS}/drivers/vfio-pci").mkdir(parents=True)
        self.host.add_node("/dev/vfio/vfio")
        self.host.write("/proc/1/mountinfo", "21 1 0:20 / /proc rw - proc proc rw\n")
        self.host.write("/proc/swaps", "Filename\tType\tSize\tUsed\tPriority\n")
        self.host.path("/proc/1/ns").mkdir()
        self.host.path("/proc/1/ns/net").symlink_to("/proc/thread-self/ns/net")
        return self

    def add(self, address, group, driver="vfio-pci", ids="8086:10d3", kind=GPU, **files):
        directory = add_pci_function(self.host, address, "pci0000:00", numa_node=1)
        vendor, device = ids.split(":")
        usual = {"vendor": f"0x{vendor}", "device": f"0x{device}", "class": kind, "reset": ""}
        modalias = f"pci:v0000{vendor.upper()}d0000{device.upper()}sv00000000sd00000000"
        usual["modalias"] = f"{modalias}bc{kind[2:4]}sc{kind[4:6]}i{kind[6:]}"
        for name, text in (usual | {"driver_override": "(null)"} | files).items():
            if text is not None:
                self.host.write(f"{directory}/{name}", f"{text}\n")
        if group is not None:
            self.host.link(f"/sys/kernel/iommu_groups/{group}/devices/{address}", directory)
            self.host.link(f"{directory}/iommu_group", f"/sys/kernel/iommu_groups/{group}")
        if driver:
            self.load(driver)
            self.bind(address, driver)

    def add_variants(self, aliases, modules="/lib/modules"):
        """Takes a module for each pattern. The lines follow scripts/mod/file2alias.c."""
        lines = [f"alias vfio_pci:{pattern} {module}\n" for pattern, module in aliases.items()]
        others = (
            "alias pci:v*d*sv*sd*bc03sc*i* nouveau\nalias vfio_pci:v*d*sv*sd*bc*sc*i* vfio_pci\n"
        )
        self.host.write(f"{modules}/{os.uname().release}/modules.alias", others + "".join(lines))

    def load(self, driver):
        self.host.path(f"{BUS}/drivers/{driver}").mkdir(exist_ok=True)

    def unplug(self, address):
        directory = self._function(address).resolve().relative_to(self.host.root)
        self.host.remove(f"{BUS}/devices/{address}")
        self.host.remove(f"/{directory}")

    def add_child(self, address, sysfs_class, path, **files):
        """An interface or a disk of the function's, or a virtual one if there is no address."""
        parent = self._function(address).resolve() if address else self.host.path("/sys/devices")
        directory = f"/{parent.relative_to(self.host.root)}/{path}"
        for name, text in files.items():
            self.host.write(f"{directory}/{name}", f"{text}\n")
        self.host.link(f"/sys/class/{sysfs_class}/{Path(path).name}", directory)
        return directory

    def state(self, address):
        """Return the function's driver and its driver_override."""
        link, override = (self._function(address) / name for name in ("driver", "driver_override"))
        return link.resolve().name if link.exists() else None, override.read_text().strip()

    def reboot(self, address, driver):
        self.write(self._function(address) / "driver_override", "")
        self._unbind(address)
        self.bind(address, driver)

    def bind(self, address, driver):
        function = self._function(address)
        (function / "driver").symlink_to(self.host.path(f"{BUS}/drivers/{driver}"))
        if "vfio" in driver and (function / "iommu_group").exists():
            self.host.add_node(f"/dev/vfio/{(function / 'iommu_group').resolve().name}")

    def write(self, path, text):
        if path.name == "driver_override":
            path.write_text(f"{text or '(null)'}\n")
        elif path.name == "unbind":
            self._unbind(text)
        elif path.name == "drivers_probe":
            driver, override = self.state(text)
            if not driver and override != "(null)" and not self._refuses(override, text):
                self.bind(text, override)
        else:
            driver, (current, override) = path.parent.name, self.state(text)
            # A VFIO driver's ids match only a function whose override names that driver.
            matching = (driver,) if "vfio" in driver else ("(null)", driver)
            if current or override not in matching or self._refuses(driver, text):
                raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
            self.bind(text, driver)

    def _unbind(self, address):
        function = self._function(address)
        if "vfio" in self.state(address)[0]:
            self.host.remove(f"/dev/vfio/{(function / 'iommu_group').resolve().name}")
        (function / "driver").unlink()

    def _refuses(self, driver, address):
        return self.host.exists(f"{BUS}/drivers/{driver}/refuses-{address}")

    def _function(self, address):
        return self.host.path(f"{BUS}/devices/{address}")


def main():
    from dra_driver.cli import main as command
    from dra_driver.kinds.vfio import functions

    root = next(word for word in sys.argv if word.startswith("--host-root=")).partition("=")[2]
    bus, writes_left = Bus(SimulatedHost(Path(root))), int(os.environ.get("KILL_AFTER_WRITES", -1))

    def write(path, text):
        nonlocal writes_left
        bus.write(path, text)
        if (writes_left := writes_left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    functions.write_attribute = write
    command()


if __name__ == "__main__":
    main()
