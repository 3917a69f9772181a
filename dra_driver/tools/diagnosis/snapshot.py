"""The cluster's nodes, agents and devices at one moment, which `explain` and `doctor` judge."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from dra_driver.kube.objects.core import Node
from dra_driver.kube.objects.dra import DeviceClass
from dra_driver.kube.objects.workloads import Pod, Workload
from dra_driver.kube.resources import CLASSES, NODES, SLICES
from dra_driver.model.names import DRIVER
from dra_driver.tools.diagnosis.installation import AGENT_LABELS
from dra_driver.tools.diagnosis.reader import DAEMON_SETS, PODS, Listed, Reader, Report
from dra_driver.tools.diagnosis.slices import Slice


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
    reports: Mapping[str, Report] = field(default_factory=dict)  # of the agents asked, by node


async def read_installation(reader: Reader, namespace: str, node: str | None) -> Snapshot:
    """Read the driver's own objects: in the agents' namespace or in all, on one node or on all."""
    on_node = f"spec.nodeName={node}" if node else ""
    ours = f"spec.driver={DRIVER},{on_node}".rstrip(",")
    dra = await reader.dra_version()
    parts = await asyncio.gather(
        reader.list(NODES, fields=f"metadata.name={node}" if node else ""),
        reader.list(DAEMON_SETS, namespace, labels=AGENT_LABELS),
        reader.collect(PODS, _unless_deleted, namespace, fields=on_node, labels=AGENT_LABELS),
        reader.collect(SLICES, Slice.of, fields=ours),
        reader.list(CLASSES),
    )
    return Snapshot(reader.version, dra, *parts)


def _unless_deleted(pod: Pod) -> Pod | None:
    return None if pod.is_being_deleted else pod
