"""Shared devices, taints and pod health, with the real scheduler and kubelet: `make gates-test`."""

import pytest

from .harness.cluster import Cluster, Object
from .harness.lab import Node
from .harness.manifests import example_pod, shipped
from .harness.namespace import Namespace
from .harness.waiting import eventually

pytestmark = [pytest.mark.gates, pytest.mark.usefixtures("dra", "kvm")]

HOLD = "exec 3<>/dev/kvm; sleep 600"


def holder(name: str, node: Node) -> Object:
    return example_pod("hypervisor-pod.yaml", name=name, node=node.name, script=HOLD)


def health_in_status(namespace: Namespace, pod: str) -> list[str]:
    (container,) = namespace.get("pod", pod)["status"]["containerStatuses"]
    claims = container.get("allocatedResourcesStatus", [])
    return [resource["health"] for claim in claims for resource in claim.get("resources", [])]


def test_pods_share_one_device_until_its_slots_are_used_up(
    cluster: Cluster, namespace: Namespace, special_node: Node
) -> None:
    for attempt in eventually():
        with attempt:
            assert list(cluster.devices(special_node.name, "hypervisor")) == ["kvm"]
    pods = [f"holder-{number}" for number in range(7)]  # that pool has 7 slots
    namespace.create(*shipped("templates/hypervisor.yaml"))
    namespace.create(*(holder(pod, special_node) for pod in pods))

    for pod in pods:
        namespace.running(pod)
        (result,) = namespace.claim_of(pod)["status"]["allocation"]["devices"]["results"]
        assert (result["device"], result["consumedCapacity"]) == ("kvm", {"slots": "1"})
    namespace.create(holder("one-more", special_node))
    assert "cannot allocate all claims" in namespace.warning("one-more", "FailedScheduling")


def test_ill_health_reaches_a_pods_status_and_a_taint_keeps_new_pods_away(
    cluster: Cluster, namespace: Namespace, node: Node
) -> None:
    # The kubelet of 1.34 reports health only for a claim that has the name its pod knows it by.
    (template,), first = shipped("templates/hypervisor.yaml"), holder("first", node)
    name = first["spec"]["resourceClaims"][0]["name"]
    first["spec"]["resourceClaims"] = [{"name": name, "resourceClaimName": name}]
    claim = template | {"kind": "ResourceClaim", "metadata": {"name": name}, **template["spec"]}
    namespace.create(template, claim, first)
    namespace.running("first")

    with node.without_device("/dev/kvm"):
        for attempt in eventually():
            with attempt:
                assert health_in_status(namespace, "first") == ["Unhealthy"]
                devices = [d for one in cluster.slices(node.name) for d in one["spec"]["devices"]]
                assert [device["name"] for device in devices if device.get("taints")] == ["kvm"]
        namespace.create(holder("second", node))
        assert "cannot allocate all claims" in namespace.warning("second", "FailedScheduling")

    namespace.running("second")
    for attempt in eventually():
        with attempt:
            assert health_in_status(namespace, "first") == ["Healthy"]
