"""What Kubernetes 1.35 to 1.37 add. The objects and messages follow those versions' source."""

import json

import pytest

from dra_driver.kube.resources import CLAIM_TEMPLATES, CLAIMS, CLASSES, PODS, TAINT_RULES
from dra_driver.model.names import DRIVER
from dra_driver.testing.api_server import Reply
from tests.support.rig import pod_group
from tests.unit.explain.test_on_node import CREATING, FAILED_PREPARE
from tests.unit.explain.test_views import counts
from tests.unit.explain.world import READY, assert_names, kvm, refused, wish

NO_CPU = refused("0/1 nodes are available: 1 Insufficient cpu.")
PENDING = {"phase": "Pending"}
IN_GROUP = {"schedulingGroup": {"podGroupName": "ring"}}
DRAIN = {"key": "drain", "effect": "NoSchedule"}


def group_claim(world, name="c", device="kvm-0"):
    owner = {"apiVersion": "scheduling.k8s.io/v1beta1", "kind": "PodGroup", "name": "ring"}
    claim = world.claim(name, metadata={"ownerReferences": [owner]})
    if device:
        world.allocate(claim, None, "a", device)
        world.api.patch(CLAIMS, claim, {"status": {"reservedFor": [pod_group("ring")]}})


def test_a_claim_that_is_reserved_for_a_group_is_given_to_its_pods_alone(world):
    world.node("a", kvm())
    group_claim(world)
    pod = world.pod(claim="c", nodeName="a", status=CREATING, **IN_GROUP)
    world.event(pod, FAILED_PREPARE, "bad opaque parameters")
    world.pod("ring", claim="c", nodeName="a", status=CREATING)
    other = {"podGroupName": "other"}
    world.pod("stranger", claim="c", nodeName="a", status=CREATING, schedulingGroup=other)

    assert_names(world.explain(), "prepare-failed", "bad opaque parameters")
    assert_names(world.explain("ring"), "scheduler-skipped")
    assert_names(world.explain("stranger"), "scheduler-skipped")


def test_a_group_that_holds_a_device_is_not_called_a_pod(world):
    world.node("a", kvm(1))
    group_claim(world)

    assert_names(world.asking(), "taken", "by PodGroup ci/ring")


def test_claims_lists_the_pods_of_a_group_that_use_its_claim(world):
    world.node("a", kvm())
    group_claim(world)
    group_claim(world, "idle", "kvm-1")
    group_claim(world, "waits", None)
    made = {"resourceClaimStatuses": [{"name": "dev", "resourceClaimName": "c"}]}
    labels = {"labels": {"app": "vm"}}
    world.pod("one", template="t", status=READY | made, metadata=labels, **IN_GROUP)
    world.pod("two", claim="c", status=READY, **IN_GROUP)
    world.pod("ended", claim="c", status={"phase": "Succeeded"}, **IN_GROUP)
    world.pod("three", claim="waits", **IN_GROUP)

    def listed(*flags):
        done = world.kubectl_dra("claims", "-n", "ci", "-o", "json", *flags)
        rows = json.loads(done.stdout)["claims"]
        return {row["claim"]: (row["pods"], row["state"], row["podGroups"]) for row in rows}

    assert listed() == {
        "c": (["one", "two"], "held", ["ring"]),
        "idle": ([], "held", ["ring"]),
        "waits": (["three"], "pending", ["ring"]),
    }
    assert listed("-l", "app=vm").keys() == {"c"}


@pytest.mark.parametrize(
    ("status", "cause", "words"),
    [
        (PENDING, "waiting", "has its minCount of pods"),
        (refused("pod group is unschedulable"), "pod-group", "podgroups.scheduling.k8s.io -n ci"),
        (refused("1 cannot allocate all claims"), "unknown", "its PodGroup's other pods"),
        (refused("1 Insufficient cpu. pod group preemption: none"), "unschedulable", "cpu."),
    ],
)
def test_a_pod_that_fits_may_be_held_back_by_its_group(world, status, cause, words):
    world.node("a", kvm())

    assert_names(world.asking(status=status, **IN_GROUP), cause, words)


def test_a_claim_that_is_not_made_may_be_the_groups(world):
    world.add(CLAIM_TEMPLATES, "t")
    world.pod(template="t", **IN_GROUP)

    assert_names(world.explain(), "waiting", "describe podgroups.scheduling.k8s.io -n ci ring")


def test_a_pod_waits_for_another_drivers_binding_conditions(world):
    world.node("a", kvm())
    pod = world.pod(claim="c", status=PENDING)
    world.allocate(world.claim("c"), pod, "a", "gpu-0", driver="x", bindingConditions=["Attached"])
    world.let_minutes_pass(5)

    assert_names(world.explain(), "waiting", "waits for gpu-0 to have Attached")


def taint_rule(world, selector, taint=DRAIN, name="repair", version="v1"):
    """The stand-in would serve it in each version that the group has."""
    resource = next(one for one in TAINT_RULES if one.version == version)
    world.server.dra_versions = ["v1", version]
    spec = {"taint": taint} | ({} if selector is None else {"deviceSelector": selector})
    world.add(resource, name, spec=spec)
    others = [f"/{one.version}/{one.plural}" for one in TAINT_RULES if one is not resource]
    earlier = world.server.intercept
    world.server.intercept = lambda request: (
        Reply(404, {}) if request.path.endswith(tuple(others)) else earlier(request)
    )


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1alpha3"])
def test_a_rule_that_taints_the_devices_is_named(world, version):
    world.node("a", kvm())
    taint_rule(world, {"driver": DRIVER}, version=version)

    answer = world.asking()

    assert_names(answer, "device-taint", "tainted with drain: kvm-0, kvm-1")
    assert "DeviceTaintRule repair" in answer.fix
    tolerant = wish(tolerations=[{"key": "drain", "operator": "Exists"}])
    assert_names(world.asking(tolerant, status=NO_CPU), "unschedulable")


@pytest.mark.parametrize(
    ("selector", "effect", "free"),
    [
        ({}, "NoExecute", 0),
        ({"pool": "a"}, "NoSchedule", 0),
        ({"driver": DRIVER, "pool": "a", "device": "kvm-1"}, "NoSchedule", 1),
        ({"pool": "b"}, "NoSchedule", 2),
        ({"driver": "other", "device": "kvm-1"}, "NoSchedule", 2),
        ({}, "None", 2),
    ],
)
def test_a_rule_covers_only_what_it_selects(world, selector, effect, free):
    world.node("a", kvm())
    taint_rule(world, selector, DRAIN | {"effect": effect})

    answer = world.asking(wish(count=2), status=NO_CPU)

    assert_names(answer, "unschedulable" if free == 2 else "device-taint")
    assert counts(world)["a", "hypervisor", "dra"][:3] == (2, 0, free)


@pytest.mark.parametrize("selector", [None, {"deviceClassName": DRIVER}])
def test_a_rule_that_schedulers_read_differently_is_named_as_unchecked(world, selector):
    world.node("a", kvm())
    assert "DeviceTaintRule" not in world.asking().summary

    taint_rule(world, selector)

    assert_names(world.asking(), "unknown", "DeviceTaintRule repair says otherwise")


def test_rules_that_may_not_be_read_are_not_ruled_out(world):
    world.node("a", kvm())
    world.hidden = [lambda path: path.endswith("/devicetaintrules")]

    assert_names(world.asking(), "unknown", "a DeviceTaintRule says otherwise")


def test_mending_a_device_is_no_fix_while_a_rule_taints_it_too(world):
    world.serve("v1", taints=True)
    world.node("a", kvm(1, problem="gone"))
    taint_rule(world, {})

    assert_names(world.asking(), "device-taint", "dra.hypervisor/unhealthy, drain")


def test_a_limit_that_is_mapped_onto_a_class_cannot_tolerate_a_taint(world):
    world.node("a", kvm())
    world.add(CLASSES, "mapped", spec={"extendedResourceName": "example.com/vm"})
    taint_rule(world, {})

    assert_names(world.limited_to({"example.com/vm": "1"}), "device-taint", "a claim in place of")


@pytest.mark.parametrize(
    ("operator", "bound", "value", "is_tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Gt", "-5", "10", True),
        ("Lt", "1000", "950", True),
        ("Lt", "950", "950", False),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "high", False),
        ("Gt", "900", str(2**63), False),
    ],
)
def test_a_toleration_may_compare_numbers(world, operator, bound, value, is_tolerated):
    world.node("a", kvm(), taints=[{"key": "sla", "value": value, "effect": "NoSchedule"}])
    tolerations = [{"key": "sla", "operator": operator, "value": bound}]

    answer = world.asking(tolerations=tolerations, status=NO_CPU)

    assert_names(answer, "unschedulable" if is_tolerated else "node-taint")


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("DeletionByDeviceTaintManager", "device-taint"),
        ("DeletionByTaintManager", "node-taint"),
        ("EvictionByEvictionAPI", "waiting"),
    ],
)
def test_a_pod_that_a_taint_evicts_is_told_so(world, reason, cause):
    world.node("a", kvm())
    target = {"type": "DisruptionTarget", "status": "True", "reason": reason}
    status = {"phase": "Running", "conditions": [target]}
    pod = world.pod(nodeName="a", status=status, metadata={"finalizers": ["example.com/keep"]})
    world.api.delete(PODS, pod)

    assert_names(world.explain(), cause)


def test_a_pod_that_the_kubelet_turns_away_for_a_taint_is_told_so(world):
    world.node("a", kvm())
    world.pod(nodeName="a", status={"phase": "Failed", "reason": "TaintToleration"})

    assert_names(world.explain(), "node-taint", "turned it away")
