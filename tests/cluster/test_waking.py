"""Pods with claims after a reboot, on a kubelet whose own retry is an hour away."""

import pytest

from .harness import kubelet, workloads
from .harness.cluster import Object
from .harness.lab import Lab, Node
from .harness.namespace import Namespace
from .harness.release import Release

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("dra", "kvm")]

ANNOTATION = "dra.hypervisor/woken-at"
NO_RETRY = {"syncFrequency": "1h"}


def annotations_after_reboot(namespace: Namespace, node: Node, pod: Object) -> Object:
    node.reboot()
    after = workloads.running_pod(namespace, "claim", after=pod)
    assert after["metadata"]["uid"] == pod["metadata"]["uid"]
    return dict(after["metadata"].get("annotations", {}))


def test_a_kubelet_that_follows_device_health_is_woken_with_no_further_rights(
    release: Release, namespace: Namespace, lab: Lab
) -> None:
    if release.cluster.minor < 34:
        pytest.skip("a kubelet follows the health of DRA devices from 1.34")
    node = lab.nodes["node-2"]
    workloads.keep_running(namespace, node, "claim")
    pod = workloads.running_pod(namespace, "claim")

    with release.upgraded(release.with_pool("default", {"config": {"wakePods": False}})):
        release.wait_until_rolled_out()
        with kubelet.configured(release, node, NO_RETRY | kubelet.FOLLOWS_HEALTH):
            kubelet.wait_until_health_is_stored(node)

            assert ANNOTATION not in annotations_after_reboot(namespace, node, pod)


def test_any_kubelet_is_woken_with_default_values(
    release: Release, namespace: Namespace, special_node: Node
) -> None:
    workloads.keep_running(namespace, special_node, "claim")
    pod = workloads.running_pod(namespace, "claim")
    deaf = {"featureGates": {"ResourceHealthStatus": False}}

    with kubelet.configured(release, special_node, NO_RETRY | deaf):
        assert ANNOTATION in annotations_after_reboot(namespace, special_node, pod)
