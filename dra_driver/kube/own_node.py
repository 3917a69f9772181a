"""This agent's own Node object."""

from collections.abc import Mapping
from dataclasses import dataclass

from dra_driver.kube.api import Api
from dra_driver.kube.informer import Informer
from dra_driver.kube.objects.core import Node
from dra_driver.kube.resources import NODES
from dra_driver.model.quantities import parse_quantity

DEFAULT_PODS = 110  # This is the kubelet's default, used until the Node reports its limit.


@dataclass(frozen=True)
class NodeFacts:
    uid: str
    pods: int
    labels: Mapping[str, str]
    kubelet_version: str = ""
    addresses: frozenset[str] = frozenset()


def _facts(node: Node) -> NodeFacts:
    return NodeFacts(
        uid=node.uid,
        pods=int(parse_quantity(node.status.allocatable.get("pods", 0))) or DEFAULT_PODS,
        labels=node.metadata.labels,
        kubelet_version=node.status.node_info.kubelet_version,
        addresses=node.addresses,
    )


class OwnNode(Informer[NodeFacts]):
    def __init__(self, api: Api, name: str) -> None:
        super().__init__(api, NODES, _facts, fields=f"metadata.name={name}")
        self.name = name

    @property
    def facts(self) -> NodeFacts | None:
        return next(iter(self.objects.values()), None)
