"""Ill health reaches every route, and recovery needs no one's help."""

import os
from pathlib import Path

import pytest

from dra_driver.agent.kubelet.wire.health_pb2 import HEALTHY, UNHEALTHY
from dra_driver.kinds.hypervisor import Health, judge, why_no_hypervisor
from dra_driver.model.errors import ClaimError
from dra_driver.model.host import Host
from dra_driver.testing.host import SimulatedHost
from dra_driver.testing.node import wait_for
from tests.support.rig import HYPERLIGHT

ONE_SLOT = {"hypervisor": {"slots": 1, "classicCount": 2}, "domain": {"slots": 1}}
CARDS = ONE_SLOT | {"scripted": {"serve": "dra"}}


def next_report(stream, name, health):
    for message in stream:
        for device in message.devices:
            if (device.device.device_name, device.health) == (name, health):
                return device
    raise AssertionError("the stream ended")


@pytest.mark.parametrize("version", ["v1", "v1alpha1"])
def test_a_failing_probe_withdraws_the_device_on_both_routes_until_it_passes(rig, version):
    rig.run(kinds=ONE_SLOT)
    rig.wait_for_devices(["kvm-0", "domain-0"])
    classic, stream = rig.classic(HYPERLIGHT), rig.plugin().health(version)
    assert next_report(stream, "kvm-0", HEALTHY).device.pool_name == rig.name

    rig.host.remove("/sys/class/misc/kvm")

    assert "load the kvm_intel or kvm_amd module" in next_report(stream, "kvm-0", UNHEALTHY).message
    rig.wait_for_devices(["domain-0"])
    wait_for("unhealthy ids", lambda: len(classic.devices) == 2 and not classic.healthy)
    with pytest.raises(ClaimError, match="kvm is unhealthy"):
        rig.prepare(rig.claim({"vm": "kvm-0"}))

    rig.host.add_hypervisor()

    next_report(stream, "kvm-0", HEALTHY)
    rig.wait_for_devices(["kvm-0", "domain-0"])
    wait_for("healthy ids", lambda: classic.healthy == ["kvm-0", "kvm-1"])


def test_an_allocation_in_the_other_form_still_gets_health(rig):
    rig.run(kinds=ONE_SLOT)
    rig.prepare(rig.claim({"vm": "kvm"}))
    rig.host.remove("/dev/kvm")

    assert "is gone" in next_report(rig.plugin().health(), "kvm", UNHEALTHY).message


def test_with_no_hypervisor_the_agent_is_ready_says_why_and_serves_one_that_appears(rig):
    rig.host.remove("/dev/kvm")
    rig.run(kinds=ONE_SLOT).wait_for_log("load the kvm_intel module")
    assert "no hypervisor" in rig.wait_until_ready()
    assert rig.kubelet.registrations == []

    rig.host.add_hypervisor("mshv")

    assert rig.wait_for_devices(["mshv-0", "domain-0"])["mshv-0"]["attributes"]["type"] == {
        "string": "mshv"
    }
    assert rig.classic(HYPERLIGHT).healthy == ["mshv-0", "mshv-1"]


def test_a_kind_that_fails_is_unhealthy_alone(rig, cards):
    cards(1)
    rig.run(kinds=CARDS)
    rig.wait_for_devices(["kvm-0", "domain-0", "card-0"])

    cards(1, scan="fail")

    rig.wait_for_devices(["kvm-0", "domain-0"])
    assert "the bus is on fire" in next_report(rig.plugin().health(), "card-0", UNHEALTHY).message
    cards(1)
    rig.wait_for_devices(["kvm-0", "domain-0", "card-0"])


def test_a_kind_that_hangs_holds_up_neither_the_others_nor_the_stop(rig, server, cards):
    cards(scan="hang")
    rig.run(kinds=CARDS)

    rig.wait_for_devices(["kvm-0", "domain-0"])
    assert rig.classic(HYPERLIGHT).healthy
    assert rig.prepare(rig.claim({"vm": "kvm-0"}))
    rig.stop()


def test_hundreds_of_health_streams_do_not_starve_prepare(rig, server):
    rig.run(kinds=ONE_SLOT)
    streams = [rig.plugin().health() for _ in range(200)]
    assert all(next(stream) for stream in streams)

    assert rig.prepare(rig.claim({"vm": "kvm-0"}))


@pytest.fixture
def host(tmp_path):
    host = SimulatedHost(tmp_path)
    host.create()
    host.add_hypervisor()
    return host


def test_a_node_that_the_agent_may_not_probe_is_judged_by_sysfs(host):
    assert judge(host, "kvm") == Health(problem=None, probed=False)
    host.write("/sys/class/misc/kvm/dev", "10:232")
    assert "is device 1:3, not the driver's 10:232" in judge(host, "kvm").problem
    host.write("/dev/kvm", "")
    assert "is not a character device" in judge(host, "kvm").problem


@pytest.mark.parametrize(
    ("flags", "fix"),
    [("svm", "kvm_amd"), ("hypervisor", "nested virtualisation"), ("fpu", "in the firmware")],
)
def test_the_reason_for_no_hypervisor_names_the_fix(host, flags, fix):
    host.write("/proc/cpuinfo", f"flags\t: {flags}\n")
    assert fix in why_no_hypervisor(host)


@pytest.mark.skipif(not os.access("/dev/kvm", os.R_OK | os.W_OK), reason="needs a usable /dev/kvm")
def test_the_real_kvm_is_probed_with_an_empty_vm():
    verdict = judge(Host(Path("/")), "kvm")
    if not verdict.probed and verdict.problem is None:
        pytest.skip("a device cgroup forbids opening /dev/kvm")

    assert verdict.problem is None
    assert verdict.attributes["apiVersion"] == 12
    assert verdict.attributes["maxVcpus"] >= 1
