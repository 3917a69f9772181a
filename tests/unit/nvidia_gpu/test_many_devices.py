"""Many GPUs in one container, and many replicas on one node."""

import pytest
import yaml

from dra_driver.agent.classic.answers import device_list
from dra_driver.kinds.nvidia.gpu.options import MAX_LIST_BYTES
from dra_driver.testing.node import wait_for
from dra_driver.testing.runtime import resolve
from tests.support.nvml.bench import GPU, sharing
from tests.support.nvml.driver import HOOKS, FakeDriver
from tests.support.nvml.hardware import Gpu
from tests.support.nvml.running import gpus_only, name_of

EIGHT = [Gpu(number) for number in range(8)]


def hooks_run(container):
    return [hook["args"][2] for hook in container.hooks]


@pytest.mark.parametrize("count", [1, 8])
def test_each_hook_runs_once_on_the_classic_route(bench, count):
    bench.install(*EIGHT)
    bench.start(deviceListStrategy="cdi-cri")
    reply = bench.allocate(*(gpu.uuid for gpu in EIGHT[-count:]))
    assert hooks_run(resolve(bench.cdi_dir, [device.name for device in reply.cdi_devices])) == HOOKS


def test_each_hook_runs_once_for_a_claim_of_several_requests(rig):
    FakeDriver(rig.host, EIGHT)
    rig.run(kinds=gpus_only(serve="dra"))
    rig.wait_for_devices(map(name_of, EIGHT))
    container = rig.run_claim(rig.claim({f"gpu{gpu.number}": name_of(gpu) for gpu in EIGHT}))
    assert {f"/dev/nvidia{gpu.number}" for gpu in EIGHT} < container.nodes.keys()
    assert hooks_run(container) == HOOKS


def test_a_replica_for_each_mib_of_a_card_reaches_the_kubelet(rig):
    FakeDriver(rig.host, EIGHT[:1])
    file = {"version": "v1", "sharing": sharing(replicas=12288)}
    rig.host.write("/nvidia.yaml", yaml.dump(file))
    rig.run(kinds=gpus_only(configFile=str(rig.host.path("/nvidia.yaml"))))
    wait_for("every replica", lambda: len(rig.classic(GPU).healthy) == 12288)
    [reply] = rig.classic(GPU).allocate(rig.classic(GPU).healthy[-4096:])
    assert reply.envs == {"NVIDIA_VISIBLE_DEVICES": EIGHT[0].uuid}


def test_replicas_are_refused_just_when_their_list_may_not_fit(bench):
    driver = bench.install(Gpu(0), Gpu(1, numa=1))
    most = 31466
    bench.start(sharing=sharing(replicas=most))
    for gpu in driver.gpus:
        gpu.recovery_action = 1  # "Unhealthy" is the longer word
    driver.describe()
    bench.scan()
    listed = device_list(bench.entry())
    one_more_of_each = 2 * listed.ByteSize() // len(listed.devices)
    assert MAX_LIST_BYTES - one_more_of_each < listed.ByteSize() <= MAX_LIST_BYTES

    offer = bench.start(sharing=sharing(replicas=most + 1))
    assert not offer.ready
    assert f"the kubelet accepts {MAX_LIST_BYTES}: lower replicas" in offer.note
