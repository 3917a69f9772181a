"""What happens to a node: its kubelet restarts, its device goes, its power or its API is cut."""

import pytest

from .harness import workloads
from .harness.cluster import KVM_VERSION, Cluster
from .harness.lab import Lab, Node
from .harness.manifests import example_pod, shipped
from .harness.namespace import Namespace
from .harness.release import Release, is_ready
from .harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("kvm")

CLASSIC_SOCKET = "/var/lib/kubelet/device-plugins/hyperlight.sock"


def offered(cluster: Cluster, node: Node) -> dict[str, int]:
    """How many hypervisors the node offers on each route that the cluster has."""
    counts = {"classic": cluster.allocatable(node.name)}
    if cluster.has_dra:
        counts["dra"] = cluster.slots(node.name, "hypervisor")
    return counts


def wait_until_offered(cluster: Cluster, node: Node, counts: dict[str, int]) -> None:
    for attempt in eventually():
        with attempt:
            assert offered(cluster, node) == counts


def assert_new_pods_get_kvm(namespace: Namespace, node: Node) -> None:
    pods = [example_pod("classic-pod.yaml", node=node.name)]
    if namespace.cluster.has_dra:
        namespace.create(*shipped("templates/hypervisor.yaml"))
        pods.append(example_pod("hypervisor-pod.yaml", node=node.name))
    namespace.create(*pods)
    for pod in pods:
        assert KVM_VERSION in namespace.output(pod["metadata"]["name"])


def wait_until_registered_anew(node: Node, times_before: int) -> None:
    """The Node object keeps its old counts for a moment, so ask the kubelet's log."""
    for attempt in eventually():
        with attempt:
            assert classic_registrations(node) > times_before


def classic_registrations(node: Node) -> int:
    return node.kubelet_log().count("Got registration request from device plugin")


def routes(cluster: Cluster) -> list[str]:
    return ["classic", "claim"] if cluster.has_dra else ["classic"]


@pytest.fixture
def usual(cluster: Cluster) -> dict[str, int]:
    return {"classic": 2000, "dra": 250} if cluster.has_dra else {"classic": 2000}


def test_both_routes_come_back_after_two_kubelet_restarts_that_delete_every_socket(
    release: Release, namespace: Namespace, node: Node, usual: dict[str, int]
) -> None:
    agent = release.agent(node.name)["status"]["containerStatuses"][0]["containerID"]
    directories = f"{node.state_dir} /var/lib/kubelet/plugins_registry {CLASSIC_SOCKET}"

    for _ in range(2):
        with node.kubelet_stopped():
            registrations = classic_registrations(node)
            assert node.sh(f"find {directories} -type s -print -delete")
        wait_until_registered_anew(node, registrations)
        wait_until_offered(release.cluster, node, usual)

    assert_new_pods_get_kvm(namespace, node)
    assert release.agent(node.name)["status"]["containerStatuses"][0]["containerID"] == agent


def test_running_pods_outlast_a_kubelet_restart_and_can_restart_their_containers(
    release: Release, namespace: Namespace, node: Node
) -> None:
    """Neither route is asked again, so what it gave the first time must still hold."""
    for route in routes(release.cluster):
        workloads.keep_running(namespace, node, route)
    pods = {route: workloads.running_pod(namespace, route) for route in routes(release.cluster)}
    registrations = classic_registrations(node)

    node.restart_kubelet()

    wait_until_registered_anew(node, registrations)
    for pod in pods.values():
        workloads.assert_unharmed(namespace, pod)
    for pod in pods.values():
        container = workloads.container_id(pod).removeprefix("containerd://")
        node.sh(f"ctr -n k8s.io tasks kill --signal SIGKILL {container}")
    for route, pod in pods.items():
        again = workloads.running_pod(namespace, route, after=pod)
        assert again["metadata"]["uid"] == pod["metadata"]["uid"]


def test_both_routes_work_where_the_kubelets_root_is_elsewhere(
    namespace: Namespace, special_node: Node
) -> None:
    """The classic socket alone stays in the usual place."""
    assert_new_pods_get_kvm(namespace, special_node)

    assert special_node.sh(f"find {CLASSIC_SOCKET} -type s") == CLASSIC_SOCKET
    assert "plugins" not in special_node.sh("ls /var/lib/kubelet").split()
    if namespace.cluster.has_dra:
        assert special_node.sh(f"find {special_node.state_dir} -type s")


def test_a_hypervisor_is_withdrawn_when_it_goes_and_served_when_it_appears(
    release: Release, namespace: Namespace, node: Node, usual: dict[str, int]
) -> None:
    with node.without_device("/dev/kvm"):
        wait_until_offered(release.cluster, node, dict.fromkeys(usual, 0))
        release.replace_agent(node.name)  # one that starts with no hypervisor becomes ready too
        assert "/dev/kvm" in release.logs(node.name)

    wait_until_offered(release.cluster, node, usual)
    assert_new_pods_get_kvm(namespace, node)


def test_a_rebooted_node_serves_again_and_its_classic_pod_is_replaced(
    release: Release, namespace: Namespace, lab: Lab, usual: dict[str, int]
) -> None:
    node = lab.nodes["node-2"]
    workloads.keep_running(namespace, node, "classic")
    pod = workloads.running_pod(namespace, "classic")
    registrations = classic_registrations(node)

    node.reboot()

    wait_until_registered_anew(node, registrations)
    wait_until_offered(release.cluster, node, usual)
    for attempt in eventually():
        with attempt:
            assert is_ready(release.agent(node.name))
    workloads.running_pod(namespace, "classic", after=pod)
    assert_new_pods_get_kvm(namespace, node)


@pytest.mark.slow
@pytest.mark.usefixtures("dra")
def test_a_pod_with_a_claim_comes_back_after_a_reboot_by_the_kubelets_own_retry(
    release: Release, namespace: Namespace, lab: Lab
) -> None:
    node = lab.nodes["node-2"]
    workloads.keep_running(namespace, node, "claim")
    pod = workloads.running_pod(namespace, "claim")

    node.reboot()

    again = workloads.running_pod(namespace, "claim", after=pod)
    assert again["metadata"]["uid"] == pod["metadata"]["uid"]
    release.wait_until_rolled_out()


def test_the_classic_route_registers_while_the_api_server_is_down(
    cluster: Cluster, namespace: Namespace, lab: Lab, node: Node, usual: dict[str, int]
) -> None:
    registrations = classic_registrations(node)

    with lab.api_stopped():
        node.restart_kubelet()
        wait_until_registered_anew(node, registrations)

    wait_until_offered(cluster, node, usual)
    assert_new_pods_get_kvm(namespace, node)
