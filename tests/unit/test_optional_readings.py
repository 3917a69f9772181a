"""Only a reading that a device can't be served without may remove it.

The errors are those that open(2), read(2), stat(2) and KVM's API document. They are injected, since
the tests may run as root, and no file here can give most of them.
"""

import errno
import fcntl
import os
from pathlib import Path

import pytest

from dra_driver.kinds import hypervisor
from dra_driver.kinds.nitro import POOL
from dra_driver.model.errors import DriverError
from dra_driver.sdk.hardware import log_failed_reading
from dra_driver.testing.host import (
    add_interface,
    add_pci_function,
    add_vm_devices,
    set_nitro_pool,
)
from dra_driver.testing.kind_demos import VendorPlugin
from tests.support.kinds import edits_for

FILE_ERRORS = [
    *("EACCES", "EPERM", "EIO", "EINVAL", "ENODEV", "ENXIO", "EBUSY"),
    *("ENOMEM", "EMFILE", "ENFILE", "ELOOP", "ENOTDIR", "EISDIR"),
]
CPUS, NODES = "/sys/devices/system/cpu", "/sys/devices/system/node"
ADDRESS = "0000:3b:00.2"
FUNCTION = f"/sys/devices/pci0000:3a/0000:3a:01.0/{ADDRESS}"
BUS_ID, PCIE_ROOT = "resource.kubernetes.io/pciBusID", "resource.kubernetes.io/pcieRoot"
GET_API_VERSION, CREATE_VM, CHECK_EXTENSION = 0xAE00, 0xAE01, 0xAE03


@pytest.fixture(autouse=True)
def nothing_logged_yet():
    log_failed_reading.cache_clear()


def os_error(name):
    number = getattr(errno, name)
    return OSError(number, os.strerror(number))


@pytest.fixture
def break_paths(harness, monkeypatch):
    """Makes every call on these paths of the host, and on what is below them, fail."""

    def install(error, *paths):
        broken = tuple(str(harness.host.path(path)) for path in paths)

        def failing(real):
            def call(path, *args, **kwargs):
                if str(path).startswith(broken):
                    raise os_error(error)
                return real(path, *args, **kwargs)

            return call

        for name in ("stat", "lstat", "readlink", "listdir"):
            monkeypatch.setattr(os, name, failing(getattr(os, name)))
        monkeypatch.setattr(Path, "open", failing(Path.open))

    return install


def assert_served_without(harness, before, lost, caplog):
    """Two more scans give the same healthy devices, less those attributes, and repeat no log."""
    for devices in (harness.scan(), harness.scan()):
        assert {name: device.problem for name, device in devices.items()} == dict.fromkeys(before)
        for name, device in devices.items():
            kept = {key: value for key, value in before[name].attributes.items() if key not in lost}
            assert lost <= before[name].attributes.keys()
            assert device.attributes == kept
    logged = [message for message in caplog.messages if message.startswith("can't read")]
    assert logged
    assert len(logged) == len(set(logged))


@pytest.mark.parametrize("error", FILE_ERRORS)
@pytest.mark.parametrize(
    ("path", "lost"),
    [
        ("/proc/cpuinfo", {"cpuVendor", "cpuModel", "cpuFingerprint", "virtualized"}),
        ("/sys/module/kvm_intel/parameters/nested", {"nested", "cpuFingerprint"}),
        ("/sys/module/kvm_amd", set()),
        ("/sys/class/misc/kvm/dev", set()),
        ("/sys/class/misc/kvm", set()),
        ("/sys", {"nested", "cpuFingerprint"}),
    ],
)
def test_a_hypervisor_outlasts_its_files(harness, break_paths, caplog, path, lost, error):
    harness.host.add_hypervisor()
    before = harness.start("hypervisor")

    break_paths(error, path)

    assert_served_without(harness, before, lost, caplog)


@pytest.mark.parametrize("error", FILE_ERRORS)
def test_a_hypervisor_that_only_procfs_lists_outlasts_that_list(
    harness, break_paths, caplog, error
):
    harness.host.add_node("/dev/kvm")
    harness.host.write("/proc/misc", "232 kvm\n")
    before = harness.start("hypervisor")

    break_paths(error, "/proc/misc")

    assert_served_without(harness, before, set(), caplog)


@pytest.fixture
def kvm_errors(harness, monkeypatch):
    """Stands in for KVM, on a link to /dev/null. Maps "open" or an ioctl to the error it gives."""
    errors, real_open = {}, os.open

    def open_node(path, *args, **kwargs):
        if path == harness.host.path("/dev/kvm") and "open" in errors:
            raise os_error(errors["open"])
        return real_open(path, *args, **kwargs)

    def ioctl(descriptor, request, argument=0):
        if request in errors:
            raise os_error(errors[request])
        return os.dup(descriptor) if request == CREATE_VM else 12

    harness.host.add_hypervisor()
    monkeypatch.setattr(hypervisor, "_KVM_NUMBERS", harness.host.character_device("/dev/kvm"))
    monkeypatch.setattr(os, "open", open_node)
    monkeypatch.setattr(fcntl, "ioctl", ioctl)
    return errors


@pytest.mark.parametrize(
    ("call", "error"),
    [
        *(("open", error) for error in ("EMFILE", "ENFILE", "ENOMEM")),
        *((GET_API_VERSION, error) for error in ("EPERM", "EACCES")),
        *(
            (CREATE_VM, error)
            for error in ("EPERM", "EACCES", "EMFILE", "ENFILE", "ENOMEM", "EINTR")
        ),
        *((CHECK_EXTENSION, error) for error in ("EPERM", "EACCES", "EINVAL", "ENOTTY", "EINTR")),
    ],
)
def test_kvm_outlasts_a_probe_that_the_agent_can_not_make(harness, kvm_errors, caplog, call, error):
    before = harness.start("hypervisor")

    kvm_errors[call] = error

    lost = {"maxVcpus"} if call == CHECK_EXTENSION else {"maxVcpus", "apiVersion"}
    assert_served_without(harness, before, lost, caplog)


@pytest.mark.parametrize(
    ("call", "error"),
    [("open", "ENODEV"), ("open", "ENXIO"), *((CREATE_VM, e) for e in ("EBUSY", "EINVAL", "EIO"))],
)
def test_kvm_is_unhealthy_if_no_one_could_make_a_vm(harness, kvm_errors, call, error):
    kvm_errors[call] = error

    assert os_error(error).strerror in harness.start("hypervisor")["kvm"].problem


@pytest.mark.parametrize("error", FILE_ERRORS)
@pytest.mark.parametrize(
    ("paths", "lost"),
    [
        ([f"{CPUS}/present"], set()),
        ([f"{CPUS}/cpu0/topology/thread_siblings_list"], set()),
        ([f"{CPUS}/cpu5/topology"], set()),
        ([f"{CPUS}/cpu5"], set()),
        ([f"{CPUS}/cpu5", f"{NODES}/node0/cpulist"], set()),
        ([f"{CPUS}/cpu5", f"{NODES}/node1"], {"numaNode"}),
        ([f"{CPUS}/cpu5", NODES], {"numaNode"}),
    ],
)
def test_an_enclaves_core_outlasts_its_topology(harness, break_paths, caplog, paths, lost, error):
    set_nitro_pool(harness.host, {5, 13})
    harness.host.remove(POOL)
    harness.host.write(f"{CPUS}/cpu0/topology/core_cpus_list", "0,8\n")
    harness.host.link(f"{NODES}/node1/cpu5", f"{CPUS}/cpu5")
    before = harness.start("nitroCpu")

    break_paths(error, *paths)

    assert_served_without(harness, before, lost, caplog)
    assert harness.offer.devices[0].numa_node == (None if lost else 1)


def test_every_cpu_of_the_pool_is_offered_though_all_topology_is_malformed(harness, caplog):
    set_nitro_pool(harness.host, {5, 13})
    for cpu in (0, 5):
        harness.host.write(f"{CPUS}/cpu{cpu}/topology/thread_siblings_list", "(null)")

    harness.start("nitroCpu")

    assert edits_for(harness, *harness.offer.classic[0].ids).env["NITRO_ENCLAVES_CPU_IDS"] == "5,13"
    assert "it is not a list of CPUs" in caplog.text


@pytest.mark.parametrize("path", [POOL, f"{CPUS}/offline"])
def test_a_pool_that_can_not_be_read_is_an_error_and_not_an_empty_pool(harness, break_paths, path):
    set_nitro_pool(harness.host, {5, 13})
    harness.host.remove(POOL)
    break_paths("EACCES", path)

    with pytest.raises(DriverError, match=f"{path} can't be read"):
        harness.start("nitroCpu")


@pytest.fixture
def vendor(harness):
    add_interface(harness.host, "ens1v0", add_pci_function(harness.host, ADDRESS, "pci0000:3a", 1))
    vendor = VendorPlugin(harness.host.path("/run/dpu-daemon/vendor-plugin/vendor-plugin.sock"))
    vendor.offer("ens1v0")
    vendor.start()
    yield vendor
    vendor.stop()


@pytest.mark.parametrize("error", FILE_ERRORS)
@pytest.mark.parametrize(
    ("path", "lost"),
    [
        (f"/sys/bus/pci/devices/{ADDRESS}/numa_node", {"numaNode"}),
        ("/sys/bus/pci", {"numaNode", PCIE_ROOT}),
        (f"{FUNCTION}/net/ens1v0/device", {"numaNode", PCIE_ROOT, BUS_ID}),
        ("/sys/class/net", set()),  # its address is remembered
        ("/sys", {"numaNode", PCIE_ROOT}),
    ],
)
def test_a_dpu_function_outlasts_sysfs(harness, vendor, break_paths, caplog, path, lost, error):
    before = harness.start("dpu")

    break_paths(error, path)

    assert_served_without(harness, before, lost, caplog)


@pytest.mark.parametrize("error", FILE_ERRORS)
def test_a_held_function_is_not_taken_for_unplugged(harness, vendor, break_paths, caplog, error):
    before = harness.start("dpu")
    harness.held_ids = {"ens1v0"}
    vendor.drop("ens1v0")
    harness.host.remove("/sys/class/net/ens1v0")

    break_paths(error, "/sys/bus/pci")

    assert_served_without(harness, before, set(), caplog)


@pytest.mark.parametrize("error", FILE_ERRORS)
@pytest.mark.parametrize("kind", ["vm", "nitroEnclave"])
def test_plain_device_nodes_need_neither_sysfs_nor_procfs(harness, break_paths, kind, error):
    add_vm_devices(harness.host)
    harness.host.add_node("/dev/nitro_enclaves")
    before = harness.start(kind)

    break_paths(error, "/sys", "/proc")

    assert harness.scan() == before != {}
