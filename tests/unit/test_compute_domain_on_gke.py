"""GKE keeps the driver under a root with no `dev`, and its nodes in the host's /dev."""

from tests.support.nvml.driver import FakeDriver
from tests.support.nvml.hardware import Fabric, Gpu
from tests.support.rig import uid
from tests.unit.test_compute_domain import NVIDIA, claim_for, compute_domain, start

ROOT = "/home/kubernetes/bin/nvidia"


def test_the_daemon_gets_the_nodes_in_dev(rig):
    gpus = [Gpu(number, fabric=Fabric()) for number in range(2)]
    driver = FakeDriver(rig.host, gpus, root=ROOT, dev_root="/", libraries="lib64")
    start(rig, driverRoot=ROOT)

    daemon = rig.run_claim(claim_for(rig, "daemon", uid(compute_domain(rig))), NVIDIA)

    for path in ("/dev/nvidia0", "/dev/nvidia1", "/dev/nvidiactl"):
        assert daemon.nodes[path].get("hostPath", path) == path
    library = f"/lib64/libcuda.so.{driver.version}"
    assert daemon.mounts[library]["hostPath"] == ROOT + library
