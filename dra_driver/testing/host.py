"""A host tree for `--host-root`, made without root."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from dra_driver.infra.files import remove
from dra_driver.model.host import Host


@dataclass(frozen=True)
class SimulatedHost(Host):
    def create(self) -> None:
        for directory in ("/dev", "/sys/class/misc", "/run"):
            self.path(directory).mkdir(parents=True, exist_ok=True)
        self.write("/proc/cpuinfo", "processor\t: 0\nvendor_id\t: GenuineIntel\nflags\t: fpu vmx\n")

    def write(self, host_path: str, text: str) -> None:
        """All at once, as sysfs and procfs seem to change."""
        path = self.path(host_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.root / ".draft"
        draft.write_text(text)
        draft.rename(path)

    def add_node(self, host_path: str, like: str = "/dev/null") -> Path:
        """Only root can make a device node, so this is a link to a harmless one."""
        return _symlink(self.path(host_path), like)

    def remove(self, host_path: str) -> None:
        remove(self.path(host_path))

    def add_hypervisor(self, name: str = "kvm") -> None:
        self.write(f"/sys/class/misc/{name}/dev", "1:3\n")
        self.write("/sys/module/kvm_intel/parameters/nested", "Y\n")
        self.add_node(f"/dev/{name}")

    def link(self, host_path: str, target: str) -> None:
        """A relative link, as sysfs and udev make them."""
        path = self.path(host_path)
        _symlink(path, os.path.relpath(self.path(target), path.parent))


def _symlink(path: Path, target: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)
    return path


_CPUS = "/sys/devices/system/cpu"
# What ttyUSB0 to ttyUSB3 link to, so that each has device numbers of its own.
_STAND_INS = ("/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


def add_vm_devices(host: SimulatedHost) -> None:
    for path in ("/dev/net/tun", "/dev/vhost-net", "/dev/vhost-vsock"):
        host.add_node(path)


def add_pci_function(host: SimulatedHost, address: str, root: str, numa_node: int = -1) -> str:
    directory = f"/sys/devices/{root}/{root.removeprefix('pci')}:01.0/{address}"
    host.write(f"{directory}/numa_node", f"{numa_node}\n")
    host.link(f"/sys/bus/pci/devices/{address}", directory)
    return directory


def add_interface(host: SimulatedHost, name: str, function: str) -> None:
    host.link(f"{function}/net/{name}/device", function)
    host.link(f"/sys/class/net/{name}", f"{function}/net/{name}")


def set_nitro_pool(
    host: SimulatedHost, pool: Collection[int], *, cores: int = 8, numa_nodes: int = 2
) -> None:
    """An x86 instance: core n has CPUs n and n + `cores`, and those in the pool are offline."""
    host.add_node("/dev/nitro_enclaves")
    for cpu in range(2 * cores):
        core, directory = cpu % cores, f"{_CPUS}/cpu{cpu}"
        node = f"node{core * numa_nodes // cores}"
        host.path(f"/sys/devices/system/node/{node}").mkdir(parents=True, exist_ok=True)
        host.link(f"{directory}/{node}", f"/sys/devices/system/node/{node}")
        if cpu in pool:
            host.remove(f"{directory}/topology")
        else:
            host.write(f"{directory}/topology/thread_siblings_list", f"{core},{core + cores}\n")
    listed = ",".join(map(str, sorted(pool))) + "\n"
    host.write(f"{_CPUS}/present", f"0-{2 * cores - 1}\n")
    host.write(f"{_CPUS}/offline", listed)
    host.write("/sys/module/nitro_enclaves/parameters/ne_cpus", listed)


@dataclass(frozen=True)
class SerialAdapter:
    """A USB serial adapter, which the kernel has made /dev/ttyUSB`number`, from 0 to 3."""

    host: SimulatedHost
    number: int
    port: int
    serial: str | None = None
    bus: int = 1

    def plug(self) -> "SerialAdapter":
        host, name, usb = self.host, f"ttyUSB{self.number}", self._directory()
        facts = {"idVendor": "0403", "idProduct": "6001", "serial": self.serial}
        for key, value in (facts | {"busnum": self.bus, "devnum": self.number + 2}).items():
            if value:
                host.write(f"{usb}/{key}", f"{value}\n")
        port = f"{usb}/{self.bus}-{self.port}:1.0/{name}"
        host.link(f"{port}/tty/{name}/device", port)
        by_numbers, on_bus, usb_node, tty_node = self._entries()
        host.link(by_numbers, f"{port}/tty/{name}")
        host.link(on_bus, usb)
        host.add_node(usb_node)
        host.add_node(tty_node, _STAND_INS[self.number])
        return self

    def unplug(self) -> None:
        for path in reversed((self._directory(), *self._entries())):
            self.host.remove(path)
        hub = self.host.path(self._directory()).parent
        if not any(hub.iterdir()):
            hub.rmdir()

    def _directory(self) -> str:
        controller = add_pci_function(self.host, "0000:00:14.0", "pci0000:00")
        return f"{controller}/usb{self.bus}/{self.bus}-{self.port}"

    def _entries(self) -> tuple[str, str, str, str]:
        numbers = os.stat(_STAND_INS[self.number]).st_rdev
        return (
            f"/sys/dev/char/{os.major(numbers)}:{os.minor(numbers)}",
            f"/sys/bus/usb/devices/{self.bus}-{self.port}",
            f"/dev/bus/usb/{self.bus:03}/{self.number + 2:03}",
            f"/dev/ttyUSB{self.number}",
        )
