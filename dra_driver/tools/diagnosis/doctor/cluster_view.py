"""What the API server shows of the driver: on every node, or on one."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from dra_driver.agent.dra.slices import fields_of
from dra_driver.kube.api import Api, NoDraError
from dra_driver.kube.transport import ApiError
from dra_driver.kube.untyped import (
    CLASSES,
    DAEMON_SETS,
    EVENTS,
    NODES,
    PODS,
    SLICES,
    Resource,
)
from dra_driver.kube.user_connection import Cluster
from dra_driver.model.errors import excerpt
from dra_driver.model.names import DRIVER, Json
from dra_driver.model.times import last_seen
from dra_driver.tools.diagnosis.agent_pods import AGENT_LABELS
from dra_driver.tools.diagnosis.api_objects import (
    attributes_of,
    condition,
    is_being_deleted,
    is_down,
    name_of,
    node_info,
)
from dra_driver.tools.diagnosis.device_classes import classes_of
from dra_driver.tools.diagnosis.doctor.installation import Pod, Pool
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError

T = TypeVar("T")


@dataclass(frozen=True)
class Listed(Generic[T]):
    resource: Resource
    items: list[T]
    refusal: ApiError | None = None

    @property
    def value(self) -> list[T]:
        if self.refusal and self.refusal.status == 403:
            fix = "run `kubectl dra doctor` as an admin"
            raise CannotTellError(f"these credentials may not list {self.resource}", fix)
        if self.refusal:
            raise CannotTellError(f"can't list {self.resource}: {self.refusal}")
        return self.items


@dataclass(frozen=True)
class NodeInfo:
    name: str
    ready: bool
    condition: str  # the message of its Ready condition
    kubelet: str
    runtime: str

    @classmethod
    def of(cls, node: Json) -> "NodeInfo":
        return cls(
            name=name_of(node),
            ready=not is_down(node),
            condition=excerpt(condition(node, "Ready").get("message", "")),
            kubelet=node_info(node, "kubeletVersion"),
            runtime=node_info(node, "containerRuntimeVersion"),
        )


@dataclass(frozen=True)
class Slice:
    node: str
    generation: int
    pool_size: int
    offered: list[str]  # its devices, less the tainted
    classes: set[str]  # the DeviceClasses that select them

    @classmethod
    def of(cls, stored: Json) -> "Slice":
        spec = stored["spec"]
        devices = {entry["name"]: fields_of(entry) for entry in spec.get("devices") or []}
        return cls(
            node=spec.get("nodeName") or spec["pool"]["name"],
            generation=spec["pool"].get("generation", 0),
            pool_size=spec["pool"]["resourceSliceCount"],
            offered=[name for name, fields in devices.items() if not fields.get("taints")],
            classes={
                name for device in devices.values() for name in classes_of(attributes_of(device))
            },
        )


@dataclass(frozen=True)
class DeviceClass:
    name: str
    created: str  # in RFC 3339 and UTC, so it sorts as text
    extended_resource: str | None

    @classmethod
    def of(cls, stored: Json) -> "DeviceClass":
        return cls(
            name=name_of(stored),
            created=stored["metadata"].get("creationTimestamp") or "",
            extended_resource=(stored.get("spec") or {}).get("extendedResourceName"),
        )

    @property
    def is_ours(self) -> bool:
        return self.name.endswith(f".{DRIVER}")


@dataclass(frozen=True)
class ClusterView:
    api: Api
    server: str
    version: str | None
    dra: str | None  # the version of resource.k8s.io
    only: str | None  # the one node that it holds
    nodes: Listed[NodeInfo]
    pools: Listed[Pool]
    agents: Listed[Pod]
    slices: Listed[Slice]
    classes: Listed[DeviceClass]

    @property
    def refusal(self) -> ApiError | None:
        every = self.nodes, self.pools, self.agents, self.slices, self.classes
        return next((listed.refusal for listed in every if listed.refusal), None)

    @property
    def served_nodes(self) -> list[NodeInfo]:
        """Those that have an agent, or the one that was named."""
        names = {self.only} if self.only else {pod.node for pod in self.agents.value}
        return [node for node in self.nodes.value if node.name in names]

    def pool_of(self, agent: Pod) -> Pool | None:
        theirs = agent.ref.namespace, agent.pool
        return next((p for p in self.pools.items if (p.ref.namespace, p.name) == theirs), None)

    async def list_of(
        self, resource: Resource, keep: Callable[[Json], T | None], namespace: str, labels: str
    ) -> Listed[T]:
        """List objects that only one check needs."""
        query = {"labelSelector": labels} if labels else {}
        return await _list(self.api, resource, keep, namespace, query)

    async def event_messages(self, reason: str) -> dict[str, list[str]]:
        """The messages of such Events where the agents are: by their object's UID, latest first."""
        events: list[Json] = []
        for namespace in {pool.ref.namespace for pool in self.pools.items}:
            query = {"fieldSelector": f"reason={reason}"}
            events += (await _list(self.api, EVENTS, dict, namespace, query)).items
        messages = defaultdict(list)
        for event in sorted(events, key=last_seen, reverse=True):
            messages[event["involvedObject"].get("uid", "")].append(event.get("message", ""))
        return messages


async def view_cluster(cluster: Cluster, namespace: str, only: str | None) -> ClusterView:
    """`namespace` is the agents', or empty to look in all."""
    api = cluster.api
    try:
        dra = await api.dra_version()
    except NoDraError:
        dra = None
    on_node = [f"spec.nodeName={only}"] if only else []
    one_node = {"fieldSelector": f"metadata.name={only}"} if only else {}
    our_agents = {"labelSelector": AGENT_LABELS, "fieldSelector": ",".join(on_node)}
    our_slices = {"fieldSelector": ",".join([f"spec.driver={DRIVER}", *on_node])}
    nodes, pools, agents = await asyncio.gather(
        _list(api, NODES, NodeInfo.of, query=one_node),
        _list(api, DAEMON_SETS, Pool.of, namespace, {"labelSelector": AGENT_LABELS}),
        _list(api, PODS, _live_pod, namespace, our_agents),
    )
    slices, classes = Listed[Slice](SLICES, []), Listed[DeviceClass](CLASSES, [])
    if dra:
        slices = await _list(api, SLICES, Slice.of, query=our_slices)
        classes = await _list(api, CLASSES, DeviceClass.of)
    listed = nodes, pools, agents, slices, classes
    return ClusterView(api, cluster.server, cluster.version, dra, only, *listed)


def _live_pod(pod: Json) -> Pod | None:
    return None if is_being_deleted(pod) else Pod.of(pod)


async def _list(
    api: Api,
    resource: Resource,
    keep: Callable[[Json], T | None],
    namespace: str = "",
    query: dict[str, str] | None = None,
) -> Listed[T]:
    try:
        kept = [keep(item) async for item in api.items(resource, namespace, query)]
    except ApiError as refusal:
        return Listed(resource, [], refusal)
    return Listed(resource, [item for item in kept if item is not None])
