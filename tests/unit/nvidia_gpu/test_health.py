"""Xid events take out what they concern, until it has been reset."""

import asyncio

import pynvml
import pytest

from dra_driver.infra.tasks import running
from dra_driver.kinds.nvidia.gpu.options import Options, from_variables
from dra_driver.kinds.nvidia.gpu.xids import is_fault
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.nvml.bench import GPU
from tests.support.nvml.driver import FakeDriver
from tests.support.nvml.hardware import Gpu, Mig
from tests.support.nvml.running import gpus_only, healthy, name_of
from tests.support.rig import HYPERLIGHT

A, B, C = Gpu(0), Gpu(1), Gpu(2)


@pytest.mark.parametrize(
    ("disable", "enable", "counted"),
    [
        ("", "", [48, 79]),
        ("48, 94", "", [79]),
        ("ALL", "", []),
        ("xids", "79", [79]),
        ("48", "13", [13, 79]),
        ("all", "all", [13, 31, 43, 45, 48, 68, 79, 109]),
    ],
)
def test_which_xids_count(disable, enable, counted):
    environ = {"DP_DISABLE_HEALTHCHECKS": disable, "DP_ENABLE_HEALTHCHECKS": enable}
    options = Options().model_copy(update=from_variables(environ))
    xids = (13, 31, 43, 45, 48, 68, 79, 109)
    assert [xid for xid in xids if is_fault(options, xid)] == counted


def test_an_xid_takes_one_gpu_out_until_it_is_reset_and_a_restart_is_no_reset(rig):
    driver = FakeDriver(rig.host, [Gpu(0), Gpu(1), Gpu(2)])
    rig.run(environ={"DP_DISABLE_HEALTHCHECKS": "94"}, rescanInterval="1h", kinds=gpus_only())
    healthy(rig, [A.uuid, B.uuid, C.uuid])

    driver.xid(0, 13)
    driver.xid(0, 94)
    driver.xid(1, 48)
    healthy(rig, [A.uuid, C.uuid])
    wait_for("GPU 1 to be free for a reset", lambda: driver.attached == {0, 2})
    driver.xid(2, 79)
    healthy(rig, [A.uuid])

    rig.crash()
    wait_for("the listener to end with the agent", lambda: not driver.attached)
    rig.kubelet.classic.pop(GPU).close()
    rig.run(kinds=gpus_only())
    assert rig.classic(GPU).healthy == [A.uuid]
    assert "Xid 48 on GPU 1: reset the GPU" in rig.agent.log

    driver.reset(1)
    healthy(rig, [A.uuid, B.uuid])
    driver.xid(1, 48)
    healthy(rig, [A.uuid])


def test_an_xid_reaches_only_its_mig_instance(rig):
    gpu = Gpu(0, migs=[Mig(1, 2, 9856, ci, 1) for ci in (0, 1)] + [Mig(2, 2, 9856, 0, 1)])
    other = Gpu(1, migs=[Mig(1, 2, 9856, 1, 1)])
    driver = FakeDriver(rig.host, [gpu, other])
    first, second, third, spared = *map(gpu.mig_uuid, range(3)), other.mig_uuid(0)
    rig.run(kinds=gpus_only(migStrategy="single"))
    healthy(rig, [first, second, third, spared])

    driver.xid(0, 94, gi=1, ci=1)
    healthy(rig, [first, third, spared])
    driver.xid(0, 94, gi=1)
    healthy(rig, [third, spared])
    driver.xid(0, 79)
    healthy(rig, [spared])

    driver.reset(0)
    healthy(rig, [first, second, third, spared])


def test_an_xid_withdraws_the_device_from_claims(rig):
    driver = FakeDriver(rig.host, [Gpu(0), Gpu(1)])
    rig.run(kinds=gpus_only(serve="dra"))
    rig.wait_for_devices([name_of(A), name_of(B)])

    driver.xid(0, 48)

    rig.wait_for_devices([name_of(B)])
    with pytest.raises(ClaimError, match="unhealthy: Xid 48 on GPU 0"):
        rig.prepare(rig.claim({"gpu": name_of(A)}))
    driver.reset(0)
    rig.wait_for_devices([name_of(A), name_of(B)])


@pytest.fixture
def struck(bench):
    """A GPU that has had an Xid, and has no energy counter to show a reset by."""
    driver = bench.install(Gpu(0, energy=None))
    bench.start()

    def strike():
        bench.scan()
        driver.xid(0, 48)
        wait_for("the Xid", lambda: bench.scan().devices[0].problem)

    async def while_watching():
        async with running("watch", bench.kind.watch):
            await asyncio.sleep(0)
            await asyncio.to_thread(strike)

    asyncio.run(while_watching())
    return driver


@pytest.mark.parametrize(
    "trouble",
    [
        {"error": pynvml.NVML_ERROR_GPU_IS_LOST},
        {"recovery_action": pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET},
        None,
    ],
)
def test_a_gpu_that_was_lost_waiting_for_a_reset_or_gone_returns(bench, struck, trouble):
    for gpus in [Gpu(0, energy=None, **trouble)] if trouble else [], [Gpu(0, energy=None)]:
        assert all(device.problem for device in bench.scan().devices)
        struck.gpus = gpus
        struck.describe()
        bench.scan()
    assert bench.offer.devices[0].problem is None


def test_a_reboot_is_a_reset(bench, struck):
    assert bench.start().devices[0].problem
    bench.host.write("/proc/sys/kernel/random/boot_id", "second\n")
    assert bench.start().devices[0].problem is None


def test_an_admin_can_ignore_the_xid_or_remove_its_record_but_damage_clears_nothing(bench, struck):
    assert bench.start(disableHealthchecks="48").devices[0].problem is None

    record = bench.directory / "kubelet/plugins/dra.hypervisor/nvidia-gpu/xids" / name_of(A)
    record.write_text("{")
    assert "reset the GPU" in bench.start().devices[0].problem
    record.unlink()
    assert bench.scan().devices[0].problem is None


def test_a_gpu_that_the_driver_wants_reset_is_unhealthy_without_any_event(bench):
    bench.install(Gpu(0, recovery_action=pynvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT))
    assert bench.start().devices[0].problem == "the driver says that GPU 0 needs a reboot"
    assert bench.start(disableHealthchecks="all").devices[0].problem is None


def test_gpus_that_can_not_be_heard_are_unhealthy_unless_they_never_report(rig):
    driver = FakeDriver(rig.host, [A, Gpu(1, events=None)])
    rig.run(rescanInterval="1h", kinds=gpus_only())
    healthy(rig, [A.uuid, B.uuid])
    assert f"{B.uuid} reports no Xid events" in rig.agent.log

    driver.failing["nvmlEventSetWait_v2"] = pynvml.NVML_ERROR_UNKNOWN
    driver.describe()
    healthy(rig, [])

    driver.failing.clear()
    driver.describe()
    rig.agent.reload()
    healthy(rig, [A.uuid, B.uuid])
    driver.xid(0, 48)
    healthy(rig, [B.uuid])


@pytest.mark.apart
def test_a_hung_nvml_call_delays_no_other_kind_and_no_exit(rig):
    driver = FakeDriver(rig.host, [A])
    driver.hanging.add("nvmlDeviceGetCount_v2")
    driver.describe()
    rig.run(kinds={"nvidiaGpu": {}, "hypervisor": {"classicCount": 1}})
    wait_for("the call to begin", lambda: driver.attached)

    assert "/dev/kvm" in rig.run_claim(rig.claim({"vm": "kvm-0"})).nodes
    healthy(rig, ["kvm-0"], HYPERLIGHT)
    rig.host.remove("/sys/class/misc/kvm")
    healthy(rig, [], HYPERLIGHT)
    assert GPU not in rig.kubelet.classic
    rig.stop()
