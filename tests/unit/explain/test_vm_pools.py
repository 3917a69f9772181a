"""Pods whose Domain has artifacts or a network."""

import pytest

from dra_driver.domains.spec import selector_for
from dra_driver.kube.resources import DOMAINS
from dra_driver.model.devices import Device, Shared
from tests.unit.explain.test_on_node import CRASHING, CREATING, FAILED_PREPARE, LAB, RUNNING, placed
from tests.unit.explain.world import assert_names, in_state, kvm, wish

UNDER_CRUN = "error executing hook `/state/tap/dra-tap-hook` (exit code: 1)"


def hook_failed(world, pod, container, reason):
    message = f"dra.hypervisor can't make tap tap0: {reason}"
    world.event(pod, "HookFailed", message, annotations={"dra.hypervisor/container": container})


def slots(**attributes):
    return Device("domain", "domain", attributes, shared=Shared(2))


def needing(attribute):
    return wish("domain.dra.hypervisor", selector_for(attribute)["cel"]["expression"])


def test_a_download_is_a_wait_and_its_failure_has_a_fix(world):
    world.node("a", kvm(), slots(network=True, artifacts=True))
    world.add(DOMAINS, "lab")
    pod = placed(world, CREATING, [LAB])

    progress = 'the download of domain "lab", which goes on: artifact "disk" has 1 B of 4 B (25%)'
    world.event(pod, FAILED_PREPARE, f"timed out waiting for {progress}")
    assert_names(world.explain(), "waiting", "25%")

    world.event(pod, FAILED_PREPARE, 'artifact "disk" of domain "lab": 404: check the url')
    assert_names(world.explain(), "artifact-failed", "on its last try")
    assert world.explain().fix.startswith("check the url. The pod can stay")


def test_an_agent_without_sources_cannot_serve_artifacts(world):
    world.node("a", kvm(), slots(network=True))
    world.add(DOMAINS, "lab", spec={"artifacts": [{"name": "disk"}]})

    assert_names(world.asking(needing("artifacts")), "not-offered", "artifacts.sources")
    placed(world, RUNNING, [LAB])
    assert_names(world.explain(), "not-offered", "to keep claims off such nodes, select on")


@pytest.mark.parametrize(
    ("attribute", "spec", "words"),
    [
        ("egress", {"egress": {}}, "egress"),
        ("cloudInit", {"cloudInit": {}}, "cloudInit"),
        ("decompress", {"artifacts": [{"name": "a", "decompress": "xz"}]}, "decompress"),
        ("registries", {"artifacts": [{"name": "a", "url": "oci://a/b"}]}, "an oci:// url"),
    ],
)
def test_an_older_agent_is_named_for_a_field_that_it_would_ignore(world, attribute, spec, words):
    world.node("a", kvm(), slots(network=True, artifacts=True))
    world.add(DOMAINS, "lab", spec=spec)

    explained = world.asking(needing(attribute))
    assert_names(explained, "not-offered", f"has {words}, and the agent on a")
    placed(world, RUNNING, [LAB])
    assert_names(world.explain(), "not-offered", "upgrade that node's agent")


def test_a_node_that_cannot_encrypt_is_named_with_the_module(world):
    world.node("a", Device("tap", "tap", shared=Shared(2)), kinds={"tap": {}})

    tap = wish("tap.dra.hypervisor", selector_for("wireguard")["cel"]["expression"])

    answer = world.asking(tap)
    assert_names(answer, "not-offered", "a can't encrypt it")
    assert answer.fix.startswith("load the kernel module wireguard")


def test_a_container_with_a_vfio_device_is_told_that_it_lacks_a_memory_limit(world):
    entry = {"name": "nic", "vendor": "8086", "device": "10d3", "classicName": "example.com/nic"}
    world.node("a", kinds={"vfio": {"devices": [entry]}})
    on_node = {"nodeName": "a", "status": RUNNING}

    def warnings(**limits):
        steps = world.limited_to({"example.com/nic": 1, **limits}, **on_node).steps
        return [step["found"] for step in steps if step["stage"] == "memory"]

    assert warnings(memory="1Gi") == []
    assert 'container "main" has no memory limit' in warnings()[0]

    world.pages["/log"] = {"line": "vfio_dma_map = -12"}
    answer = world.limited_to({"example.com/nic": 1}, nodeName="a", status=CRASHING)
    assert_names(answer, "no-memory-limit", "vfio_dma_map = -12")
    assert answer.fix.endswith("make the pod again")


def test_a_tenant_is_told_why_a_tap_cannot_be_made(world):
    message = "hook: dra.hypervisor can't make tap tap0: its subnet overlaps: choose another"
    placed(world, in_state(state={"terminated": {"exitCode": 128, "message": message}}))
    world.be_a_tenant()

    answer = world.explain()

    assert_names(answer, "tap-failed", "can't start without tap tap0: its subnet overlaps")
    assert answer.fix.startswith("choose another. If you change the pod's spec")


@pytest.mark.parametrize(
    "state",
    [
        {"terminated": {"exitCode": 128, "message": UNDER_CRUN}},  # as containerd reports it
        {"waiting": {"reason": "CreateContainerError", "message": UNDER_CRUN}},  # and CRI-O
    ],
)
def test_under_crun_the_reason_comes_from_the_containers_latest_event(world, state):
    pod = placed(world, in_state(state=state))
    world.be_a_tenant()
    assert_names(world.explain(), "tap-failed", "neither the runtime nor an Event of the pod says")

    hook_failed(world, pod, "main", "the helper is down: check its pod")
    hook_failed(world, pod, "main", "its subnet overlaps: choose another")
    hook_failed(world, pod, "other", "its MTU is too high: lower it")

    answer = world.explain()
    assert_names(answer, "tap-failed", "can't start without tap tap0: its subnet overlaps")
    assert answer.fix.startswith("choose another. If you change the pod's spec")


def test_a_hook_that_failed_earlier_is_not_blamed_for_a_later_exit(world):
    ended = {"exitCode": 3, "message": "the webhook is down"}
    pod = placed(world, in_state(state={"terminated": ended}))
    hook_failed(world, pod, "main", "the helper is down: check its pod")

    assert_names(world.explain(), "container", "ended with status 3")
