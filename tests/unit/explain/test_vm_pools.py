"""Pods whose Domain has artifacts or a network. The lab's tests cover a tap that can't be made."""

from dra_driver.domains.spec import selector_for
from dra_driver.kube.resources import DOMAINS
from dra_driver.model.devices import Device, Shared
from tests.unit.explain.test_on_node import CREATING, FAILED_PREPARE, LAB, RUNNING, placed
from tests.unit.explain.world import assert_names, kvm, wish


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


def test_a_container_with_a_vfio_device_is_told_that_it_lacks_a_memory_limit(world):
    entry = {"name": "nic", "vendor": "8086", "device": "10d3", "classicName": "example.com/nic"}
    world.node("a", kinds={"vfio": {"devices": [entry]}})
    on_node = {"nodeName": "a", "status": RUNNING}

    def warnings(**limits):
        steps = world.limited_to({"example.com/nic": 1, **limits}, **on_node).steps
        return [step["found"] for step in steps if step["stage"] == "memory"]

    assert warnings(memory="1Gi") == []
    assert 'container "main" has no memory limit' in warnings()[0]
