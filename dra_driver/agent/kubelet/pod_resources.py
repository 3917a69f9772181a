"""Asks the kubelet what its containers hold."""

from collections import defaultdict
from pathlib import Path

from dra_driver.agent.kubelet.rpc import call
from dra_driver.agent.kubelet.wire import pod_resources_pb2 as wire

_DEADLINE = 5.0


class PodResources:
    def __init__(self, kubelet_dir: Path) -> None:
        self.socket = kubelet_dir / "pod-resources" / "kubelet.sock"

    async def pods(self) -> list[wire.PodResources]:
        service = wire.DESCRIPTOR.services_by_name["PodResourcesLister"]
        answer = await call(self.socket, service, "List", wire.ListPodResourcesRequest(), _DEADLINE)
        return list(answer.pod_resources)

    async def pods_by_claim(self) -> dict[str, set[str]]:
        """Return the names of each claim's pods, by the claim's namespace/name.

        A pod is listed from before its first Prepare, unless only an init container has the claim.
        """
        users = defaultdict(set)
        for pod in await self.pods() if self.socket.exists() else []:
            for claim in (it for one in pod.containers for it in one.dynamic_resources):
                users[f"{claim.claim_namespace}/{claim.claim_name}"].add(pod.name)
        return users

    async def cdi_ids_in_use(self) -> set[str]:
        """A kubelet with no such socket has no objection. One that fails to answer is an error."""
        return {
            device.name
            for pod in (await self.pods() if self.socket.exists() else [])
            for container in pod.containers
            for claim in container.dynamic_resources
            for resource in claim.claim_resources
            for device in resource.cdi_devices
        }
