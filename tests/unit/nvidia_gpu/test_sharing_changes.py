"""A GPU that a classic pod holds is not offered in another form until that pod has ended."""

import json

import grpc
import pytest

from dra_driver.testing.node import wait_for
from tests.support.nvml.bench import GPU, sharing
from tests.support.nvml.driver import FakeDriver
from tests.support.nvml.hardware import Gpu, Mig
from tests.support.nvml.running import gpus_only, healthy

A, B = Gpu(0), Gpu(1)
SHARED = f"{GPU}.shared"
SLICED, RENAMED = {"sharing": sharing()}, {"sharing": sharing(renameByDefault=True)}


def ids(gpu, options):
    if "sharing" not in options:
        return [gpu.uuid]
    [way] = options["sharing"].values()
    return [f"{gpu.uuid}::{number}" for number in range(way["resources"][0]["replicas"])]


def resource(options):
    return SHARED if options == RENAMED else GPU


CHANGES = pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, SLICED),
        ({}, RENAMED),
        (SLICED, {}),
        (SLICED, RENAMED),
        ({"sharing": sharing(replicas=4)}, SLICED),
    ],
    ids=["to-shared", "to-renamed", "to-whole", "renamed", "fewer-replicas"],
)


@CHANGES
@pytest.mark.parametrize("served_by", ["this agent", "NVIDIA's plugin"])
def test_only_the_held_gpu_waits(rig, before, after, served_by):
    FakeDriver(rig.host, [A, B])
    if served_by == "this agent":
        rig.run(kinds=gpus_only(**before))
        healthy(rig, ids(A, before) + ids(B, before))
    rig.kubelet.admit("holder", GPU, ids(A, before)[-1:])

    (rig.reload if rig.agent else rig.run)(kinds=gpus_only(**after))

    plugin = healthy(rig, ids(B, after), resource(after))
    with pytest.raises(grpc.RpcError, match="is withheld"):
        plugin.allocate(ids(A, after)[:1])
    rig.kubelet.end("holder")
    healthy(rig, ids(A, after) + ids(B, after), resource(after))


def test_more_replicas_do_not_wait(rig):
    FakeDriver(rig.host, [A])
    rig.run(kinds=gpus_only(**SLICED))
    healthy(rig, ids(A, SLICED))
    rig.kubelet.admit("holder", GPU, ids(A, SLICED)[:1])
    more = {"sharing": sharing(replicas=3)}

    rig.reload(kinds=gpus_only(**more))

    healthy(rig, ids(A, more))


@pytest.mark.parametrize("before", [{}, SLICED], ids=["whole", "time-sliced"])
def test_mps_leaves_a_held_gpu_out_of_its_daemon(rig, before):
    FakeDriver(rig.host, [A, B])
    rig.run(kinds=gpus_only(**before))
    healthy(rig, ids(A, before) + ids(B, before))
    rig.kubelet.admit("holder", GPU, ids(A, before)[:1])

    rig.reload(kinds=gpus_only(mpsRoot="/run/nvidia/mps", sharing=sharing("mps")))

    def planned():
        plans = (rig.state / "nvidia-gpu").glob("mps*.json")
        return {uuid for path in plans for uuid in json.loads(path.read_text())["memory"]}

    assert wait_for("the plan", planned) == {B.uuid}
    rig.kubelet.end("holder")
    wait_for("the new plan", lambda: planned() == {A.uuid, B.uuid})


def test_mig_instances_wait_for_a_pod_that_has_their_whole_gpu(rig):
    divided = Gpu(0, migs=[Mig(7)])
    FakeDriver(rig.host, [divided])
    rig.run(kinds=gpus_only(migStrategy="none"))
    healthy(rig, [divided.uuid])
    rig.kubelet.admit("holder", GPU, [divided.uuid])

    rig.reload(kinds=gpus_only(migStrategy="mixed"))

    assert rig.classic("nvidia.com/mig-1g.5gb").healthy == []
    rig.kubelet.end("holder")
    healthy(rig, [divided.mig_uuid(0)], "nvidia.com/mig-1g.5gb")
