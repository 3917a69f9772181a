"""No request can crash the scheduler of Kubernetes 1.34 through our slices."""

import pytest

from dra_driver.agent.dra.slices import SliceFeatures, device_lists
from dra_driver.kube.resources import NODES
from dra_driver.model.devices import Device, Shared, slot_names
from dra_driver.model.releases import scheduler_may_overrun_slices
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for

SHARED = ["kvm", "domain"]
SLOTS = [*slot_names("kvm", 4), *slot_names("domain", 4)]


@pytest.fixture(autouse=True)
def consumable_capacity(server):
    server.shares = True


def set_kubelet(rig, version):
    status = {"status": {"nodeInfo": {"kubeletVersion": version}}}
    rig.api.call("PATCH", f"/api/v1/nodes/{rig.name}/status", status)


def probe_again(rig, server):
    """An agent asks anew what the cluster has once its watch has broken."""
    wait_for(
        "a watch for the restart to break",
        lambda: any("slices" in one.path and "watch" in one.query for one in server.requests),
    )
    server.stop()
    server.requests.clear()
    server.start()
    rig.api.patch(NODES, rig.node_object, {"metadata": {"labels": {"look": "again"}}})
    wait_for("a new probe", lambda: any(one.path == "/version" for one in server.requests))


@pytest.mark.parametrize(
    ("api_server", "kubelet", "at_risk"),
    [
        ("v1.34.0", "v1.34.0", True),
        ("v1.34.11-eks-3025e55", "v1.33.5-eks-113cf36", True),
        ("v1.34.1+k3s1", "", True),
        ("v1.35.0-alpha.1.20+0123abc", "", True),
        ("v0.0.0-master+$Format:%H$", "", True),
        ("", "v1.36.0", True),
        ("v1.35.2", "v1.34.3", True),
        ("v1.35.0-alpha.2", "", False),
        ("v1.35.0-gke.1340000", "v1.35.0-gke.1340000", False),
        ("v1.35.1+rke2r1", "", False),
        ("v1.36.0", "v1.34.3", False),
        ("v1.100.0", "", False),
    ],
)
def test_a_scheduler_is_trusted_only_where_it_must_have_the_fix(api_server, kubelet, at_risk):
    assert scheduler_may_overrun_slices(api_server, kubelet) == at_risk


def test_slots_are_kept_until_the_upgrade_from_1_34_has_reached_the_node(rig, server):
    server.version = "v1.34.3-eks-3025e55"
    set_kubelet(rig, "v1.34.3")
    rig.run()
    rig.wait_for_devices(SLOTS)

    server.version = "v1.35.1"
    probe_again(rig, server)
    rig.reload(kinds={"domain": {"slots": 1}})
    rig.wait_for_devices([*slot_names("kvm", 4), "domain-0"])

    set_kubelet(rig, "v1.35.1")
    rig.wait_for_devices(SHARED)


def test_slots_are_kept_where_the_version_is_hidden(rig, server):
    server.intercept = lambda request: Reply(403, {}) if request.path == "/version" else None
    rig.run()

    rig.wait_for_devices(SLOTS)


def test_a_failure_to_read_the_version_is_tried_again(rig, server):
    failures = [Reply(503, {})]
    server.intercept = lambda one: failures.pop() if one.path == "/version" and failures else None
    rig.run()

    rig.wait_for_devices(SHARED)
    assert not failures


def test_a_claim_keeps_the_shared_device_when_the_slots_come_back(rig, server):
    server.version = "v1.34.3"
    rig.run(keepSlots=False)
    rig.wait_for_devices(SHARED)
    share = {"device": "kvm", "shareID": "0c8a2d0e-57a3-4b7c-9d3a-6e1f5b2c4a90"}
    claim = rig.claim({"vm": [share]})
    ids = rig.prepare(claim)
    rig.stop()

    rig.configure()
    rig.run()

    rig.wait_for_devices(set(SLOTS) - {"kvm-3"})
    assert rig.prepare(claim) == ids
    assert "/dev/kvm" in rig.container(ids).nodes
    rig.unprepare(claim)
    rig.wait_for_devices(SLOTS)


@pytest.mark.parametrize("problem", [None, "it is gone"])
def test_no_slice_of_several_is_shorter_than_the_largest_request(problem):
    features = SliceFeatures(taints=True, short_slices=False)
    for count in range(1, 300):
        device = Device("kvm", "hypervisor", shared=Shared(count), problem=problem)

        lists = device_lists([device], features)

        assert [entry["name"] for one in lists for entry in one] == slot_names("kvm", count)
        assert all(min(count, 32) <= len(one) <= (64 if problem else 128) for one in lists)
