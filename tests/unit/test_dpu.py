"""DPU functions, from a vendor plugin that is a real gRPC server."""

import json
import socket
from contextlib import contextmanager

import grpc
import pytest

from dra_driver.agent.classic.holders import CHECKPOINT
from dra_driver.kinds.dpu.wire import dpu_vendor_pb2 as wire
from dra_driver.testing.host import add_interface, add_pci_function
from dra_driver.testing.kind_demos import VendorPlugin
from dra_driver.testing.node import wait_for
from tests.support.rig import ALONE
from tests.unit.diagnosis.clinic import Clinic

DPU = "openshift.io/dpu"
SOCKET = "/run/dpu-daemon/vendor-plugin/vendor-plugin.sock"
A, B, C = "0000:3b:00.2", "0000:3b:00.3", "0000:3b:00.4"
OLD_SERVICE, NEW_SERVICE = "Vendor.DeviceService", "opi_api.lifecycle.v1alpha1.DeviceService"


@pytest.fixture
def start_vendor():
    started = []

    def start(host, *ids, service=NEW_SERVICE):
        started.append(VendorPlugin(host.path(SOCKET), service))
        for one in ids:
            started[-1].offer(one)
        started[-1].start()
        return started[-1]

    yield start
    for vendor in started:
        vendor.stop()


def problems(devices):
    return {one.attributes["k8s.cni.cncf.io/deviceID"]: one.problem for one in devices.values()}


def test_the_vendors_message_is_read_by_the_operators_field_numbers():
    device = b"\x0a\x01a" + b"\x12\x07Healthy" + b"\x1a\x03\x0a\x011"
    entry = b"\x0a\x01k" + b"\x12" + bytes([len(device)]) + device

    found = wire.DeviceListResponse.FromString(b"\x0a" + bytes([len(entry)]) + entry).devices["k"]

    assert (found.ID, found.health, found.topology.node) == ("a", "Healthy", "1")


def test_classic_pods_get_their_own_ids_and_only_those_that_are_known_and_well(rig, start_vendor):
    vendor = start_vendor(rig.host, A, B)
    vendor.offer(C, numa_node="1")
    rig.run(kinds=ALONE | {"dpu": {"pollInterval": "50ms"}}, rescanInterval="1h")
    plugin = rig.classic(DPU)

    replies = plugin.allocate([B, A], [C])

    assert plugin.path.name == "sriovNet.sock"
    assert [reply.envs for reply in replies] == [{"NF-DEV": f"{B},{A},"}, {"NF-DEV": f"{C},"}]
    assert [[node.ID for node in one.topology.nodes] for one in plugin.devices] == [[], [], [1]]

    vendor.offer(A, "Unhealthy")
    vendor.drop(B)
    wait_for("the changes", lambda: (plugin.healthy, len(plugin.devices)) == ([C], 2))
    for refused, reason in ((A, 'calls it "Unhealthy"'), (B, "has no device")):
        with pytest.raises(grpc.RpcError) as refusal:
            plugin.allocate([refused])
        assert reason in refusal.value.details()


def test_new_interfaces_are_published_and_held_ones_keep_their_names(rig, start_vendor):
    rig.run(kinds=ALONE | {"dpu": {"serve": "dra"}})
    assert "is not there" in rig.wait_until_ready()
    add_interface(rig.host, "ens1v0", add_pci_function(rig.host, A, "pci0000:3a", numa_node=1))
    add_interface(rig.host, "ens1v1", add_pci_function(rig.host, B, "pci0000:3a"))
    vendor = start_vendor(rig.host, "ens1v0", "ens1v1")

    before = rig.wait_for_devices(["dpu-ens1v0", "dpu-ens1v1"])
    claim = rig.claim({"nf": "dpu-ens1v0"})
    one = rig.prepare(claim)

    assert before["dpu-ens1v0"]["attributes"] == {
        "kind": {"string": "dpu"},
        "k8s.cni.cncf.io/deviceID": {"string": "ens1v0"},
        "k8s.cni.cncf.io/resourceName": {"string": DPU},
        "resource.kubernetes.io/pciBusID": {"string": A},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0000:3a"},
        "numaNode": {"int": 1},
        "resource.kubernetes.io/numaNode": {"int": 1},
    }

    rig.stop()
    rig.host.remove("/sys/class/net/ens1v0")
    vendor.drop("ens1v0")
    vendor.offer("ens1v2")
    rig.run()

    after = rig.wait_for_devices([*before, "dpu-ens1v2"])
    assert after["dpu-ens1v0"] == before["dpu-ens1v0"]
    assert rig.prepare(claim) == one
    assert rig.container(one).env["NF-DEV"] == "ens1v0,"
    other = rig.prepare(rig.claim({"nf": "dpu-ens1v1"}))
    for ids in (one + other, other + one):
        assert {"ens1v0", "ens1v1"} <= set(rig.container(ids).env.values())

    rig.unprepare(claim)
    rig.wait_for_devices(["dpu-ens1v1", "dpu-ens1v2"])


def test_a_hung_vendor_delays_no_other_kind(rig, start_vendor):
    vendor = start_vendor(rig.host, A)
    vendor.answering.clear()
    rig.run(kinds={"dpu": {"timeout": "9s"}})

    assert rig.run_claim(rig.claim({"vm": "kvm-0"})).nodes
    assert rig.classic("hyperlight.dev/hypervisor").healthy
    assert "dpu: not scanned yet" in rig.http("/readyz")[1]

    vendor.answering.set()
    wait_for("the function", lambda: rig.classic(DPU).healthy == [A])


def test_devices_go_unhealthy_while_the_vendor_hangs_or_is_gone_even_across_a_restart(
    harness, start_vendor
):
    vendor = start_vendor(harness.host, A)
    assert problems(harness.start("dpu")) == {A: None}

    vendor.answering.clear()
    assert "did not answer in 0.2 s" in problems(harness.start("dpu", {"timeout": "200ms"}))[A]
    vendor.stop()
    assert "is not there" in problems(harness.start("dpu"))[A]

    vendor.start()
    assert problems(harness.scan()) == {A: None}


def test_a_held_function_that_has_left_the_bus_is_unhealthy(harness, start_vendor):
    add_pci_function(harness.host, A, "pci0000:3a")
    vendor = start_vendor(harness.host, A)
    harness.start("dpu")
    harness.held_ids = {A}

    vendor.drop(A)
    assert problems(harness.scan()) == {A: None}
    harness.host.remove(f"/sys/bus/pci/devices/{A}")
    assert problems(harness.scan()) == {A: "the vendor plugin no longer lists it"}


def test_odd_ids_get_distinct_names_and_those_that_would_break_nf_dev_are_left_out(
    harness, start_vendor
):
    usable = ["eth_0", "eth-0", "ETH.0", "x" * 63]
    start_vendor(harness.host, *usable, "a,b", "../c").offer("eth-0", numa_node="-1")

    devices = harness.start("dpu")

    assert problems(devices) == dict.fromkeys(usable)
    assert devices["dpu-eth-0"].numa_node is None
    assert 'left out ["../c", "a,b"]' in harness.offer.note


@pytest.mark.parametrize("services", [(OLD_SERVICE, NEW_SERVICE), (NEW_SERVICE, OLD_SERVICE)])
def test_the_vendor_is_found_under_either_service_name_and_may_change_it(
    harness, start_vendor, services
):
    vendor = start_vendor(harness.host, A, service=services[0])
    assert problems(harness.start("dpu")) == {A: None}

    vendor.stop()
    start_vendor(harness.host, A, B, service=services[1])

    assert problems(harness.scan()) == {A: None, B: None}


def test_a_server_with_neither_service_is_told_apart_from_a_failing_vendor(harness, start_vendor):
    start_vendor(harness.host, A, service="Other.DeviceService")

    assert harness.start("dpu") == {}
    assert f"neither {NEW_SERVICE} nor {OLD_SERVICE}" in harness.offer.note


@pytest.mark.parametrize("service", [OLD_SERVICE, NEW_SERVICE])
def test_no_error_from_the_vendor_makes_a_device_vanish(harness, start_vendor, service):
    vendor = start_vendor(harness.host, A, service=service)
    harness.start("dpu")

    for code in set(grpc.StatusCode) - {grpc.StatusCode.OK}:
        vendor.error = code
        assert problems(harness.scan())[A], code
    vendor.error = None

    assert problems(harness.scan()) == {A: None}


def test_a_setting_chooses_whether_the_vendors_verdict_counts(harness, start_vendor):
    vendor = start_vendor(harness.host)
    for address, health in ((A, "Unhealthy"), (B, "Unhealthy"), (C, "")):
        add_pci_function(harness.host, address, "pci0000:3a")
        vendor.offer(address, health)
    verdict = 'the vendor plugin calls it "Unhealthy"'
    assert problems(harness.start("dpu")) == {A: verdict, B: verdict, C: None}
    harness.held_ids = {B}
    vendor.drop(B)

    assert problems(harness.start("dpu", {"trustVendorHealth": False})) == dict.fromkeys([A, B, C])

    vendor.stop()
    assert all(problems(harness.scan()).values())


def test_doctor_names_the_setting_when_the_vendor_calls_functions_unhealthy(
    rig, server, start_vendor
):
    clinic = Clinic(rig, server)
    start_vendor(rig.host).offer(A, "Unhealthy")
    rig.run(kinds=ALONE | {"dpu": {}}).wait_for_log("calls it")
    clinic.install(kinds=ALONE | {"dpu": {}})
    clinic.agent_pod()

    for ask in (clinic.expect, clinic.expect_from_afar):
        assert "kinds.dpu.trustVendorHealth" in ask("devices", "broken", "Unhealthy")["fix"]


@contextmanager
def operators_plugin(rig, name="dpuNet.sock"):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(rig.kubelet.root / "device-plugins" / name))
        listener.listen(1000)
        yield


@pytest.mark.parametrize("name", ["sriovNet.sock", "dpuNet.sock"])
def test_the_classic_route_stands_by_while_the_operators_plugin_answers(rig, start_vendor, name):
    start_vendor(rig.host, A)
    with operators_plugin(rig, name):
        rig.run(kinds=ALONE | {"dpu": {}}).wait_for_log(f"standing by for {DPU}")
        assert "standing by" in rig.wait_until_ready()
        assert rig.kubelet.registrations == []

    assert rig.classic(DPU).healthy == [A]


def test_an_operators_plugin_that_comes_later_is_neither_overruled_nor_cut_off(rig, start_vendor):
    vendor = start_vendor(rig.host, A)
    rig.run(kinds=ALONE | {"dpu": {}})
    first = rig.classic(DPU)

    with operators_plugin(rig):
        rig.agent.wait_for_log(f"standing by for {DPU}")
        vendor.offer(B)
        rig.agent.wait_for_log("2 of 2 devices healthy")
        assert "standing by" in rig.wait_until_ready()
        assert (first.healthy, rig.kubelet.registrations) == ([A], [DPU])

    wait_for("a second registration", lambda: rig.kubelet.classic[DPU] is not first)
    assert rig.classic(DPU).healthy == [A, B]


def test_claims_wait_while_the_operators_plugin_answers_and_doctor_says_what_to_do(
    rig, server, start_vendor
):
    clinic, kinds = Clinic(rig, server), ALONE | {"dpu": {"serve": "dra"}}
    start_vendor(rig.host, "ens1v0")
    clinic.install(kinds=kinds)
    clinic.agent_pod()
    with operators_plugin(rig):
        rig.run(kinds=kinds).wait_for_log(f"a plugin for {DPU} still answers")

        assert rig.published() == {}
        assert "has no switch" in clinic.expect("rivals", "broken", "dpuNet.sock")["fix"]
        clinic.expect_from_afar("devices", "warning", "has no switch")

    rig.wait_for_devices(["dpu-ens1v0"])


def test_a_pod_of_the_operators_plugin_does_not_make_the_agent_register_an_empty_list(
    rig, start_vendor
):
    start_vendor(rig.host, A)
    entry = {"PodUID": "some-pod", "ResourceName": DPU, "DeviceIDs": [A]}
    checkpoint = rig.kubelet.root / "device-plugins" / CHECKPOINT
    checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": [entry]}}))

    with operators_plugin(rig):
        rig.run(kinds=ALONE | {"dpu": {"serve": "dra"}}).wait_for_log(f"standing by for {DPU}")

        assert rig.kubelet.registrations == []
