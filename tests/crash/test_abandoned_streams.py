"""200 health streams and 200 device lists, whose client freezes and then vanishes."""

import os
import signal
import subprocess
import sys

import pytest

from dra_driver.agent.kubelet.wire.health_pb2 import HEALTHY, UNHEALTHY
from dra_driver.testing.node import wait_for
from tests.support.fixtures import REPOSITORY
from tests.support.rig import HYPERLIGHT
from tests.unit.test_health import next_report


def descriptors(rig):
    return len(os.listdir(f"/proc/{rig.agent.process.pid}/fd"))


@pytest.fixture
def frozen_client(rig):
    # Each list is 12 KB, so the first few fill the sockets' buffers.
    rig.run(kinds={"hypervisor": {"classicCount": 500, "slots": 1}})
    rig.wait_until_ready()
    sockets = rig.plugin().path, rig.classic(HYPERLIGHT).path
    command = [sys.executable, "-m", "tests.crash.idle_client", *sockets]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=REPOSITORY) as client:
        try:
            assert int(client.stdout.readline()) == 400
            client.send_signal(signal.SIGSTOP)
            yield client
        finally:
            client.kill()


def check_the_kubelet_is_served(rig):
    classic, stream = rig.classic(HYPERLIGHT), rig.plugin().health()
    rig.host.remove("/sys/class/misc/kvm")
    next_report(stream, "kvm-0", UNHEALTHY)
    wait_for("unhealthy ids", lambda: not classic.healthy)
    rig.host.add_hypervisor()
    next_report(stream, "kvm-0", HEALTHY)
    wait_for("healthy ids", lambda: classic.healthy)
    assert classic.allocate(["kvm-0"])[0].devices
    assert rig.run_claim(rig.claim({"vm": "kvm-0"})).nodes


def test_they_hold_up_no_one_and_go_with_their_client(rig, frozen_client):
    for _ in range(2):
        check_the_kubelet_is_served(rig)
    before, registrations = descriptors(rig), [*rig.kubelet.registrations]

    frozen_client.kill()

    wait_for("most of its 20 connections to be closed", lambda: descriptors(rig) < before - 15)
    check_the_kubelet_is_served(rig)
    assert rig.kubelet.registrations == registrations


def test_they_hold_up_neither_a_kubelets_restart_nor_the_stop(rig, frozen_client):
    for _ in range(3):  # until a write to the frozen client can't end
        check_the_kubelet_is_served(rig)

    rig.kubelet.stop()
    rig.kubelet.start()

    check_the_kubelet_is_served(rig)
    rig.stop()
