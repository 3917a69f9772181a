"""A real kube-scheduler with consumable capacity, on the slices that the agent publishes."""

import pytest

from benchmarks.scale.population import NO_TAINTS, add_classes
from dra_driver.kube.resources import CLAIMS, PODS
from dra_driver.model.devices import slot_names
from dra_driver.model.names import DRIVER
from dra_driver.model.releases import version_of
from dra_driver.testing.node import wait_for
from tests.contract.real_server import RealServer

GATES = "--feature-gates=DRAConsumableCapacity=true"
NO_DOMAINS = {"domain": {"enabled": False}}


@pytest.fixture
def real_server(tmp_path):
    with RealServer(tmp_path, GATES, NO_TAINTS) as server:
        if version_of(server.client.call("GET", "/version")["gitVersion"])[:2] != (1, 34):
            pytest.skip("only the scheduler of 1.34 has the fault")
        add_classes(server.client)
        yield server


@pytest.fixture
def ask_for(real_server, rig, tmp_path):
    """Make a pod that asks for so many hypervisors, and return what a scheduler does with it."""

    def outcome():
        if "index out of range" in (tmp_path / "kube-scheduler.log").read_text():
            return "crashes"
        [pod] = rig.api.items(PODS)
        if pod["spec"].get("nodeName"):
            return "schedules"
        return "cannot allocate" in str(pod["status"]) and "refuses"

    def ask_for(count):
        wait_for("the slices", rig.published)
        metadata = {"namespace": rig.namespace, "name": "greedy"}
        requests = [{"name": "vm", "exactly": {"deviceClassName": DRIVER, "count": count}}]
        rig.api.create(CLAIMS, {"metadata": metadata, "spec": {"devices": {"requests": requests}}})
        spec = {
            "containers": [{"name": "main", "image": "none"}],
            "resourceClaims": [{"name": "vm", "resourceClaimName": "greedy"}],
        }
        rig.api.create(PODS, {"metadata": metadata, "spec": spec})
        rig.api.write_kubeconfig(tmp_path / "kubeconfig")
        flags = "--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"
        real_server.spawn("kube-scheduler", GATES, *flags)
        return wait_for("the scheduler", outcome, 120)

    return ask_for


@pytest.mark.parametrize(
    ("config", "outcome"), [({}, "schedules"), ({"keepSlots": False}, "crashes")]
)
def test_a_request_for_two_is_met_where_a_shared_device_crashes_the_scheduler(
    rig, ask_for, config, outcome
):
    rig.run(kinds=NO_DOMAINS, **config)

    assert ask_for(2) == outcome


def test_a_slot_that_is_one_too_many_for_a_slice_does_not_crash_the_scheduler(rig, ask_for):
    """With only the first and the last slot free, a request for three tries them in both orders."""
    rig.run(kinds=NO_DOMAINS | {"hypervisor": {"slots": 129}})
    taken = slot_names("kvm", 128)[1:]
    for start in range(0, len(taken), 32):
        rig.claim({"vm": taken[start : start + 32]})

    assert ask_for(3) == "refuses"
