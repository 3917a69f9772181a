"""Pods with classic resources that have no node yet."""

import pytest

from dra_driver.kube.resources import CLASSES
from dra_driver.model.devices import Device
from tests.support.rig import HYPERLIGHT
from tests.unit.explain.world import assert_names, in_state, kvm, refused, wish

ONE = {HYPERLIGHT: "1"}
NO_CPU = refused("0/1 nodes are available: 1 Insufficient cpu.")


def container(amount, **more):
    return {"name": "c", "resources": {"limits": {HYPERLIGHT: str(amount), "cpu": "1"}}, **more}


@pytest.mark.parametrize("version", ["v1", None])
def test_the_pods_that_hold_a_resource_are_named_and_those_that_ended_are_not(world, version):
    world.serve(version)
    world.node("a", classic={HYPERLIGHT: "1k"})
    for name, phase in (("holder", "Running"), ("done", "Succeeded")):
        elsewhere = {"metadata": {"namespace": "other"}, "status": in_state(phase)}
        world.pod(name, limits={HYPERLIGHT: "999"}, nodeName="a", **elsewhere)

    assert_names(world.limited_to(ONE, status=NO_CPU), "unschedulable")
    assert_names(world.limited_to({HYPERLIGHT: "2"}), "taken", "2 needed), by pod other/holder.")
    assert_names(world.limited_to({HYPERLIGHT: "1001"}), "too-few", "1000 in all")


@pytest.mark.parametrize(
    ("first", "need"),
    [
        ([container(2)], 3),
        ([container(5)], 5),
        ([container(2, restartPolicy="Always")], 5),
        ([container(2, restartPolicy="Always"), container(4)], 6),
    ],
)
def test_init_containers_count_as_the_scheduler_counts_them(world, first, need):
    world.node("a", classic=ONE)
    world.pod(initContainers=first, containers=[container(1), container(2)])

    assert_names(world.explain(), "too-few", f"needs {need} {HYPERLIGHT}")


def test_devices_that_are_listed_and_not_allocatable_are_unhealthy(world):
    world.node(
        "a", classic={HYPERLIGHT: "0", "x.io/y": "1"}, listed={HYPERLIGHT: "4", "x.io/y": "2"}
    )
    world.report_ill("a", "hypervisor kvm: /dev/kvm is gone")

    assert_names(world.limited_to(ONE), "unhealthy", "(hypervisor kvm: /dev/kvm is gone)")
    assert_names(world.limited_to({"x.io/y": "2"}), "unhealthy", "its device plugin's log")


def test_a_departed_agents_devices_are_not_unhealthy(world):
    world.node("a", classic={HYPERLIGHT: "0"}, listed=ONE, kinds=False)

    assert_names(world.limited_to(ONE), "no-agent")
    assert_names(world.limited_to({"x.io/y": "1"}), "not-offered", "check the name")


def test_a_kind_that_is_served_by_dra_alone(world):
    entry = {
        "name": "fuse",
        "paths": ["/dev/fuse"],
        "classicName": "example.com/fuse",
        "serve": "dra",
    }
    kinds = {"hostDevices": [entry], "hypervisor": {"serve": "dra"}}
    world.node("a", kvm(), Device("fuse", "fuse"), listed=ONE, kinds=kinds)

    assert_names(world.limited_to(ONE), "dra-only", 'a claim of class "dra.hypervisor"')
    assert_names(world.limited_to({"example.com/fuse": "1"}), "dra-only", '"fuse.dra.hypervisor"')


def test_a_name_that_is_missing_for_another_reason_is_not_blamed_on_the_route(world):
    world.node("a", kvm(), listed=ONE)
    world.pages["/proxy/status"] = {"checks": [{"name": HYPERLIGHT, "detail": "standing by"}]}

    assert_names(world.limited_to(ONE), "not-offered", "the agent says: standing by")
    assert_names(world.limited_to({"devices.kubevirt.io/kvm": "1"}), "not-offered", "vm.kubevirt")


def test_a_config_of_a_newer_release_leaves_the_slices_to_go_by(world):
    world.node("a", kvm(), kinds={"quantum": {}})

    assert_names(world.limited_to(ONE), "dra-only")
    assert_names(world.limited_to({"openshift.io/dpu": "1"}), "not-offered", "devices` says why")


def test_dra_alone_on_a_cluster_without_it(world):
    world.serve(None)
    world.node("a", kinds={"hypervisor": {"serve": "DRA"}})

    assert_names(world.limited_to(ONE), "dra-only", "this cluster has no DRA")


@pytest.mark.parametrize(
    ("version", "cause", "words"),
    [("v1.36.0", "taken", "by pod other/first"), ("v1.34.3", "dra-only", "does not map")],
)
def test_a_mapped_name_is_met_from_its_class(world, version, cause, words):
    world.pages["/version"] = {"gitVersion": version}
    selectors = wish("", 'device.driver == "dra.hypervisor"')["selectors"]
    world.add(CLASSES, "mapped", spec={"extendedResourceName": HYPERLIGHT, "selectors": selectors})
    world.node("a", kvm(1), classic={HYPERLIGHT: "0"}, kinds={"hypervisor": {"serve": "dra"}})
    world.hold("first", "a", "kvm-0")

    assert_names(world.limited_to(ONE), cause, words)
    assert_names(world.limited_to({"deviceclass.resource.kubernetes.io/mapped": "1"}), "taken")


def test_a_quota_may_refuse_the_claim_for_a_mapped_name(world):
    selectors = wish("", 'device.driver == "dra.hypervisor"')["selectors"]
    world.add(CLASSES, "mapped", spec={"extendedResourceName": HYPERLIGHT, "selectors": selectors})
    world.node("a", kvm())
    status = refused('running PreBind plugin "DynamicResources": forbidden: exceeded quota: team')

    assert_names(world.limited_to(ONE, status=status), "quota", "exceeded quota: team")
