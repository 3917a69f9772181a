"""How many devices of each kind each node has, and how many of them are in use or unhealthy."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from kubernetes.utils.quantity import parse_quantity

from dra_driver.agent.dra.slices import UNHEALTHY_TAINT
from dra_driver.kube.claims import allocated
from dra_driver.kube.untyped import CLAIMS, NODES, PODS
from dra_driver.model.devices import Route
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.agent_pods import kind_settings, known_kinds_on
from dra_driver.tools.diagnosis.api_objects import attributes_of, is_down, name_of, status_of
from dra_driver.tools.diagnosis.requests import ClassicUser, classic_amounts
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader
from dra_driver.tools.diagnosis.untyped_slices import DeviceGroup, Slice, newest_pools
from dra_driver.tools.diagnosis.views.names import ClassicNames, our_drivers

_AGENTS_TIMEOUT = 2
_AGENTS_AT_ONCE = 16
_WITHOUT_HARDWARE = "domain"


@dataclass(frozen=True, slots=True)
class DeviceRow:
    """A shared device counts once for each of its slots. None stands for an unknown number."""

    node: str
    kind: str
    route: Route
    resource: str | None
    total: int
    used: int | None
    free: int | None
    unhealthy: int | None
    node_ready: bool | None


@dataclass(frozen=True)
class DeviceTable:
    rows: list[DeviceRow]
    silent_nodes: list[str]  # These may have unhealthy devices that no row shows.


@dataclass(frozen=True, slots=True)
class _Node:
    name: str
    ready: bool
    capacity: Counter[str]
    allocatable: Counter[str]

    @classmethod
    def of(cls, node: Json) -> "_Node":
        capacity, allocatable = (
            classic_amounts(status_of(node).get(key)) for key in ("capacity", "allocatable")
        )
        return cls(name_of(node), not is_down(node), capacity, allocatable)


@dataclass
class _Published:
    """One kind's devices in one node's slices."""

    healthy: int = 0
    unhealthy: int | None = None
    used: int = 0
    free: int = 0

    def as_row(
        self, node: str, kind: str, node_ready: bool | None, *, usage_is_known: bool
    ) -> DeviceRow:
        return DeviceRow(
            node=node,
            kind=kind,
            route=Route.DRA,
            resource=None,
            total=self.healthy + (self.unhealthy or 0),
            used=self.used if usage_is_known else None,
            free=self.free if usage_is_known else None,
            unhealthy=self.unhealthy,
            node_ready=node_ready,
        )


async def list_devices(reader: ClusterReader, node_labels: str) -> DeviceTable:
    nodes, slices, claims, users, agents = await asyncio.gather(
        reader.collect(NODES, _Node.of, labels=node_labels),
        reader.slices(),
        reader.collect(CLAIMS, _allocated_devices),
        reader.collect(PODS, ClassicUser.of),
        reader.agents(),
    )
    ready = {node.name: node.ready for node in nodes or []}
    rows = list(_classic_rows(nodes or [], users, ClassicNames((agents or {}).values())))
    silent_nodes: list[str] = []
    if slices is not None:
        published = _count_published(slices, chain.from_iterable(claims or []))
        selected = {
            name: published[name] for name in (ready if node_labels else {*ready, *published})
        }
        silent_nodes = await _count_unhealthy(reader, selected, rows, agents or {})
        rows += [
            counts.as_row(node, kind, ready.get(node), usage_is_known=claims is not None)
            for node, kinds in selected.items()
            for kind, counts in kinds.items()
        ]
    rows.sort(key=lambda row: (row.node, row.kind, row.resource or ""))
    return DeviceTable(rows, sorted(silent_nodes))


def _classic_rows(
    nodes: Iterable[_Node], users: list[ClassicUser] | None, names: ClassicNames
) -> Iterator[DeviceRow]:
    usage: dict[str, Counter[str]] = defaultdict(Counter)
    for user in users or []:
        usage[user.node].update(user.amounts)
    for node in nodes:
        for resource, total in node.capacity.items():
            if total and (kind := names.kind_of(resource)):
                healthy, used = node.allocatable[resource], usage[node.name][resource]
                yield DeviceRow(
                    node=node.name,
                    kind=kind,
                    route=Route.CLASSIC,
                    resource=resource,
                    total=total,
                    used=None if users is None else used,
                    free=None if users is None else max(healthy - used, 0),
                    unhealthy=total - healthy,
                    node_ready=node.ready,
                )


def _allocated_devices(claim: Json) -> list[tuple[str, str]]:
    """Return the node and name of each device. Admin access takes none away from others."""
    return [
        (result["pool"], result["device"])
        for result in allocated(claim, "results")
        if result["driver"] in our_drivers() and not result.get("adminAccess")
    ]


def _count_published(
    slices: Iterable[Slice], allocations: Iterable[tuple[str, str]]
) -> dict[str, dict[str, _Published]]:
    """Return the counts by node and kind."""
    usage: dict[str, Counter[str]] = defaultdict(Counter)
    for node, name in allocations:
        usage[node][name] += 1
    published: dict[str, dict[str, _Published]] = defaultdict(dict)
    for resource_slice in chain.from_iterable(newest_pools(slices)):
        node = resource_slice.node
        for group in resource_slice.groups if resource_slice.driver in our_drivers() else ():
            kind = str(attributes_of(group.fields).get("kind"))
            counts = published[node].setdefault(kind, _Published())
            total, used = _slots(group), sum(usage[node].get(name, 0) for name in group.names)
            counts.used += used
            if any(
                taint["key"] == UNHEALTHY_TAINT["key"] for taint in group.fields.get("taints") or []
            ):
                counts.unhealthy = (counts.unhealthy or 0) + total
            else:
                counts.healthy += total
                counts.free += max(total - used, 0)
    return published


def _slots(group: DeviceGroup) -> int:
    slots = (group.fields.get("capacity") or {}).get("slots")
    if slots and group.fields.get("allowMultipleAllocations"):
        return len(group.names) * int(parse_quantity(slots["value"]))
    return len(group.names)


async def _count_unhealthy(
    reader: ClusterReader,
    published: Mapping[str, dict[str, _Published]],
    classic_rows: Iterable[DeviceRow],
    agents: Mapping[str, Json],
) -> list[str]:
    """Complete the counts, and return the nodes for which that was not possible.

    In a cluster without device taints, the slices leave unhealthy devices out. A kind has none if
    the kubelet counts none on the classic route. Otherwise only the agent knows.
    """
    all_healthy: dict[str, set[str]] = defaultdict(lambda: {_WITHOUT_HARDWARE})
    for row in classic_rows:
        if row.unhealthy == 0:
            all_healthy[row.node].add(row.kind)
    in_doubt = []
    for node, kinds in published.items():
        if any(counts.unhealthy for counts in kinds.values()):  # The cluster has taints.
            all_healthy[node].update(kinds)
        elif {*kinds, *_dra_kinds(agents.get(node))} - all_healthy[node]:
            in_doubt.append(node)
    reports = await _ask_agents(reader, {node: agents[node] for node in in_doubt if node in agents})
    for node, kinds in published.items():
        for kind, count in reports.get(node, {}).items():
            kinds.setdefault(kind, _Published()).unhealthy = count
        for kind, counts in kinds.items():
            if counts.unhealthy is None and (node in reports or kind in all_healthy[node]):
                counts.unhealthy = 0
    return [node for node in in_doubt if node not in reports]


def _dra_kinds(agent: Json | None) -> set[str]:
    """Return the kinds that the agent may publish. Some may have no healthy device left."""
    settings = (agent and kind_settings(agent)) or {}
    return {
        kind.attributes["kind"]
        for kind in known_kinds_on(agent)
        if kind.is_on(settings) and settings[kind.key]["serve"] != "classic"
    }


async def _ask_agents(
    reader: ClusterReader, agents: Mapping[str, Json]
) -> dict[str, dict[str, int]]:
    """Return the unhealthy devices by node and kind, from the agents that answer in time."""
    reports: dict[str, dict[str, int]] = {}
    remaining = iter(agents.items())

    async def ask_in_turn() -> None:
        for node, agent in remaining:
            checks = await reader.agent_checks(agent)
            if counted := [check.unhealthy for check in checks if check.unhealthy is not None]:
                reports[node] = {
                    kind: count for counts in counted for kind, count in counts.items()
                }
            if "pods/proxy" in reader.forbidden:
                return

    with suppress(TimeoutError):
        async with asyncio.timeout(_AGENTS_TIMEOUT):
            await asyncio.gather(*(ask_in_turn() for _ in range(_AGENTS_AT_ONCE)))
    return reports
