"""What a pool needs in order to restore snapshots: the CPU's fingerprint, and userfaultfd."""

import platform
import re

import pytest
import yaml

from dra_driver.kinds import hypervisor
from dra_driver.kube.objects.dra import Attribute, DeviceFields
from dra_driver.testing.host import add_vm_devices
from dra_driver.tools.diagnosis.explain.selectors import matches_selector
from tests.support.fixtures import REPOSITORY

XEON = {
    "processor": "0",
    "vendor_id": "GenuineIntel",
    "cpu family": "6",
    "model": "106",
    "model name": "Intel(R) Xeon(R) Platinum 8375C CPU @ 2.90GHz",
    "stepping": "6",
    "microcode": "0xd0003e7",
    "cpu MHz": "3499.879",
    "siblings": "64",
    "cpu cores": "32",
    "flags": "fpu ht vmx avx2 avx512f",
    "bogomips": "5800.00",
    "address sizes": "46 bits physical, 57 bits virtual",
}
GRAVITON = {
    "processor": "0",
    "BogoMIPS": "243.75",
    "Features": "fp asimd aes",
    "CPU implementer": "0x41",
    "CPU variant": "0x3",
    "CPU part": "0xd0c",
    "CPU revision": "1",
}
EPYC = XEON | {"model name": "AMD EPYC 7R13 48-Core Processor"}


@pytest.fixture
def attributes(harness):
    harness.host.add_hypervisor()

    def of(cpu):
        harness.host.write("/proc/cpuinfo", "".join(f"{k}\t: {v}\n" for k, v in cpu.items()))
        return harness.start("hypervisor")["kvm"].attributes

    return of


def test_the_model_and_the_kernel_are_attributes(attributes):
    assert attributes(XEON)["cpuModel"] == XEON["model name"]
    assert attributes(XEON)["kernelVersion"] == platform.release()
    assert attributes(GRAVITON)["cpuModel"] == "ARM 0xd0c"
    assert attributes(XEON | {"model name": "é" * 100})["cpuModel"] == "é" * 32


@pytest.mark.parametrize(
    ("cpu", "change"),
    [
        (XEON, {"cpu MHz": "800.0", "bogomips": "1600.00", "microcode": "0xd000404"}),
        (XEON, {"model name": "Intel(R) Xeon(R) Platinum 8375C CPU @ 3.50GHz"}),
        (XEON, {"siblings": "1", "cpu cores": "1", "flags": "avx512f avx2 vmx fpu"}),
        (EPYC, {"model name": "AMD EPYC 7R13 Processor"}),
        (GRAVITON, {"BogoMIPS": "50.00"}),
    ],
)
def test_the_fingerprint_ignores_the_clock_and_the_number_of_cores(attributes, cpu, change):
    assert attributes(cpu | change)["cpuFingerprint"] == attributes(cpu)["cpuFingerprint"]


@pytest.mark.parametrize(
    ("cpu", "change"),
    [
        (XEON, {"flags": "fpu ht vmx avx2"}),
        (XEON, {"model": "143"}),
        (XEON, {"stepping": "7"}),
        (XEON, {"model name": "Intel(R) Xeon(R) Gold 6338 CPU @ 2.90GHz"}),
        (XEON, {"address sizes": "46 bits physical, 48 bits virtual"}),
        (GRAVITON, {"CPU part": "0xd40"}),
        (GRAVITON, {"Features": "fp asimd aes sve"}),
    ],
)
def test_the_fingerprint_changes_with_what_a_guest_sees(attributes, cpu, change):
    assert attributes(cpu | change)["cpuFingerprint"] != attributes(cpu)["cpuFingerprint"]


def test_the_fingerprint_follows_the_hypervisor_and_the_kernels_series():
    usual = hypervisor.cpu_fingerprint(XEON, "kvm", "6.1.0-28-amd64", True)

    assert usual == "610007e6856b22c4", "users store it, so it must not change between releases"
    assert hypervisor.cpu_fingerprint(XEON, "kvm", "6.1.140", True) == usual
    assert hypervisor.cpu_fingerprint(XEON, "kvm", "6.12.0", True) != usual
    assert hypervisor.cpu_fingerprint(XEON, "kvm", "6.1.0-28-amd64", False) != usual
    assert hypervisor.cpu_fingerprint(XEON, "mshv", "6.1.0-28-amd64", True) != usual


def test_a_processor_with_unknown_features_has_no_fingerprint(attributes):
    assert "cpuFingerprint" not in attributes({"processor": "0", "cpu": "POWER9"})


def test_the_documented_selector_takes_only_nodes_with_that_fingerprint():
    page = (REPOSITORY / "docs/kinds/hypervisor.md").read_text().split("## Snapshots")[1]
    domain = yaml.safe_load(re.findall("```yaml(.*?)```", page, re.DOTALL)[0])
    [selector] = domain["spec"]["claimTemplate"]["requests"][0]["exactly"]["selectors"]

    def matches(**attributes):
        device = DeviceFields({name: Attribute(text) for name, text in attributes.items()})
        expression = selector["cel"]["expression"]
        return matches_selector(expression, "dra.hypervisor", device)

    assert matches(cpuFingerprint="610007e6856b22c4")
    assert not matches(cpuFingerprint="0000000000000000")
    assert not matches(kind="hypervisor")


def test_a_container_gets_the_published_fingerprint_and_userfaultfd(rig):
    rig.host.add_node("/dev/userfaultfd")
    rig.run(kinds={"vm": {"userfaultfd": True, "count": 1}, "domain": {"enabled": False}})
    devices = rig.wait_for_devices(["userfaultfd-0", *(f"kvm-{n}" for n in range(4))])

    container = rig.run_claim(rig.claim({"kvm": "kvm-0", "faults": "userfaultfd-0"}))

    published = devices["kvm-0"]["attributes"]["cpuFingerprint"]["string"]
    assert container.env["DRA_CPU_FINGERPRINT"] == published
    assert sorted(container.nodes) == ["/dev/kvm", "/dev/userfaultfd"]
    assert devices["userfaultfd-0"]["attributes"]["kind"] == {"string": "userfaultfd"}


def test_userfaultfd_is_offered_only_on_request_and_its_absence_names_the_kernel(harness):
    add_vm_devices(harness.host)

    assert "userfaultfd" not in harness.start("vm", {"userfaultfd": True})
    assert harness.offer.note.startswith("no /dev/userfaultfd: use Linux 6.1 or later")

    harness.host.add_node("/dev/userfaultfd")
    assert "userfaultfd" not in harness.start("vm")
    assert "userfaultfd" in harness.start("vm", {"userfaultfd": True})
