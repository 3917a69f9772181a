"""`doctor` notices an autoscaler, and says what our slices do to it."""

import pytest

from dra_driver.kube.resources import NODES
from dra_driver.testing.node import wait_for
from tests.unit.test_autoscaler import start_autoscaler


def run(rig, **config):
    rig.run(**config)
    wait_for("the slices", rig.published)


def test_it_says_that_there_is_none(clinic, rig):
    run(rig)

    clinic.expect_from_afar("autoscaler", "ok", "no sign of cluster-autoscaler")


def test_it_does_not_say_so_if_it_may_not_look(clinic, rig):
    run(rig)
    clinic.refuse = lambda request: "configmaps" in request.path and "no"

    clinic.expect_from_afar("autoscaler", "skipped", "may not list configmaps")


@pytest.mark.parametrize(("version", "words"), [("v1.34.3", "from 1.35"), ("v1.35.0", "may drain")])
def test_vm_nodes_with_slots_need_no_change(clinic, rig, version, words):
    clinic.version = version
    start_autoscaler(rig.api)
    run(rig)

    clinic.expect_from_afar("autoscaler", "note", words)
    clinic.expect("autoscaler", "note", words)


def test_a_node_that_has_slices_only_for_domains_is_named(clinic, rig):
    start_autoscaler(rig.api)
    rig.host.remove("/dev/kvm")
    run(rig)

    found = clinic.expect_among("autoscaler", "warning", "nodeSelector", "--cluster", flags=False)

    assert found["nodes"] == [rig.name]


def test_an_autoscaler_that_the_agent_does_not_look_for_needs_keep_slots(clinic, rig, server):
    server.shares = True
    start_autoscaler(rig.api, "openshift-machine-api")
    run(rig)

    clinic.expect_among("autoscaler", "warning", "keepSlots: true", "--cluster", flags=False)


def test_karpenter_is_known_by_its_nodes(clinic, rig):
    labels = {"karpenter.sh/nodepool": "vms"}
    rig.api.patch(NODES, rig.node_object, {"metadata": {"labels": labels}})
    run(rig)

    clinic.expect_from_afar("autoscaler", "note", "NodeOverlay")
