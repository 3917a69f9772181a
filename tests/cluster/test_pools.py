"""Node pools, and upgrades of the release."""

import json

import pytest

from .harness.cluster import Cluster, Object
from .harness.lab import Lab, Node
from .harness.manifests import example_pod
from .harness.namespace import Namespace
from .harness.release import Release
from .harness.waiting import eventually


def test_each_node_runs_the_agent_of_the_first_pool_that_selects_it(
    release: Release, lab: Lab
) -> None:
    placed = [
        (pod["spec"]["nodeName"], pod["metadata"]["labels"]["dra.hypervisor/pool"])
        for pod in release.agents()
    ]

    assert sorted(placed) == [("node-1", "default"), ("node-2", "default"), ("node-3", "special")]


@pytest.mark.usefixtures("dra", "kvm")
def test_a_pool_has_its_own_config(cluster: Cluster, node: Node, special_node: Node) -> None:
    assert cluster.slots(special_node.name, "hypervisor") == 7
    assert cluster.slots(node.name, "hypervisor") == 250


def test_a_pool_can_log_json(release: Release, special_node: Node) -> None:
    lines = release.logs(special_node.name).splitlines()

    assert lines
    assert all(isinstance(json.loads(line), dict) for line in lines)


def ready_since(pod: Object) -> str:
    (ready,) = (each for each in pod["status"]["conditions"] if each["type"] == "Ready")
    return str(ready["lastTransitionTime"])


@pytest.mark.usefixtures("dra", "kvm")
def test_a_config_change_rolls_through_its_pool_node_by_node_and_spares_the_pods(
    release: Release, namespace: Namespace, lab: Lab
) -> None:
    namespace.create(example_pod("classic-pod.yaml", node="node-1", script="sleep inf"))
    namespace.running("classic")
    bystander = release.agent("node-3")["metadata"]["uid"]
    special, default = release.values["pools"]
    changed = default | {"config": {"kinds": {"hypervisor": {"classicCount": 50, "slots": 9}}}}

    with release.upgraded({"pools": [special, changed]}):
        release.wait_until_rolled_out()

        for attempt in eventually():
            with attempt:
                assert [release.cluster.allocatable(name) for name in lab.nodes] == [50, 50, 12]
                slots = [release.cluster.slots(name, "hypervisor") for name in lab.nodes]
                assert slots == [9, 9, 7]
        first, second = sorted(map(release.agent, ["node-1", "node-2"]), key=ready_since)
        assert ready_since(first) <= second["metadata"]["creationTimestamp"]
        assert release.agent("node-3")["metadata"]["uid"] == bystander
        assert namespace.sh("classic", "exec 3<>/dev/kvm; echo opened") == "opened"


@pytest.mark.usefixtures("dra")  # the same on every version, so not repeated on the old ones
def test_a_config_that_the_agent_refuses_stops_at_the_first_node(
    release: Release, lab: Lab
) -> None:
    special, default = release.values["pools"]
    twice = [{"name": "fuse", "paths": ["/dev/fuse"]}] * 2  # a fault that Helm's schema can't see
    refused = default | {"config": {"kinds": {"hostDevices": twice}}}
    before = {pod["metadata"]["uid"] for pod in release.agents()}

    with release.upgraded({"pools": [special, refused]}):
        for attempt in eventually():
            with attempt:
                new = [pod for pod in release.agents() if pod["metadata"]["uid"] not in before]
                assert len(new) == 1
                statuses = new[0]["status"].get("containerStatuses", [])
                assert any("terminated" in status["lastState"] for status in statuses)

        ended = statuses[0]["lastState"]["terminated"]
        assert ended["exitCode"] == 2
        assert "hostDevices[1].name" in ended["message"]
        (spared,) = {"node-1", "node-2"} - {new[0]["spec"]["nodeName"]}
        assert "hostDevices" not in release.in_agent(spared, "cat", "/etc/dra-driver/config.yaml")
