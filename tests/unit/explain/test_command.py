"""What may be named, who may ask, and what is printed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dra_driver.cli import kubectl
from dra_driver.kube.resources import Resource
from dra_driver.tools.diagnosis.explain import findings
from dra_driver.tools.diagnosis.explain.matching import is_in_class
from dra_driver.tools.diagnosis.known_kinds import known_kinds
from tests.support.fixtures import REPOSITORY
from tests.support.rig import HYPERLIGHT
from tests.unit.explain.world import assert_names, in_state, kvm, refused

QUOTA = 'Error creating: pods "web-x" is forbidden: exceeded quota: team'
APP = {"app": "web"}
RUNNING = in_state(state={"running": {}}) | {"conditions": [{"type": "Ready", "status": "True"}]}


def workload(world, plural, name="web", status=None, **spec):
    resource = Resource("batch" if plural == "jobs" else "apps", plural, "v1")
    return world.add(resource, name, status, spec={"selector": {"matchLabels": APP}, **spec})


def test_a_deployment_whose_pods_are_refused(world):
    failure = {"type": "ReplicaFailure", "status": "True", "message": QUOTA}
    workload(world, "deployments", status={"conditions": [failure]})

    for target in ("deployment/web", "deploy/web", "Deployments.apps/web"):
        assert_names(world.explain(target), "quota", "Deployment ci/web is stuck: a ResourceQuota")


@pytest.mark.parametrize(
    ("kind", "owner", "target"),
    [("StatefulSet", "web", "web-0"), ("Job", "web", "web"), ("ReplicaSet", "web-5d8f", "web")],
)
def test_a_pod_that_was_never_created_leads_to_its_owner_while_that_lacks_it(
    world, kind, owner, target
):
    world.event(workload(world, f"{kind.lower()}s", owner), "FailedCreate", QUOTA, kind)
    assert_names(world.explain(target), "quota", f"{kind} ci/{owner} is stuck")

    world.pod("made-since", nodeName="a", status=RUNNING, metadata={"labels": APP})
    assert_names(world.explain(f"{kind}/{owner}"), "healthy", "Pod ci/made-since")


def test_a_refusal_that_is_no_quotas_is_quoted(world):
    world.event(workload(world, "jobs"), "FailedCreate", "violates PodSecurity", "Job")

    assert_names(world.explain("job/web"), "refused", "violates PodSecurity")


def test_a_workload_is_explained_by_its_worst_pod(world):
    workload(world, "deployments", replicas=3)
    world.pod("a-fine", nodeName="a", status=RUNNING, metadata={"labels": APP})
    world.pod("b-stuck", template="absent", metadata={"labels": APP})
    world.pod("c-evicted", nodeName="a", status={"phase": "Failed"}, metadata={"labels": APP})
    world.pod("a-stranger", claim="absent")

    assert_names(world.explain("deploy/web"), "missing-template", "Pod ci/b-stuck")


def test_a_job_that_has_failed_and_lost_its_pods_is_not_fine(world):
    failed = {"type": "Failed", "status": "True", "message": "Job was active too long"}
    workload(world, "jobs", status={"conditions": [failed]})

    assert_names(world.explain("job/web"), "container", "active too long")


def test_a_workload_without_pods(world):
    workload(world, "deployments", replicas=0)
    workload(world, "statefulsets")

    assert_names(world.explain("deploy/web"), "healthy", "wants no pods")
    assert_names(world.explain("sts/web"), "waiting", "no pod yet")

    world.let_minutes_pass(3)
    assert_names(world.explain("deploy/web"), "healthy", "wants no pods")
    assert_names(world.explain("sts/web"), "unknown", "no Event says why")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("0/3 nodes are available: 3 cannot allocate all claims.", "unknown"),
        (f"0/3 nodes are available: 3 Insufficient {HYPERLIGHT}.", "unknown"),
        ("0/3 nodes are available: 3 resourceclaim not available on the node.", "unknown"),
        ("0/3 nodes are available: 3 timed out trying to allocate devices.", "unknown"),
        ('0/3 nodes are available: persistentvolumeclaim "data" not found.', "unschedulable"),
        ("0/3 nodes are available: request r0: device class kmv does not exist.", "missing-class"),
        ("claim ci/x: selector #0: CEL runtime error: no such key: a", "selector-error"),
        (
            "0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector.",
            "empty-pool",
        ),
        (
            "0/3 nodes are available: 1 node(s) didn't match Pod's node affinity/selector, "
            "2 Insufficient cpu. no new claims to deallocate, preemption: 0/3",
            "unschedulable",
        ),
    ],
)
def test_a_tenant_gets_what_the_scheduler_said_and_what_was_not_seen(world, message, cause):
    world.node("a", kvm())
    world.claim("c")
    world.pod(claim="c", limits={HYPERLIGHT: "1"}, status=refused(message))
    world.be_a_tenant()

    assert_names(world.explain(), cause)
    assert world.run("it").stdout.endswith("lack of permission: deviceclasses, nodes.\n")


def test_what_is_hidden_is_not_taken_for_missing(world):
    world.pod(template="t")
    world.be_a_tenant("resourceclaimtemplates")

    answer = world.explain()

    assert (answer.cause, answer.unseen) == ("unknown", ["nodes", "resourceclaimtemplates"])


def test_one_who_sees_devices_and_only_their_own_claims(world):
    world.node("a", kvm())
    world.hold("own", "a", "kvm-0", namespace="ci")
    world.hold("theirs", "a", "kvm-1")
    world.hidden = [lambda path: path.endswith("v1/resourceclaims")]

    answer = world.asking()

    assert (answer.cause, answer.unseen) == ("unknown", ["resourceclaims of other namespaces"])
    world.hold("own-too", "a", "kvm-1", namespace="ci")
    assert_names(world.asking(), "taken", "by pod ci/own, pod ci/own-too")


def test_a_tenant_cannot_report_a_nodes_ill_health(world):
    world.node("a")
    world.report_ill("a", "hypervisor kvm: run this script", namespace="other")

    assert_names(world.asking(), "not-offered")


@pytest.mark.parametrize("page", [{}, {"checks": 3}, {"checks": [{"name": "hypervisor"}]}])
def test_a_status_page_that_is_no_agents_is_passed_over(world, page):
    world.node("a")
    world.pages["/proxy/status"] = page

    assert world.asking().summary.endswith('a offers no device of class "dra.hypervisor".')


def test_it_only_reads(world):
    world.node("a", kvm(), classic={HYPERLIGHT: "1"})
    world.claim("c")
    world.pod(claim="c", limits={HYPERLIGHT: "1"})
    world.server.requests.clear()

    world.explain()

    assert {request.method for request in world.server.requests} == {"GET"}


def test_others_text_cannot_steer_the_terminal(world):
    world.node("a")
    world.pod(status=refused("\x1b]0;owned\x07 no\ncpu"))

    printed = world.run("it").stdout

    assert printed.count("\\x1b]0;owned\\x07 no cpu") == 2


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["absent", "-n", "ci"], 1, 'pod "absent" not found in namespace "ci"'),
        (["it", "-n", "theirs"], 1, "is forbidden (HTTP 403): ask the cluster's admin"),
        (["service/web"], 2, 'can\'t explain a "service": give one of pod, deployment'),
        (["it", "-A"], 2, "-A and -l choose the pods themselves"),
        (["-n", "theirs"], 1, 'you may not list pods in namespace "theirs"'),
        (["pod/.."], 2, '".." is no object\'s name'),
        (["it", "-n", "a/b"], 2, '-n: "a/b" should be'),
    ],
)
def test_bad_input_gets_one_line(world, monkeypatch, capsys, arguments, status, words):
    world.be_a_tenant()
    monkeypatch.setenv("HOME", str(world.home))
    monkeypatch.setenv("KUBECONFIG", str(world.home / "kubeconfig"))
    monkeypatch.setattr(sys, "argv", ["kubectl-dra", "explain", *arguments])

    with pytest.raises(SystemExit) as ended:
        kubectl.main()

    printed = capsys.readouterr()
    [line] = printed.err.splitlines()
    assert (ended.value.code, printed.out, words in line) == (status, "", True), line


def test_the_plugin_speaks_of_itself_as_kubectl_does():
    command = [Path(sys.executable).with_name("kubectl-dra"), "explain", "a", "b"]

    done = subprocess.run(command, env={}, capture_output=True, text=True)

    assert done.returncode == 2
    assert done.stderr.startswith("Usage: kubectl dra explain [OPTIONS] [POD]\n")


def test_the_known_kinds_are_the_charts():
    chart = yaml.safe_load((REPOSITORY / "helm/dra-driver/files/kinds.yaml").read_text())
    known = known_kinds({})

    for key, row in chart.items():
        for name, selected in row.get("deviceClasses", {}).items():
            kinds = [kind for kind in known if is_in_class(kind, name, None)]
            assert {(kind.key, kind.attributes["kind"]) for kind in kinds} == {
                (key, selected["kind"])
            }
        for name, selected in row.get("classicNames", {}).items():
            kinds = [kind for kind in known if name in kind.classic_names]
            assert {kind.attributes["kind"] for kind in kinds} == {selected["kind"]}


def test_the_manual_lists_every_cause():
    manual = (REPOSITORY / "docs/troubleshooting.md").read_text()
    codes = {it.code for it in vars(findings).values() if isinstance(it, findings.Cause)}

    assert codes | {"tap-failed", "missing-mount", "no-memory-limit"} <= set(
        re.findall("`([-a-z]+)`", manual)
    )
