"""A host tree for `--host-root`, made without root."""

import os
from dataclasses import dataclass
from pathlib import Path

from dra_driver.infra.storage.files import remove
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
