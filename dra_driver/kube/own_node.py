"""This agent's own Node object."""

from collections.abc import Mapping
from dataclasses import dataclass

from dra_driver.kube.api import Api
from dra_driver.kube.informer import Informer
from dra_driver.kube.untyped import NODES
from dra_driver.model.names import Json

DEFAULT_PODS = 110  # This is the kubelet's default, used until the Node reports its limit.


@dataclass(frozen=True)
class NodeFacts:
    uid: str
    pods: int
    labels: Mapping[str, str]
    kubelet_version: str = ""
    addresses: frozenset[str] = frozenset()


def addresses_of(node: Json) -> frozenset[str]:
    """Return the node's addresses and pod ranges as it lists them, with any host names."""
    listed = [entry["address"] for entry in node.get("status", {}).get("addresses") or []]
    return frozenset([*listed, *(node.get("spec", {}).get("podCIDRs") or [])])


def _facts(node: Json) -> NodeFacts:
    # The API server writes the quantity 1000 as "1k".
    pods = str(node.get("status", {}).get("allocatable", {}).get("pods", "")).replace("k", "000")
    return NodeFacts(
        uid=node["metadata"]["uid"],
        pods=int(pods) if pods.isdecimal() and int(pods) else DEFAULT_PODS,
        labels=node["metadata"].get("labels") or {},
        kubelet_version=node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", ""),
        addresses=addresses_of(node),
    )


class OwnNode(Informer[NodeFacts]):
    def __init__(self, api: Api, name: str) -> None:
        super().__init__(api, NODES, _facts, fields=f"metadata.name={name}")
        self.name = name

    async def read_once(self) -> None:
        """Read the Node without watching it, for a command that exits afterwards."""
        await self._list()

    @property
    def facts(self) -> NodeFacts | None:
        return next(iter(self.objects.values()), None)
