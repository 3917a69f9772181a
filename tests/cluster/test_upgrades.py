"""`helm upgrade`, with pods starting throughout."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pytest

from .harness import workloads
from .harness.cluster import CLASSIC_RESOURCE, Cluster
from .harness.kubelet import DRA_REGISTRATION
from .harness.lab import Node
from .harness.namespace import Namespace
from .harness.release import NAMESPACE, Release

# What the kubelet says of a pod that meets no plugin, and of one that comes before its next report.
HANDOVER_REJECTIONS = {"UnexpectedAdmissionError", f"OutOf{CLASSIC_RESOURCE}"}
CLASSIC_REGISTRATION = f"registered {CLASSIC_RESOURCE}"


def slice_versions(cluster: Cluster, node: Node) -> dict[str, str]:
    found = (each["metadata"] for each in cluster.slices(node.name))
    return {metadata["uid"]: metadata["resourceVersion"] for metadata in found}


@pytest.mark.usefixtures("dra", "kvm")
def test_no_prepare_fails_and_no_slice_or_socket_is_touched_while_agents_overlap(
    release: Release,
    namespace: Namespace,
    special_node: Node,
    record_property: Callable[[str, object], None],
) -> None:
    cluster, node = release.cluster, special_node
    if cluster.minor < 33:
        pytest.skip("a kubelet before 1.33 takes one instance of a DRA plugin at a time")
    for route in workloads.EXAMPLES:
        workloads.keep_starting(namespace, node, route, at_once=2)
    workloads.wait_for_another_success(namespace, "claim")
    slices, old = slice_versions(cluster, node), release.agent(node.name)["metadata"]["name"]
    old_log_so_far = release.logs(node.name)
    change = release.with_pool("special", {"podAnnotations": {"example.com/upgrade": "1"}})

    with ThreadPoolExecutor() as pool:
        old_log = pool.submit(cluster.kubectl, "logs", "--follow", f"--namespace={NAMESPACE}", old)
        with release.upgraded(change):
            release.wait_until_rolled_out()
            workloads.wait_for_another_success(namespace, "classic")
            new_log = release.logs(node.name)

    claims, classic = (workloads.ended_pods(namespace, route) for route in ("claim", "classic"))
    failed_prepares = workloads.failed_prepares(namespace)
    namespace.kubectl("delete", "jobs", "--all")
    assert (failed_prepares, workloads.rejections(claims)) == ([], [])
    assert slice_versions(cluster, node) == slices
    assert "another agent leads on this node" in new_log
    # An agent puts back a socket that was removed, and so registers again.
    for line in (DRA_REGISTRATION, CLASSIC_REGISTRATION):
        assert old_log.result().count(line) == old_log_so_far.count(line)
    assert new_log.count(DRA_REGISTRATION) == 1
    assert CLASSIC_REGISTRATION in new_log.partition("this agent now leads")[2]
    record_property("classic pods rejected", f"{workloads.rejections(classic)} of {len(classic)}")
    assert set(workloads.rejections(classic)) <= HANDOVER_REJECTIONS
