"""Pods on both routes that stay up, or keep starting, while something happens to their node."""

from .cluster import Object
from .lab import Node
from .manifests import example_pod, shipped
from .namespace import Namespace
from .waiting import eventually

EXAMPLES = {"classic": "classic-pod.yaml", "claim": "hypervisor-pod.yaml"}
OPEN_KVM = "exec 3<>/dev/kvm; echo opened"


def _template(namespace: Namespace, node: Node, route: str, script: str) -> Object:
    if route == "claim":
        (claims,) = shipped("templates/hypervisor.yaml")
        namespace.cluster.send("apply", claims, f"--namespace={namespace.name}")
    spec = example_pod(EXAMPLES[route], node=node.name, script=script)["spec"]
    return {"metadata": {"labels": {"route": route}}, "spec": spec}


def _create(namespace: Namespace, api_version: str, kind: str, name: str, **spec: object) -> None:
    body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
    namespace.create(body)


def keep_running(namespace: Namespace, node: Node, route: str) -> None:
    """One pod that holds /dev/kvm open, and is replaced if it fails."""
    template = _template(namespace, node, route, f"{OPEN_KVM}; exec sleep inf")
    template["spec"]["restartPolicy"] = "Always"
    selector = {"matchLabels": {"route": route}}
    _create(namespace, "apps/v1", "ReplicaSet", route, selector=selector, template=template)


def keep_starting(namespace: Namespace, node: Node, route: str, at_once: int) -> None:
    """Pods that open /dev/kvm and end, each followed by another. Ended ones stay to be counted."""
    template = _template(namespace, node, route, OPEN_KVM)
    counts = {"parallelism": at_once, "completions": 10_000, "backoffLimit": 10_000}
    _create(namespace, "batch/v1", "Job", route, template=template, **counts)


def pods_of(namespace: Namespace, route: str) -> list[Object]:
    return list(namespace.get("pods", f"--selector=route={route}")["items"])


def container_id(pod: Object) -> str:
    return str(pod["status"]["containerStatuses"][0]["containerID"])


def running_pod(namespace: Namespace, route: str, *, after: Object | None = None) -> Object:
    """The pod of `keep_running`, once a container later than `after`'s has opened /dev/kvm."""
    for attempt in eventually(180):
        with attempt:
            pods = [pod for pod in pods_of(namespace, route) if pod["status"]["phase"] == "Running"]
            assert len(pods) == 1
            # A pod that a rebooted kubelet is about to reject has no statuses.
            statuses = pods[0]["status"].get("containerStatuses", [])
            assert any("running" in status["state"] for status in statuses)
            assert after is None or container_id(pods[0]) != container_id(after)
            assert namespace.kubectl("logs", pods[0]["metadata"]["name"]).strip() == "opened"
    return pods[0]


def assert_unharmed(namespace: Namespace, pod: Object) -> None:
    name = pod["metadata"]["name"]
    for attempt in eventually():  # a kubelet that has just started takes no exec yet
        with attempt:
            assert namespace.sh(name, OPEN_KVM) == "opened"
    now = namespace.get("pod", name)
    assert (now["status"]["phase"], container_id(now)) == ("Running", container_id(pod))


def ended_pods(namespace: Namespace, route: str) -> list[Object]:
    """The pods that `keep_starting` has made so far, once all of them have ended."""
    names = {pod["metadata"]["name"] for pod in pods_of(namespace, route)}
    for attempt in eventually():
        with attempt:
            pods = [pod for pod in pods_of(namespace, route) if pod["metadata"]["name"] in names]
            assert {pod["status"]["phase"] for pod in pods} <= {"Succeeded", "Failed"}
    return pods


def wait_for_another_success(namespace: Namespace, route: str) -> None:
    """Of a pod that `keep_starting` has yet to make."""
    earlier = {pod["metadata"]["name"] for pod in pods_of(namespace, route)}
    for attempt in eventually():
        with attempt:
            later = [p for p in pods_of(namespace, route) if p["metadata"]["name"] not in earlier]
            assert any(pod["status"]["phase"] == "Succeeded" for pod in later)


def failed_prepares(namespace: Namespace) -> list[str]:
    events = namespace.get("events", "--field-selector=reason=FailedPrepareDynamicResources")
    return [event["message"] for event in events["items"]]


def rejections(pods: list[Object]) -> list[str]:
    """Why each failed pod failed."""
    return [p["status"].get("reason", "Error") for p in pods if p["status"]["phase"] == "Failed"]
