"""From a Kubernetes without DRA to one with it, under running pods."""

import os
from dataclasses import replace

import pytest

from .harness import workloads
from .harness.cluster import KVM_VERSION
from .harness.lab import Lab, Node
from .harness.manifests import example_pod, shipped
from .harness.namespace import Namespace
from .harness.release import Release, is_ready
from .harness.waiting import eventually

pytestmark = [pytest.mark.own_lab, pytest.mark.usefixtures("kvm")]

READINESS = """
import urllib.request
print(urllib.request.urlopen("http://127.0.0.1:8080/readyz").read().decode())
"""


def wait_until_ready_with(release: Release, node: Node, detail: str) -> None:
    for attempt in eventually():
        with attempt:
            assert detail in release.in_agent(node.name, "python3", "-c", READINESS)


def assert_classic_pods_start(namespace: Namespace, node: Node, name: str) -> None:
    namespace.create(example_pod("classic-pod.yaml", name=name, node=node.name))
    assert KVM_VERSION in namespace.output(name)


def agent_containers(release: Release) -> set[str]:
    return {workloads.container_id(pod) for pod in release.agents()}


def test_pods_keep_running_and_dra_comes_up_with_one_helm_upgrade(
    release: Release, namespace: Namespace, lab: Lab, node: Node
) -> None:
    target = os.environ["K8S_NEXT"]
    workloads.keep_running(namespace, node, "classic")
    pod, agents = workloads.running_pod(namespace, "classic"), agent_containers(release)
    wait_until_ready_with(release, node, "the cluster has no DRA")

    lab.run("upgrade", "control", target)

    cluster = replace(release.cluster)  # which forgets what the old API server served
    namespace = replace(namespace, cluster=cluster)
    wait_until_ready_with(release, node, "this node's kubelet has no DRA")
    assert cluster.items("resourceslices") == []  # or claims would be sent to an old kubelet
    workloads.assert_unharmed(namespace, pod)
    assert_classic_pods_start(namespace, node, "under-the-old-kubelet")

    for each in lab.nodes.values():
        lab.run("upgrade", each.name, target)

    for each in lab.nodes.values():
        wait_until_ready_with(release, each, "registered and published")
        version = cluster.get("node", each.name)["status"]["nodeInfo"]["kubeletVersion"]
        assert version == f"v{target}"
    assert cluster.items("deviceclasses") == []

    release.upgrade({})

    release.wait_until_rolled_out()
    namespace.create(*shipped("templates/hypervisor.yaml"))
    namespace.create(example_pod("hypervisor-pod.yaml", node=node.name))
    assert KVM_VERSION in namespace.output("hypervisor")
    assert_classic_pods_start(namespace, node, "under-the-new-kubelet")
    workloads.assert_unharmed(namespace, pod)
    assert agent_containers(release) == agents
    assert all(map(is_ready, release.agents()))
