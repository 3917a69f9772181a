"""`explain` with no pod's name."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dra_driver.testing.api_server import Reply
from tests.unit.explain.test_on_node import CREATING, placed
from tests.unit.explain.world import READY, kvm


def populate(world):
    world.node("a", kvm(1))
    world.pod("fine", nodeName="a", status=READY)
    placed(world, CREATING)
    for name in ("late-1", "late-2"):
        world.claim(name)
        world.pod(name, claim=name, metadata={"labels": {"app": "late"}})
    world.pod("lost", template="absent", metadata={"namespace": "other"})


def causes(world, *flags):
    report = json.loads(world.kubectl_dra("explain", *flags, "-o", "json").stdout)
    return {group["cause"]: [pod["name"] for pod in group["pods"]] for group in report["causes"]}


def test_stuck_pods_are_grouped_with_the_most_common_cause_first(world):
    populate(world)

    done = world.kubectl_dra("explain", "-A")

    assert done.exit_code == 1
    assert [
        line.partition(" is stuck")[0] for line in done.stdout.splitlines() if "Fix" not in line
    ] == [
        "taken: 2 pods",
        "  Pod ci/late-1",
        "  Also: ci/late-2. The details may differ: see -o wide.",
        "",
        "missing-template: 1 pod",
        "  Pod other/lost",
        "",
        "6 pods: 3 stuck, 1 waiting.",
    ]
    assert "Pod ci/late-2 is stuck" in world.kubectl_dra("explain", "-A", "-o", "wide").stdout


def test_a_namespace_or_a_selector_narrows_it(world):
    populate(world)

    assert causes(world, "-n", "other") == {"missing-template": ["lost"]}
    assert causes(world, "-A", "-l", "app=late") == {"taken": ["late-1", "late-2"]}
    assert world.kubectl_dra("explain", "-n", "empty").exit_code == 0


def test_a_tenant_gets_their_namespace_and_is_told_of_the_rest(world):
    populate(world)
    world.be_a_tenant()

    report = yaml.safe_load(world.run("-A", "-o", "yaml").stdout)

    assert [group["cause"] for group in report["causes"]] == ["unknown"]
    assert "pods of other namespaces" in report["unseen"]


def test_a_ready_pod_is_examined_if_it_may_lack_its_device(world):
    world.node("a", kvm())
    placed(world, READY, containers=[{"name": "main"}])

    assert causes(world, "-A") == {"claim-unused": ["it"]}


def test_pods_beyond_the_limit_are_counted_and_not_taken_for_fine(world, monkeypatch):
    monkeypatch.setattr("dra_driver.tools.diagnosis.explain.explanation.MAX_EXAMINED", 0)
    populate(world)

    done = world.kubectl_dra("explain", "-A")

    assert (done.exit_code, "4 more may be stuck" in done.stdout) == (1, True)


def test_the_cluster_is_listed_once_for_all_pods(world):
    populate(world)
    world.server.requests.clear()

    world.kubectl_dra("explain", "-A")

    assert sum(request.path == "/api/v1/nodes" for request in world.server.requests) == 1


def test_many_pods_share_one_list_of_events_and_each_gets_its_own(world):
    world.node("a", kvm())
    names = [f"pod-{number}" for number in range(20)]
    for name in names:
        pod = world.pod(name, nodeName="a", status=CREATING)
        world.event(pod, "FailedMount", f"the volume of {name} is missing")
    world.server.requests.clear()

    lines = world.kubectl_dra("explain", "-A", "-o", "wide").stdout.splitlines()

    for name in names:
        [line] = (line for line in lines if f"Pod ci/{name} is stuck" in line)
        assert f"the volume of {name} is missing" in line
    assert sum(request.path.endswith("/ci/events") for request in world.server.requests) == 1


@pytest.mark.parametrize("pages", [1, 2])
def test_a_server_that_fails_while_pods_are_examined_gets_one_line(world, pages):
    pods = [world.pod(f"pod-{number}", nodeName="a", status=CREATING) for number in range(40)]
    metadata = {"resourceVersion": "1", "continue": "more" if pages == 2 else ""}

    def fail_after_the_first_page(request):
        if request.path == "/api/v1/pods" and request.query.keys() == {"limit"}:
            return Reply(200, {"metadata": metadata, "items": pods})
        if request.path.endswith(("/pods", "/ci/events")):
            return Reply(400, {"message": "broken"})
        return None

    world.server.intercept = fail_after_the_first_page
    program = Path(sys.executable).with_name("kubectl-dra")
    words = [program, "explain", "-A", f"--kubeconfig={world.home / 'kubeconfig'}"]

    done = subprocess.run(words, env={}, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (1, "error: broken (HTTP 400)\n")
