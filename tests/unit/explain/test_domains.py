"""Domains that are not ready, and their members."""

import time
import tracemalloc

import pytest

from dra_driver.kube.resources import DOMAINS
from dra_driver.testing.api_server import Reply
from tests.support.rig import uid
from tests.unit.explain.test_command import workload
from tests.unit.explain.test_on_node import CREATING, FAILED_PREPARE, LAB, RUNNING, placed
from tests.unit.explain.world import READY, assert_names, in_state, kvm

MEMBER_OF = {"dra.hypervisor/member-of": "lab"}
NO_INDEX = 'timed out waiting for this pod\'s index in domain "lab"'
NO_TAP = "dra.hypervisor can't make tap tap0: its subnet overlaps: choose another"
UNREADY = RUNNING | {"conditions": [{"type": "Ready", "status": "False"}]}


def owned_by(kind, owner):
    reference = {"apiVersion": "v1", "kind": kind, "name": owner["metadata"]["name"]}
    return {"ownerReferences": [reference | {"uid": uid(owner), "controller": True}]}


def joining(world, name="it", status=CREATING, **pod):
    made = world.pod(name, claim=name, nodeName="a", status=status, **pod)
    claim = world.claim(name, metadata={"labels": MEMBER_OF, **owned_by("Pod", made)})
    world.allocate(claim, made, "a", "kvm-0", config=[LAB])
    return made


def domain(world, size, *members, **status):
    entries = [
        {"index": index, "pod": pod["metadata"]["name"], "podUID": uid(pod), "address": "10.0.0.1"}
        for index, pod in enumerate(members)
    ]
    status = {"observedGeneration": 9, "members": entries, **status}
    return world.add(DOMAINS, "lab", status, spec={"size": size, "claimTemplate": {"name": "lab"}})


@pytest.fixture(autouse=True)
def node(world):
    world.node("a", kvm())


@pytest.mark.parametrize(
    ("replicas", "before", "after", "words"),
    [
        (0, "no-controller", "no-controller", "kubectl scale deployment -n system controller"),
        (1, "waiting", "unknown", "although the controller is ready"),
        (None, "waiting", "no-controller", "most likely"),
    ],
)
def test_the_controller_is_blamed_for_a_missing_index_as_far_as_it_can_be_seen(
    world, replicas, before, after, words
):
    if replicas is not None:
        world.controller(replicas)
    domain(world, 1)
    pod = joining(world)
    assert_names(world.explain(), before, "no index")

    world.event(pod, FAILED_PREPARE, NO_INDEX)
    assert_names(world.explain(), after, words)


def test_a_shared_member_claim_is_reported_as_the_event_has_it(world):
    world.controller(0)
    domain(world, 1)
    pod = placed(world, CREATING, [LAB], MEMBER_OF)
    world.event(pod, FAILED_PREPARE, "a claim labelled member-of must be owned by one pod")

    assert_names(world.explain(), "prepare-failed", "must be owned by one pod")


def test_a_workload_with_fewer_replicas_than_the_size(world):
    owner = owned_by("StatefulSet", workload(world, "statefulsets", replicas=2))
    domain(world, 3, *(joining(world, name, READY, metadata=owner) for name in ("it", "peer")))

    for target in ("it", "domain/lab"):
        assert_names(world.explain(target), "too-few-members", "give statefulset/web 1 more pod")


@pytest.mark.parametrize(
    ("policy", "file", "cause"),
    [
        ("OrderedReady", "/run/domains/lab/ready", "too-few-members"),
        ("OrderedReady", "/tmp/started", "waiting"),
        ("Parallel", "/run/domains/lab/ready", "waiting"),
    ],
)
def test_a_statefulset_whose_first_pod_waits_for_the_others(world, policy, file, cause):
    owner = workload(world, "statefulsets", replicas=3, podManagementPolicy=policy)
    main = {"name": "main", "command": ["test", file], "resources": {"claims": [{"name": "dev"}]}}
    pod = joining(world, status=UNREADY, metadata=owned_by("StatefulSet", owner), containers=[main])
    domain(world, 3, pod)

    assert_names(world.explain(), cause, "1 of its 3 members")


def test_a_workload_that_never_makes_the_other_members(world):
    owner = workload(world, "statefulsets", replicas=3, podManagementPolicy="Parallel")
    domain(world, 3, joining(world, status=READY, metadata=owned_by("StatefulSet", owner)))
    assert_names(world.explain("domain/lab"), "waiting", "has yet to make the others")

    world.let_minutes_pass(3)
    for target in ("it", "domain/lab"):
        assert_names(world.explain(target), "unknown", "no Event says why")


def test_a_member_is_as_stuck_as_the_peer_that_it_waits_for(world):
    domain(world, 2, joining(world, status=UNREADY))
    peer = joining(world, "peer")
    assert_names(world.explain(), "waiting", "still starting: peer")

    world.event(peer, "FailedMount", 'configmap "x" not found')
    for target in ("it", "domain/lab"):
        assert_names(world.explain(target), "setup-failed", 'pod "peer" is stuck')


def test_a_ready_member_does_not_wait_for_a_peer_that_has_left(world):
    domain(world, 2, joining(world, status=READY), formed=True)

    assert_names(world.explain(), "healthy")
    assert_names(world.explain("domain/lab"), "too-few-members", "create 1 more pod")


def test_a_domains_conditions_are_quoted(world):
    message = "there is no DeviceClass typo"
    broken = {"type": "TemplateReady", "status": "False", "reason": "MissingDeviceClass"}
    domain(world, None, conditions=[broken | {"message": message}])

    answer = world.explain("domains.dra.hypervisor/lab")

    assert_names(answer, "missing-class", message)
    assert (
        answer.steps[-1]["found"] == f"lab has TemplateReady=False (MissingDeviceClass): {message}"
    )


def not_ready(reason, message):
    return [{"type": "Ready", "status": "False", "reason": reason, "message": message}]


def test_an_invalid_spec_is_the_cause_even_while_members_run(world):
    message = "has 300001 bytes of settings and files"
    domain(world, 1, joining(world, status=READY), conditions=not_ready("InvalidSpec", message))

    assert_names(world.explain("domain/lab"), "invalid-domain", message)


def test_a_domain_in_which_no_member_has_started_is_never_called_fine(world):
    pod = joining(world)
    domain(world, None, pod, conditions=not_ready("NoMemberStarted", "none has started"))
    assert_names(world.explain("domain/lab"), "waiting")

    world.event(pod, "FailedMount", "no volume")
    assert_names(world.explain("domain/lab"), "setup-failed", "no volume")


def test_a_domain_that_no_controller_has_seen(world):
    world.controller(0)
    world.add(DOMAINS, "lab", spec={})

    assert_names(world.explain("domain/lab"), "no-controller", "scaled to 0")


def test_a_domain_without_a_size_is_fine_until_one_of_its_pods_is_stuck(world):
    domain(world, None, joining(world, status=READY))
    assert_names(world.explain("domain/lab"), "healthy", "Domain ci/lab is fine")

    world.event(joining(world, "peer"), "FailedMount", "no volume")
    assert_names(world.explain("domain/lab"), "setup-failed")


def failed(world, name="failed", **pod):
    """Its claim has gone with it, so only its template ties it to the Domain."""
    status = in_state("Failed", state={"terminated": {"exitCode": 128, "message": NO_TAP}})
    return world.pod(name, template="lab", nodeName="a", status=status, **pod)


def test_a_domain_whose_last_pod_failed_is_fine_only_once_a_later_pod_has_not(world):
    domain(world, None)
    failed(world)
    assert_names(world.explain("domain/lab"), "tap-failed", 'pod "failed" is stuck')

    time.sleep(1)  # Creation times are whole seconds.
    world.pod("later", template="lab", status={"phase": "Succeeded"})
    assert_names(world.explain("domain/lab"), "healthy")


@pytest.mark.parametrize(("owned", "cause"), [(False, "tap-failed"), (True, "too-few-members")])
def test_a_failed_pod_is_why_members_are_missing_unless_it_was_replaced(world, owned, cause):
    owner = owned_by("ReplicaSet", workload(world, "replicasets", replicas=1)) if owned else {}
    failed(world, metadata=owner)
    time.sleep(1)
    domain(world, 2, joining(world, status=READY, metadata=owner))

    for target in ("it", "domain/lab"):
        assert_names(world.explain(target), cause, "1 of its 2 members")


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_memory_does_not_grow_with_the_pods_that_have_ended(world, phase):
    domain(world, None)
    pod = world.pod(template="lab", nodeName="a", status={"phase": phase})

    def peak_with(pages):
        def list_pods(request):
            if not request.path.endswith("/ci/pods"):
                return None
            page = int(request.query.get("continue", 0))
            names = (f"pod-{page}-{number}" for number in range(200))
            pods = [pod | {"metadata": pod["metadata"] | {"name": it, "uid": it}} for it in names]
            position = {"resourceVersion": "1", "continue": str(page + 1) * (page + 1 < pages)}
            return Reply(200, {"metadata": position, "items": pods})

        world.server.intercept = list_pods
        tracemalloc.start()
        try:
            assert_names(
                world.explain("domain/lab"), "container" if phase == "Failed" else "healthy"
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_with(1)  # This imports what the command needs.

    assert peak_with(30) < peak_with(5) + 2**20


def test_a_status_that_lags_behind_the_pods_is_the_controllers(world):
    world.controller(0)
    domain(world, 2, joining(world, status=UNREADY))
    joining(world, "peer", READY | {"podIP": "10.0.0.2"})

    assert_names(world.explain(), "no-controller", "lacks the address of peer")
