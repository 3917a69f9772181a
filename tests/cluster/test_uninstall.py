"""`helm uninstall`, then `clear-node`, then the chart once more."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pytest

from .harness.cluster import KVM_VERSION, Cluster
from .harness.commands import REPOSITORY, CommandError
from .harness.lab import IMAGE, Lab, Node
from .harness.manifests import example_pod, shipped
from .harness.namespace import Namespace
from .harness.release import NAMESPACE, Release
from .harness.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("kvm")]

SCOPE = f"--namespace={NAMESPACE}"
DAEMON_SET = "daemonset/dra-driver-clear-node"
OTHERS = "/run/cdi/other.json"


@contextmanager
def uninstalled(release: Release) -> Iterator[None]:
    release.uninstall()
    try:
        for attempt in eventually():
            with attempt:
                assert release.agents() == []
        yield
    finally:
        release.install()
        release.wait_until_rolled_out()


@contextmanager
def clearing(cluster: Cluster, node: Node) -> Iterator[None]:
    values = {"image": IMAGE, "nodeSelector": {"kubernetes.io/hostname": node.name}}
    chart = str(REPOSITORY / "helm" / "clear-node")
    cluster.helm("install", "clear-node", chart, SCOPE, "--values=-", stdin=json.dumps(values))
    try:
        cluster.kubectl("rollout", "status", DAEMON_SET, SCOPE, "--timeout=2m")
        yield
    finally:
        with suppress(CommandError):  # shown if the test fails
            print(cluster.kubectl("logs", DAEMON_SET, SCOPE, "--container=clear"))
        cluster.helm("uninstall", "clear-node", SCOPE)
        for attempt in eventually():
            with attempt:
                assert "clear-node" not in cluster.kubectl("get", "pods", SCOPE)


def refusal(node: Node) -> str:
    """The lab gives a node's shell its host name and KUBECONFIG."""
    with pytest.raises(CommandError, match="refused: ") as refused:
        node.sh(f"cd {REPOSITORY}; {sys.executable} -m dra_driver clear-node")
    return str(refused.value)


def our_files(node: Node) -> list[str]:
    tops = "/run/cdi /var/lib/kubelet/plugins* /var/lib/kubelet/device-plugins"
    return node.sh(f"find {tops} -name 'dra.hypervisor*' -o -name 'hyperlight*'").split()


def remove_earlier_tests_pods(cluster: Cluster, node: Node) -> None:
    """One with a claim could not end once the agent is gone, and would keep the node in use."""
    selector = f"--field-selector=spec.nodeName={node.name},metadata.namespace!={NAMESPACE}"
    for attempt in eventually():  # a pod may go by itself meanwhile
        with attempt:
            cluster.kubectl("delete", "pods", "--all-namespaces", selector, "--force")


def test_an_uninstall_leaves_no_slices_and_a_cleared_node_serves_again(
    release: Release, lab: Lab, node: Node, namespace: Namespace
) -> None:
    cluster = release.cluster
    remove_earlier_tests_pods(cluster, node)
    holders = {"classic": example_pod("classic-pod.yaml", node=node.name, script="sleep 600")}
    if cluster.has_dra:
        namespace.create(*shipped("templates/hypervisor.yaml"))
        pod = example_pod("hypervisor-pod.yaml", node=node.name, script="sleep 600")
        holders["hypervisor"] = pod
    namespace.create(*holders.values())
    for name in holders:
        namespace.running(name)
    assert not cluster.dra_version or all(map(cluster.slices, lab.nodes))
    node.sh(f"cp /run/cdi/hyperlight.json {OTHERS}; sed -i s/hyperlight.dev/example.com/ {OTHERS}")
    assert "an agent runs on this node" in refusal(node)

    with uninstalled(release):
        refused = refusal(node)
        assert "an agent runs" not in refused
        for name in holders:
            assert f"pod {namespace.name}/{name} holds" in refused
            assert namespace.sh(name, "exec 3<>/dev/kvm; echo opened") == "opened"
        namespace.kubectl("delete", "pod", "classic")
        if cluster.has_dra:  # With no agent to unprepare its claim, a pod ends only by force.
            namespace.kubectl("delete", "pod", "hypervisor", "--wait=false")
            [command] = re.findall("`kubectl (delete .*?)`", refusal(node))
            cluster.kubectl(*command.split())
        assert our_files(node)

        with clearing(cluster, node):
            assert our_files(node) == []
            node.sh(f"rm {OTHERS}")  # fails unless it is still there

        # The other nodes' slices are left to their kubelets.
        for attempt in eventually() if cluster.dra_version else ():
            with attempt:
                assert [one for name in lab.nodes for one in cluster.slices(name)] == []

    namespace.create(example_pod("classic-pod.yaml", name="again", node=node.name))
    assert KVM_VERSION in namespace.output("again")
