"""The labels of the MPS directories. No SELinux runs here, so the system call is recorded."""

import errno
import os
import threading

import pytest

from dra_driver.infra.state import DriverState
from dra_driver.kinds.nvidia.gpu.mps import plan_path
from dra_driver.kinds.nvidia.gpu.mps_daemon import follow_plan
from dra_driver.testing.node import wait_for
from tests.support.nvml.bench import GPU, sharing
from tests.support.nvml.hardware import Gpu

ROOT = "/run/nvidia/mps"
PIPE = f"{ROOT}/{GPU}/pipe"


def serve_until_healthy(bench):
    bench.install(Gpu(0))
    bench.start(mpsRoot=ROOT, sharing=sharing("mps"))
    plan, stop = plan_path(DriverState(bench.directory / "kubelet")), threading.Event()
    daemon = threading.Thread(target=follow_plan, args=(plan, bench.host, stop))
    daemon.start()
    try:
        wait_for("healthy replicas", lambda: not bench.scan().devices[0].problem)
    finally:
        stop.set()
        daemon.join()


@pytest.mark.parametrize("selinux", [True, False])
def test_what_clients_mount_is_labelled_for_containers(bench, monkeypatch, selinux):
    labels = {}
    monkeypatch.setattr(os, "setxattr", lambda path, *label, **_: labels.update({path: label}))
    bench.host.write(f"{PIPE}/left-by-the-last-daemon", "")
    if selinux:
        bench.host.write("/sys/fs/selinux/enforce", "1")

    serve_until_healthy(bench)

    paths = [PIPE, f"{PIPE}/left-by-the-last-daemon", f"{ROOT}/shm"] if selinux else []
    label = "security.selinux", b"system_u:object_r:container_file_t:s0"
    assert labels == dict.fromkeys(map(bench.host.path, paths), label)


def test_a_label_that_is_refused_is_logged_and_mps_still_runs(bench, monkeypatch, caplog):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    monkeypatch.setattr(os, "setxattr", refuse)
    bench.host.write("/sys/fs/selinux/enforce", "0")
    serve_until_healthy(bench)
    assert "chcon -R -t container_file_t" in caplog.text
