"""A tenant's namespace, and the pods in it."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .cluster import Cluster, Object
from .waiting import eventually


@dataclass(frozen=True)
class Namespace:
    cluster: Cluster
    name: str

    def kubectl(self, *args: str) -> str:
        return self.cluster.kubectl(f"--namespace={self.name}", *args)

    def get(self, *args: str) -> Object:
        return self.cluster.get(f"--namespace={self.name}", *args)

    def create(self, *objects: Object) -> None:
        body = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.cluster.send("create", body, f"--namespace={self.name}")

    def wait_for_phase(self, pod: str, *phases: str) -> Object:
        for attempt in eventually():
            with attempt:
                found = self.get("pod", pod)
                assert found["status"]["phase"] in phases
        return found

    def running(self, pod: str) -> Object:
        return self.wait_for_phase(pod, "Running")

    def output(self, pod: str, *, phase: str = "Succeeded") -> str:
        """What `pod` printed, once it has ended in `phase`."""
        status = self.wait_for_phase(pod, "Succeeded", "Failed")["status"]
        assert "containerStatuses" in status, status.get("message")
        printed = self.kubectl("logs", pod).strip()
        assert status["phase"] == phase, printed
        return printed

    def sh(self, pod: str, script: str) -> str:
        return self.kubectl("exec", pod, "--", "sh", "-ec", script).strip()

    def warning(self, pod: str, reason: str) -> str:
        """The messages of the pod's events with `reason`, once there is one."""
        selector = f"--field-selector=involvedObject.name={pod},reason={reason}"
        for attempt in eventually():
            with attempt:
                events = self.get("events", selector)["items"]
                assert events
        return "\n".join(event["message"] for event in events)

    def claim_of(self, pod: str) -> Object:
        (status,) = self.get("pod", pod)["status"]["resourceClaimStatuses"]
        return self.get("resourceclaim", status["resourceClaimName"])


@contextmanager
def new_namespace(cluster: Cluster, pod_security: str = "restricted") -> Iterator[Namespace]:
    namespace = Namespace(cluster, f"dra-test-{secrets.token_hex(3)}")
    create_namespace(cluster, namespace.name, pod_security)
    try:
        for attempt in eventually():
            with attempt:
                namespace.get("serviceaccount", "default")
        yield namespace
    finally:
        namespace.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
        cluster.kubectl("delete", "namespace", namespace.name, "--wait=false")


def create_namespace(cluster: Cluster, name: str, pod_security: str) -> None:
    metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": pod_security}}
    cluster.send("create", {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
