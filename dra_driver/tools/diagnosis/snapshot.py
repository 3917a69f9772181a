"""The cluster's nodes, agents and devices at one moment, which the commands judge or show."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter

from dra_driver.kube.objects.core import Event, Node
from dra_driver.kube.objects.dra import DeviceClass, DeviceClassSpec, DeviceTaintRule
from dra_driver.kube.objects.workloads import Pod, Workload
from dra_driver.kube.resources import ALLOCATED_CLAIMS, CLASSES, NODES, SLICES, TAINT_RULES
from dra_driver.model.errors import excerpt
from dra_driver.model.names import DRIVER
from dra_driver.model.reasons import DEVICES_ANNOTATION, KIND_ANNOTATION, Reason
from dra_driver.tools.diagnosis.installation import (
    AGENT_LABELS,
    PoolConfig,
    config_of,
    kubectl_arguments,
)
from dra_driver.tools.diagnosis.known_kinds import KnownKind, known_kinds
from dra_driver.tools.diagnosis.reader import DAEMON_SETS, PODS, Listed, Reader, Report
from dra_driver.tools.diagnosis.slices import (
    Holding,
    PublishedDevice,
    PublishedDevices,
    Slice,
    TaintRules,
    holdings_of,
)


@dataclass(frozen=True)
class Snapshot:
    """A question reads only the parts that it needs. The others are not known."""

    version: str  # of Kubernetes, such as v1.34.3
    dra: str | None  # the version of resource.k8s.io
    nodes: Listed[Node] = field(default_factory=Listed)
    pools: Listed[Workload] = field(default_factory=Listed)  # the agents' DaemonSets
    agents: Listed[Pod] = field(default_factory=Listed)  # less those that are being deleted
    slices: Listed[Slice] = field(default_factory=Listed)
    classes: Listed[DeviceClass] = field(default_factory=Listed)
    holdings: Listed[list[Holding]] = field(default_factory=Listed)  # each claim's
    health_events: Listed[Event] = field(default_factory=Listed)  # latest first
    reports: Mapping[str, Report] = field(default_factory=dict)  # of the agents asked, by node
    taint_rules: Listed[DeviceTaintRule] = field(default_factory=Listed)

    @cached_property
    def tainted_slices(self) -> list[Slice]:
        """The slices as the scheduler sees them."""
        return list(map(TaintRules(self.taint_rules).applied_to, self.slices))

    @cached_property
    def devices(self) -> PublishedDevices:
        return PublishedDevices(self.tainted_slices, chain.from_iterable(self.holdings))

    @cached_property
    def class_specs(self) -> Mapping[str, DeviceClassSpec]:
        """In the scheduler's order of preference for an extended resource: newest, then by name."""
        classes = sorted(self.classes, key=attrgetter("name"))
        classes.sort(key=lambda one: one.metadata.creation_timestamp or "", reverse=True)
        return {one.name: one.spec for one in classes}

    def on(self, node: str) -> "NodeDriver":
        return NodeDriver(self, node, self._agent_by_node.get(node), self._events_by_node[node])

    @cached_property
    def _agent_by_node(self) -> Mapping[str, Pod]:
        """If a node has two agents, the ready one counts."""
        return {pod.spec.node_name: pod for pod in sorted(self.agents, key=attrgetter("is_ready"))}

    @cached_property
    def _events_by_node(self) -> Mapping[str, list[Event]]:
        by_node = defaultdict(list)
        for event in self.health_events:
            by_node[event.involved_object.name].append(event)
        return by_node


@dataclass(frozen=True)
class NodeDriver:
    """What a snapshot shows of the driver on one node."""

    cluster: Snapshot
    node: str
    agent: Pod | None
    health_events: Sequence[Event]

    @cached_property
    def config(self) -> PoolConfig | None:
        """None unless the agent's config can be read."""
        config = config_of(self.agent) if self.agent else None
        return None if config and config.fault else config

    @property
    def kinds(self) -> Sequence[KnownKind]:
        return self.config.known_kinds if self.config else known_kinds({})

    @property
    def devices(self) -> list[PublishedDevice]:
        return self.cluster.devices.ours_on(self.node)

    def route(self, kinds: Iterable[KnownKind]) -> str | None:
        """Return the `serve` setting of these kinds, "off" if none is on, or None if unknown."""
        if not self.config:
            return None
        settings = self.config.settings
        return next((settings[kind.key]["serve"] for kind in kinds if kind.is_on(settings)), "off")

    def ill_health(self, kinds: Sequence[KnownKind]) -> str:
        """Return the agent's latest word on an unhealthy device of these kinds, or "".

        An Event remains after the device recovers, so it can explain why a device is unhealthy but
        does not prove that it is.
        """
        for event in self.health_events if self.route(kinds) != "off" else ():
            key = event.metadata.annotation(KIND_ANNOTATION)
            devices = event.metadata.annotation(DEVICES_ANNOTATION) or ""
            if any(kind.key == key and kind.device_type.device_name in devices for kind in kinds):
                return excerpt(event.message)
        return ""

    def command(self, command: str) -> str:
        """Return text that tells the user how to run a `dra-driver` command on the node."""
        if self.agent:
            return f"`kubectl exec {kubectl_arguments(self.agent)} -- dra-driver {command}`"
        return f"`dra-driver {command}` in the agent on {self.node}"


async def read_installation(reader: Reader, namespace: str, node: str | None) -> Snapshot:
    """Read the driver's own objects: in the agents' namespace or in all, on one node or on all."""
    on_node = f"spec.nodeName={node}" if node else ""
    dra = await reader.dra_version()
    parts = await asyncio.gather(
        reader.list(NODES, fields=f"metadata.name={node}" if node else ""),
        read_pools(reader, namespace),
        read_agents(reader, namespace, on_node),
        reader.collect(SLICES, Slice.of, fields=f"spec.driver={DRIVER},{on_node}".rstrip(",")),
        reader.list(CLASSES),
    )
    return Snapshot(reader.version, dra, *parts)


async def read_devices(reader: Reader, node: str | None = None) -> Snapshot:
    """Read the devices of every driver, with our agents: on at least this node, or on all."""
    fields = "" if node is None else reader.on_node(node)

    async def read() -> Snapshot:
        dra = await reader.dra_version()
        agents, slices, classes, events = await asyncio.gather(
            read_agents(reader, "", fields),
            reader.collect(SLICES, Slice.of, fields=fields),
            reader.list(CLASSES),
            reader.node_events(Reason.DEVICE_UNHEALTHY),
        )
        return Snapshot(
            reader.version, dra, agents=agents, slices=slices, classes=classes, health_events=events
        )

    return await reader.once(("devices", fields), read)


async def read_pools(reader: Reader, namespace: str = "") -> Listed[Workload]:
    return await reader.list(DAEMON_SETS, namespace, labels=AGENT_LABELS)


async def read_agents(reader: Reader, namespace: str = "", fields: str = "") -> Listed[Pod]:
    return await reader.collect(
        PODS, _unless_deleted, namespace, fields=fields, labels=AGENT_LABELS
    )


async def read_holdings(reader: Reader, or_else_in: str = "") -> Listed[list[Holding]]:
    return await reader.collect(ALLOCATED_CLAIMS, holdings_of, or_else_in=or_else_in)


async def with_taint_rules(reader: Reader, cluster: Snapshot) -> Snapshot:
    """Add the rules, from the newest version of the API that has any."""
    if not cluster.slices:
        return cluster
    versions = await asyncio.gather(*map(reader.list, TAINT_RULES))
    rules = next((it for it in versions if it or not it.is_known), versions[0])
    return replace(cluster, taint_rules=rules)


def _unless_deleted(pod: Pod) -> Pod | None:
    return None if pod.is_being_deleted else pod
