"""What cluster-autoscaler would make of our slices. Its formula was read, and it was not run."""

import re

import pytest
import yaml

from dra_driver.kube.resources import CONFIG_MAPS, NODES
from dra_driver.model.devices import slot_names
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.fixtures import REPOSITORY
from tests.support.rig import HYPERLIGHT
from tests.unit.test_scheduler_versions import SHARED, SLOTS, probe_again

PAGE = (REPOSITORY / "docs/autoscaling.md").read_text()
ROWS = [  # what the node has, and how many pods hold all of it
    ("No pod with a claim", SHARED, 0),
    ("One pod with a hypervisor", SHARED, 1),
    ("60 such pods", SHARED, 60),
    ("One pod with a Domain, and has no", ["domain"], 1),
]


def utilization(devices, allocated):
    """`calculatePoolUtil` in simulator/dynamicresources/utils/utilization.go, for a node's pool."""
    return len(set(devices) & set(allocated)) / len(devices)


def start_autoscaler(api, namespace="kube-system"):
    metadata = {"namespace": namespace, "name": "cluster-autoscaler-status"}
    return api.create(CONFIG_MAPS, {"metadata": metadata})


@pytest.fixture(autouse=True)
def consumable_capacity(server):
    server.shares = True


@pytest.mark.parametrize(("row", "devices", "pods"), ROWS)
@pytest.mark.parametrize(("column", "config"), [(1, {}), (2, {"keepSlots": False})])
def test_the_scores_are_those_of_the_docs(rig, row, devices, pods, column, config):
    start_autoscaler(rig.api)
    rig.api.patch(NODES, rig.node_object, {"status": {"allocatable": {"pods": "110"}}})
    if "kvm" not in devices:
        rig.host.remove("/dev/kvm")
    rig.run(**config)
    published = wait_for("the slices", rig.published)

    allocated = [
        device if device in published else slot
        for device in devices
        for slot in slot_names(device, pods)
    ]

    documented = re.search(rf"^\| {row}.*\| (\S+) \| (\S+) \|$", PAGE, re.MULTILINE)[column]
    assert round(utilization(published, allocated), 2) == float(documented)


def test_the_pool_in_the_docs_serves_classic_names_and_publishes_no_slice(rig):
    [example] = re.findall(r"```yaml\n(pools:.*?)```", PAGE, re.DOTALL)
    rig.run()
    rig.wait_for_devices(SHARED)

    rig.host.add_node("/dev/net/tun")
    rig.reload(**yaml.safe_load(example)["pools"][-1]["config"])

    wait_for("no slice, not even an empty one", lambda: not rig.api.slices(rig.name))
    assert rig.classic(HYPERLIGHT).healthy


def test_a_tenant_cannot_pose_as_the_autoscaler(rig):
    start_autoscaler(rig.api, rig.namespace)
    rig.run()

    rig.wait_for_devices(SHARED)


@pytest.mark.parametrize(("status", "expected"), [(403, SHARED), (503, SLOTS)])
def test_a_refusal_means_no_autoscaler_and_an_outage_is_waited_out(rig, server, status, expected):
    start_autoscaler(rig.api)
    failures = [Reply(status, {})]
    server.intercept = lambda one: failures.pop() if "configmaps" in one.path and failures else None
    rig.run()

    assert wait_for("the slices", rig.published).keys() == set(expected)


def test_the_slots_stay_while_the_autoscaler_restarts(rig, server):
    status = start_autoscaler(rig.api)
    rig.run()
    rig.wait_for_devices(SLOTS)

    rig.api.delete(CONFIG_MAPS, status)
    probe_again(rig, server)
    rig.reload(kinds={"domain": {"slots": 1}})

    rig.wait_for_devices([*slot_names("kvm", 4), "domain-0"])
