"""Only a reading that a device can't be served without may remove it."""

import logging
from contextlib import contextmanager

import pynvml
import pytest

from dra_driver.kinds.nvidia.compute_domain.fabric import read_fabric
from dra_driver.kinds.nvidia.gpu import units
from dra_driver.kinds.nvidia.gpu.xids import Xid, XidListener
from tests.support.nvml.bench import GPU
from tests.support.nvml.hardware import Fabric, Gpu, Mig

A, B = Gpu(0, links=[Gpu(1).bus]), Gpu(1, links=[Gpu(0).bus])
DIVIDED = Gpu(2, migs=[Mig(7), Mig(8)])
SLICE = "nvidia.com/mig-1g.5gb"
# Every error that nvml.h documents for any of these calls, and one that drivers give besides.
ERRORS = (
    *("UNINITIALIZED", "INVALID_ARGUMENT", "NOT_SUPPORTED", "NO_PERMISSION", "INSUFFICIENT_SIZE"),
    *("GPU_IS_LOST", "UNKNOWN", "FUNCTION_NOT_FOUND", "NOT_READY"),
)
# Each optional call, and what is left out when it fails.
OPTIONAL = {
    "nvmlSystemGetDriverVersion": {"driverVersion"},
    "nvmlSystemGetCudaDriverVersion": {"cudaDriverVersion"},
    "nvmlDeviceGetName": {"productName"},
    "nvmlDeviceGetPciInfo_v3": {
        "numaNode",
        "resource.kubernetes.io/pciBusID",
        "resource.kubernetes.io/pcieRoot",
    },
    "nvmlDeviceGetMemoryInfo": {"memory", "profile"},
    "nvmlDeviceGetArchitecture": {"architecture"},
    "nvmlDeviceGetCudaComputeCapability": {"cudaComputeCapability"},
    "nvmlDeviceGetTotalEnergyConsumption": set(),
    "nvmlDeviceGetFieldValues": set(),
    "nvmlDeviceGetTopologyCommonAncestor": set(),
    "nvmlDeviceGetNvLinkState": set(),
    "nvmlDeviceGetNvLinkRemotePciInfo_v2": set(),
    "nvmlDeviceGetMaxMigDeviceCount": set(),
    "nvmlDeviceGetAttributes_v2": {"memory", "profile"},
    "nvmlDeviceGetGpuInstanceById": {"profile"},
    "nvmlGpuInstanceGetInfo": {"profile"},
    "nvmlDeviceGetGpuInstanceProfileInfo": {"profile"},
    "nvmlShutdown": set(),
}
# From these calls, two errors mean only that there is no such link or profile.
PROBING = {
    "nvmlDeviceGetNvLinkState",
    "nvmlDeviceGetNvLinkRemotePciInfo_v2",
    "nvmlDeviceGetGpuInstanceProfileInfo",
}


def fail(driver, function, error="UNKNOWN"):
    driver.failing = {function: getattr(pynvml, f"NVML_ERROR_{error}")} if function else {}
    driver.describe()


def facts(offer):
    return {
        (device.name, key)
        for device in offer.devices
        for key in (*device.attributes, *device.capacity)
    }


def problems(offer):
    return [device.problem for device in offer.devices]


def test_an_energy_counter_that_is_not_ready_leaves_the_gpu_healthy(bench):
    fail(bench.install(A), "nvmlDeviceGetTotalEnergyConsumption", "NOT_READY")
    assert problems(bench.start()) == [None]
    assert bench.allocate(A.uuid).envs == {"NVIDIA_VISIBLE_DEVICES": A.uuid}


@pytest.mark.parametrize("function", OPTIONAL)
def test_a_failed_optional_reading_is_left_out_and_logged_once(bench, caplog, function):
    driver = bench.install(A, B, DIVIDED)
    complete = facts(bench.start())
    caplog.set_level(logging.INFO, "dra_driver.kinds.nvidia.nvml")
    for error in ERRORS:
        fail(driver, function, error)
        caplog.clear()
        offer = bench.start()
        logged = caplog.messages
        bench.scan()

        absent = function in PROBING and error in ("NOT_SUPPORTED", "INVALID_ARGUMENT")
        assert problems(offer) == [None] * 5, error
        left_out = {key for _, key in complete - facts(offer)}
        assert left_out == (set() if absent else OPTIONAL[function]), error
        assert bool(logged) is not (absent or function == "nvmlShutdown"), error
        assert caplog.messages == logged == list(dict.fromkeys(logged)), error


def test_a_library_without_any_of_the_optional_functions_serves_every_device(bench):
    bench.install(A, B, DIVIDED, without=tuple(OPTIONAL))
    offer = bench.start(serve="dra")
    assert problems(offer) == [None] * 5
    assert offer.devices[0].attributes == {"uuid": A.uuid, "index": 0}
    assert "/dev/nvidia0" in {node.path for node in bench.claim_edits(A.uuid).nodes}


@pytest.mark.parametrize("damage", ["absent", "a directory", "no number"])
def test_a_numa_node_that_sysfs_does_not_tell_is_left_out(bench, damage):
    bench.install(A)
    path = bench.host.path("/sys/bus/pci/devices/0000:1a:00.0/numa_node")
    path.unlink()
    if damage == "a directory":
        path.mkdir()
    elif damage == "no number":
        path.write_bytes(b"\xff")
    [device] = bench.start().devices
    assert (device.problem, device.numa_node) == (None, None)


@pytest.mark.parametrize(
    "function",
    [
        "nvmlDeviceGetHandleByIndex_v2",
        "nvmlDeviceGetUUID",
        "nvmlDeviceGetMinorNumber",
        "nvmlDeviceGetMigMode",
    ],
)
def test_a_failed_essential_reading_makes_the_gpu_unhealthy(bench, function):
    driver = bench.install(A)
    bench.start()
    fail(driver, function)
    assert problems(bench.scan()) == ["GPU 0 does not answer (Unknown Error)"]


@pytest.mark.parametrize(
    "function",
    [
        "nvmlDeviceGetMigDeviceHandleByIndex",
        "nvmlDeviceGetGpuInstanceId",
        "nvmlDeviceGetComputeInstanceId",
    ],
)
def test_a_mig_instance_that_does_not_answer_leaves_its_gpu_healthy(bench, function):
    driver = bench.install(DIVIDED)
    bench.start(migStrategy="single")
    fail(driver, function)
    lost = [f"MIG instance 0:{index} does not answer (Unknown Error)" for index in (0, 1)]
    assert problems(bench.scan()) == [None, *lost]

    offer = bench.start(migStrategy="single")
    assert offer.ready
    assert lost[0] in offer.note


def test_an_instance_keeps_its_resource_but_gets_none_from_a_profile_never_read(bench):
    driver = bench.install(DIVIDED)
    bench.start(migStrategy="mixed")
    fail(driver, "nvmlGpuInstanceGetInfo", "NO_PERMISSION")
    bench.scan()
    assert list(bench.ids) == [SLICE]

    assert "no classic resource has 0:0, 0:1" in bench.start(migStrategy="mixed").note
    assert bench.ids == {}
    bench.start(migStrategy="single")
    assert bench.ids == {GPU: [DIVIDED.mig_uuid(0), DIVIDED.mig_uuid(1)]}


def test_a_gpu_that_may_be_an_excluded_one_is_not_offered(bench):
    fail(bench.install(A, B), "nvmlDeviceGetName")
    assert not bench.start(exclude=["*A100*"]).devices
    assert len(bench.start(exclude=["0"]).devices) == 1


@pytest.mark.parametrize(
    "function",
    [
        "nvmlSystemGetDriverVersion",
        "nvmlDeviceGetTotalEnergyConsumption",
        "nvmlDeviceGetFieldValues",
    ],
)
@pytest.mark.parametrize("recovery_action", [0, pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET])
def test_a_failed_reading_is_not_taken_for_a_reset(bench, function, recovery_action):
    driver = bench.install(Gpu(0, recovery_action=recovery_action))
    bench.start()
    bench.kind._offers.listener.heard.append(Xid(48, A.uuid, None, None))
    for failing in (None, function, None):
        fail(driver, failing)
        assert problems(bench.scan()) == ["Xid 48 on GPU 0: reset the GPU"]


@contextmanager
def listening():
    listener = XidListener(lambda xid: True, lambda: None)
    listener.allow(True)
    try:
        yield listener
    finally:
        listener.allow(False)


@pytest.mark.parametrize(
    ("function", "errors"),
    [
        (
            "nvmlEventSetCreate",
            ["UNINITIALIZED", "INVALID_ARGUMENT", "UNKNOWN", "FUNCTION_NOT_FOUND"],
        ),
        (
            "nvmlDeviceRegisterEvents",
            ["UNINITIALIZED", "INVALID_ARGUMENT", "UNKNOWN", "GPU_IS_LOST", "NOT_SUPPORTED"],
        ),
        ("nvmlEventSetWait_v2", ["FUNCTION_NOT_FOUND"]),
    ],
)
def test_a_gpu_for_which_no_events_can_be_had_is_served(bench, caplog, function, errors):
    driver = bench.install(A)
    with listening() as listener:
        for error in errors:
            fail(driver, function, error)
            assert listener.listen(driver.library, [units.Gpu(0, A.uuid, A.name)]) == {}, error
    [message] = caplog.messages
    assert f"{A.uuid} reports no Xid events" in message


@pytest.mark.parametrize("error", ERRORS)
def test_the_fabric_is_read_without_the_drivers_version(bench, error):
    fail(bench.install(Gpu(0, fabric=Fabric())), "nvmlSystemGetDriverVersion", error)
    fabric = read_fabric(bench.host, "/")
    assert (fabric.clique, fabric.driver) == (f"{Fabric().cluster}.7", None)
