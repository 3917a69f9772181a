"""What Kubernetes reports comes before any reasoning, and a guess is never given as a fact."""

import pytest

from dra_driver.kube.resources import CLAIM_TEMPLATES, DOMAINS, NODES, PODS
from tests.unit.explain.test_on_node import CRASHING, CREATING, RUNNING, placed
from tests.unit.explain.world import assert_names, in_state, kvm

DOWN = {"type": "Ready", "status": "Unknown", "message": "Kubelet stopped posting node status."}
NOT_READY = RUNNING | {"conditions": [{"type": "Ready", "status": "False"}]}
NAME_TAKEN = {
    "type": "TemplateReady",
    "status": "False",
    "reason": "NameTaken",
    "message": "it exists",
}


def container(name, **claim):
    return {"name": name, "resources": {"claims": [{"name": "dev", **claim}]}}


@pytest.mark.parametrize("reason", ["FailedMount", "FailedCreatePodSandBox"])
def test_the_kubelets_failure_is_quoted_until_it_makes_progress(world, reason):
    world.node("a", kvm())
    pod = placed(world, CREATING)

    world.event(pod, reason, "it went wrong")
    answer = world.explain()
    assert_names(answer, "setup-failed", f"{reason}: it went wrong")
    assert {"stage": "event", "found": f"{reason}: it went wrong"} in answer.steps

    world.event(pod, "Pulling", "Pulling a large image")
    world.let_minutes_pass(30)
    assert_names(world.explain(), "waiting", "a large image")


def test_a_long_wait_with_no_evidence_is_unknown_and_says_what_was_ruled_out(world):
    world.node("a", kvm())
    placed(world, CREATING)
    world.let_minutes_pass(10)

    answer = world.explain()

    assert_names(answer, "unknown", "nothing has changed for 10 minutes")
    assert {"an agent that is not ready", "a warning from the kubelet"} < set(answer.ruledOut)
    assert "\nRuled out: " in world.run("it").stdout


def test_what_a_tenant_could_not_see_is_not_ruled_out(world):
    world.node("a", kvm())
    placed(world, CREATING)
    world.let_minutes_pass(10)
    world.be_a_tenant("events")

    assert world.explain().ruledOut == ["a missing claim or template"]


def test_a_node_that_is_down_is_the_cause_for_old_and_new_pods(world):
    world.node("a", kvm(), kinds=False)
    world.agent("a", {})
    world.api.patch(NODES, {"metadata": {"name": "a"}}, {"status": {"conditions": [DOWN]}})
    pod = placed(world, NOT_READY)

    assert_names(world.explain(), "node-not-ready", "Kubelet stopped posting")
    assert_names(world.asking(), "node-not-ready", "Kubelet stopped posting")

    world.event(pod, "NodeNotReady", "Node is not ready")
    world.be_a_tenant()
    assert_names(world.explain(), "node-not-ready", "Node is not ready")


def test_a_pod_that_stays_unready_is_stuck(world):
    world.node("a", kvm())
    world.event(placed(world, NOT_READY), "Unhealthy", "Readiness probe failed: 503")
    assert_names(world.explain(), "waiting", "Readiness probe failed: 503")

    world.let_minutes_pass(3)
    assert_names(world.explain(), "not-ready", "Readiness probe failed: 503")


def test_a_deletion_that_outlasts_its_grace_period_names_the_finalizers(world):
    world.node("a", kvm())
    world.api.delete(PODS, placed(world, RUNNING, metadata={"finalizers": ["example.com/keep"]}))
    assert_names(world.explain(), "waiting", "being deleted")

    world.let_minutes_pass(5)
    assert_names(world.explain(), "unknown", "example.com/keep")


def test_a_request_that_the_claim_lacks_is_not_blamed_on_cdi(world):
    world.node("a", kvm())
    world.pages["/log"] = {"line": "open /dev/kvm: no such file or directory"}
    placed(world, CRASHING, containers=[container("main", request="typo")])

    assert_names(world.explain(), "unknown-request", "set it to one of r0")


def test_cdi_is_not_suspected_on_a_runtime_that_always_has_it(world):
    world.add(NODES, "a", {"nodeInfo": {"containerRuntimeVersion": "cri-o://1.34.0"}})
    world.pages["/log"] = {"line": "open /dev/kvm: no such file or directory"}
    placed(world, CRASHING)

    assert_names(world.explain(), "container", "open /dev/kvm: no such file")


@pytest.mark.parametrize(
    ("line", "cause", "words"),
    [
        (
            "sh: can't create /dev/kvm: Read-only file system",
            "claim-unused",
            "claims: [{name: dev}]",
        ),
        ("Error: No Hypervisor was found for Sandbox", "claim-unused", "No Hypervisor"),
        ("panic", "container", "if it needs claim dev"),
    ],
)
def test_only_the_sidecar_lists_the_claim(world, line, cause, words):
    world.node("a", kvm())
    world.pages["/log"] = {"line": line}
    placed(world, CRASHING, containers=[{"name": "main"}, container("sidecar")])

    assert_names(world.explain(), cause, words)


def test_a_template_that_is_not_the_domains(world):
    world.node("a", kvm())
    world.add(DOMAINS, "lab", {"conditions": [NAME_TAKEN]}, spec={"claimTemplate": {"name": "t"}})
    world.add(CLAIM_TEMPLATES, "t")
    made = {"resourceClaimStatuses": [{"name": "dev", "resourceClaimName": "c"}]}
    pod = world.pod(template="t", nodeName="a", status=CRASHING | made)
    world.allocate(world.claim("c"), pod, "a", "kvm-0")

    assert_names(world.explain(), "container", 'not the one that Domain "lab" asks for')
    world.pages["/log"] = {"line": "/run/domains/lab/ready: no such file"}
    assert_names(world.explain(), "template-not-ready", 'Domain "lab" is not ready: it exists')


@pytest.mark.parametrize(
    ("path", "cause"), [("/opt/fw", "missing-mount"), ("/opt/fw2", "container")]
)
def test_a_mount_without_a_source_is_ours_only_if_the_config_has_it(world, path, cause):
    entry = {"name": "fuse", "paths": ["/dev/fuse"], "mounts": [{"path": "/opt/fw"}]}
    world.node("a", kvm(), kinds={"hostDevices": [entry]})
    message = f'error mounting "{path}" to rootfs: stat {path}: no such file or directory'
    placed(world, in_state(state={"terminated": {"exitCode": 128, "message": message}}))

    assert_names(world.explain(), cause, f'error mounting "{path}"')


@pytest.mark.parametrize(
    ("used", "limit", "fix"),
    [(0, 0, 'have x/devices raised to at least 1 in ResourceQuota "team"'), (2, 2, "end pods")],
)
def test_pods_are_worth_ending_only_if_the_quota_then_has_room(world, used, limit, fix):
    world.add(CLAIM_TEMPLATES, "t")
    amounts = f"requested: x/devices=1, used: x/devices={used}, limited: x/devices={limit}"
    message = f"PodResourceClaim dev: forbidden: exceeded quota: team, {amounts}"
    world.event(world.pod(template="t"), "FailedResourceClaimCreation", message)

    answer = world.explain()

    assert (answer.cause, answer.fix.startswith(fix)) == ("quota", True)
