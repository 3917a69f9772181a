"""Whatever procfs and sysfs hold, the result is sound or the error is our own."""

import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from hypothesis import example, given
from hypothesis import strategies as st

from dra_driver.kinds.hypervisor import attributes, judge, why_no_hypervisor
from dra_driver.kinds.nitro import POOL, as_ranges, parse_cpus, read_pool
from dra_driver.kinds.nvidia.compute_domain.fabric import read_fabric
from dra_driver.kinds.nvidia.gpu.edits import UnitNodes
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.model.errors import DriverError
from dra_driver.sdk.hardware import pci_numa_node
from dra_driver.testing.host import SimulatedHost
from tests.unit.bad_input.strategies import damaged_text

CPUS = "/sys/devices/system/cpu"
DEVICES = "Character devices:\n236 nvidia-caps\n235 nvidia-caps-imex-channels\n\nBlock devices:\n"
MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"
MINORS = "gpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\n"


def one_damaged(files):
    """Paths and their bytes, all sound but one."""
    sound = {path: text.encode() for path, text in files.items()}
    return st.sampled_from(list(files)).flatmap(
        lambda path: damaged_text(files[path]).map(lambda data: sound | {path: data})
    )


@contextmanager
def host_with(files):
    with tempfile.TemporaryDirectory() as root:
        host = SimulatedHost(Path(root))
        host.add_node("/dev/kvm")
        for path, data in files.items():
            host.path(path).parent.mkdir(parents=True, exist_ok=True)
            host.path(path).write_bytes(data)
        yield host


@given(damaged_text("1,4-7,16-31:2/8\n"))
@example(b"0-99999")
@example(b"0-7:0/0")
def test_a_cpu_list(data):
    with suppress(DriverError):
        cpus = parse_cpus(data.decode(errors="replace"), "it")
        assert all(0 <= cpu < 8192 for cpu in cpus)
        assert parse_cpus(as_ranges(cpus), "it") == cpus


TOPOLOGY = {
    POOL: "2-5\n",
    f"{CPUS}/cpu0/topology/thread_siblings_list": "0-1\n",
    f"{CPUS}/cpu2/topology/thread_siblings_list": "2-3\n",
    "/sys/devices/system/node/node0/cpulist": "0-5\n",
}


@given(one_damaged(TOPOLOGY))
def test_the_enclave_pool(files):
    with host_with(files) as host, suppress(DriverError):
        offered = [cpu for core in read_pool(host).cores for cpu in core]
        assert 0 not in offered
        assert len(offered) == len(set(offered)), "a CPU is in two cores"
        assert set(offered) <= parse_cpus(host.read(POOL), "it")


HYPERVISOR = {
    "/proc/cpuinfo": "processor\t: 0\nvendor_id\t: GenuineIntel\nflags\t: fpu vmx\n\n",
    "/proc/misc": "232 kvm\n",
    "/sys/class/misc/kvm/dev": "1:3\n",
    "/sys/module/kvm_intel/parameters/nested": "Y\n",
}


@given(one_damaged(HYPERVISOR))
def test_the_hypervisors_files(files):
    with host_with(files) as host:
        found = attributes(host, "kvm")
        assert len(found["cpuVendor"].encode()) <= 64  # or the API server refuses the whole slice
        assert why_no_hypervisor(host).startswith("no hypervisor")
        if host.read("/sys/class/misc/kvm/dev") not in ("1:3", ""):
            assert "not the driver's" in judge(host, "kvm").problem


def assert_a_runtime_could_make(nodes):
    for node in nodes:
        major, minor = node.numbers or (0, 0)
        assert 0 <= major < 2**32
        assert 0 <= minor < 2**32
        assert node.path.isascii()
        assert node.mode <= 0o777


@given(one_damaged({"/proc/devices": DEVICES, MIG_MINORS: MINORS}))
@example({MIG_MINORS: b"gpu0/gi1/access " + b"9" * 5000})
def test_the_nodes_of_a_mig_device(files):
    instance = SimpleNamespace(gpu_instance=1, compute_instance=0)
    unit = SimpleNamespace(gpu=SimpleNamespace(minor=0), mig=instance)
    with host_with(files) as host, suppress(DriverError):
        roots = Roots(host, "/", "/", host.root, host.path("/sys"))
        assert_a_runtime_could_make(UnitNodes(roots).of(unit))


MANAGEMENT = {
    "/proc/devices": DEVICES,
    "/proc/driver/nvidia/capabilities/fabric-imex-mgmt": "DeviceFileMinor: 4\nDeviceFileMode: 6\n",
}


@given(one_damaged(MANAGEMENT))
def test_the_nodes_of_a_fabric(files):
    with host_with(files) as host, suppress(DriverError):
        fabric = read_fabric(host, "/")
        assert_a_runtime_could_make(fabric.daemon_nodes())
        assert_a_runtime_could_make(fabric.channel_nodes(1))


@given(one_damaged({"/sys/bus/pci/devices/0000:00:01.0/numa_node": "1\n"}))
def test_a_numa_node(files):
    with host_with(files) as host:
        assert pci_numa_node(host, "0000:00:01.0") in (None, *range(10_000))
