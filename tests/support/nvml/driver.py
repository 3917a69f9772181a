"""An NVIDIA driver and container toolkit as they lie on a host."""

import json
import subprocess
from pathlib import Path

import yaml

from dra_driver.testing.host import SimulatedHost
from tests.support.nvml.library import FakeNvml

CTK = "/usr/bin/nvidia-ctk"
HOOKS = [
    "create-symlinks",
    "enable-cuda-compat",
    "update-ldcache",
    "disable-device-node-modification",
    "update-application-profile",
]
CONTROL_NODES = {"/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"}


def mig_minor(gpu, gi, ci=None):
    """As the driver numbers them."""
    return 3 + 135 * gpu + 9 * gi + (0 if ci is None else 1 + ci)


class FakeDriver(FakeNvml):
    def __init__(self, host: SimulatedHost, gpus, root="/", dev_root=None, **keys):
        self.host, self.root = host, root.rstrip("/")
        self.dev_root = (dev_root or root).rstrip("/")
        super().__init__(host.path(root), gpus, **keys)
        (self.directory / f"libcuda.so.{self.version}").write_text("CUDA\n")
        self._install("nvidia_ctk.py", CTK)
        self._install("mps_control.py", f"{self.root}/usr/bin/nvidia-cuda-mps-control")
        host.write("/proc/devices", "Character devices:\n195 nvidia\n238 nvidia-caps\n")
        host.write("/proc/sys/kernel/random/boot_id", "first\n")
        for path in CONTROL_NODES:
            host.add_node(self.dev_root + path)

    def describe(self):
        minors = ["config 1", "monitor 2"]
        for gpu in self.gpus:
            if not self.host.exists(f"{self.dev_root}/dev/nvidia{gpu.number}"):
                self._plug_in(gpu)
            for mig in gpu.migs or []:
                instance = f"gpu{gpu.number}/gi{mig.gi}"
                minors.append(f"{instance}/access {mig_minor(gpu.number, mig.gi)}")
                minors.append(
                    f"{instance}/ci{mig.ci}/access {mig_minor(gpu.number, mig.gi, mig.ci)}"
                )
        self.host.write("/proc/driver/nvidia-caps/mig-minors", "\n".join(minors))
        super().describe()

    def upgrade(self, version):
        (self.directory / f"libcuda.so.{self.version}").rename(
            self.directory / f"libcuda.so.{version}"
        )
        super().upgrade(version)

    def reset(self, index):
        gpu = self.gpus[index]
        gpu.energy, gpu.error, gpu.recovery_action = gpu.energy // 2, None, 0
        self.describe()

    def write_spec(self, path="/etc/cdi/nvidia.yaml"):
        """What an admin gets by running nvidia-ctk on the host."""
        root = self.host.path(self.root)
        command = [self.host.path(CTK), "cdi", "generate", "--format=json"]
        command += [
            f"--dev-root={self.host.path(self.dev_root)}",
            f"--library-search-path={self.directory}",
        ]
        command += [f"--driver-root={root}", f"--nvidia-cdi-hook-path={CTK}"]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        spec = json.loads(printed.replace(str(self.host.root), ""))
        self.host.write(path, json.dumps(spec) if path.endswith(".json") else yaml.dump(spec))

    def break_ctk(self):
        """Its hooks stay, but it can't generate where the agent runs."""
        self.host.write(CTK, "#!/bin/sh\necho 'GLIBC_2.99 not found' >&2; exit 1\n")
        self.host.path(CTK).chmod(0o755)

    def _install(self, source, path):
        self.host.write(path, Path(__file__).with_name(source).read_text())
        self.host.path(path).chmod(0o755)

    def _plug_in(self, gpu):
        address = gpu.bus[4:].lower()
        place = f"devices/pci0000:{gpu.numa:02x}/0000:{gpu.numa:02x}:01.0/{address}"
        self.host.write(f"/sys/{place}/numa_node", f"{gpu.numa}\n")
        link = self.host.path(f"/sys/bus/pci/devices/{address}")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"../../../{place}")
        self.host.add_node(f"{self.dev_root}/dev/nvidia{gpu.number}")
