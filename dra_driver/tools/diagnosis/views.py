"""The tables of the whole cluster's claims and devices, on both routes."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain

from dra_driver.kube.claims import owner_groups, owner_pod, reserving_groups
from dra_driver.kube.objects.dra import ResourceClaim
from dra_driver.kube.objects.meta import ApiObject
from dra_driver.kube.objects.workloads import Pod, PodTemplate
from dra_driver.kube.resources import CLAIMS, NODES, SLICES
from dra_driver.model.claims import ObjectRef
from dra_driver.model.devices import Route
from dra_driver.model.quantities import parse_quantity
from dra_driver.tools.diagnosis.installation import config_of, is_down
from dra_driver.tools.diagnosis.known_kinds import all_kinds, known_kinds, our_drivers
from dra_driver.tools.diagnosis.reader import PODS, Listed, Reader, Scope
from dra_driver.tools.diagnosis.requests import (
    ClassicUser,
    classic_amounts,
    classic_requests,
    domain_references,
)
from dra_driver.tools.diagnosis.slices import DeviceGroup, Slice, newest_pools
from dra_driver.tools.diagnosis.snapshot import (
    NodeDriver,
    Snapshot,
    read_agents,
    read_holdings,
    read_pools,
    with_taint_rules,
)

_AGENTS_TIMEOUT = 2
_AGENTS_AT_ONCE = 16


class _ClassicNames:
    """The classic names of every kind, and those that these agents' configs add."""

    def __init__(self, agents: Iterable[Pod | PodTemplate] = ()) -> None:
        known = chain(known_kinds({}), *(config_of(agent).known_kinds for agent in agents))
        self._kinds = {name: it.attributes["kind"] for it in known for name in it.classic_names}

    def kind_of(self, resource: str) -> str | None:
        """Return the `kind` attribute of the resource's devices, or None if it is not ours."""
        by_prefix = (
            name
            for kind in all_kinds().values()
            for prefix, name in kind.classic_prefixes.items()
            if resource.startswith(prefix)
        )
        return self._kinds.get(resource) or next(by_prefix, None)


@dataclass(frozen=True, slots=True)
class ClaimRow:
    """One ResourceClaim, or one classic resource of one pod."""

    namespace: str
    pods: list[str]
    route: Route
    claim: str | None
    resource: str | None
    state: str  # pending, allocated or held
    node: str | None
    count: int
    devices: list[str]  # The API does not name a classic resource's devices.
    classes: list[str]
    domains: list[str]
    created: str
    pod_groups: list[str] = field(default_factory=list)  # that own the claim, or have it reserved


async def list_claims(reader: Reader, scope: Scope) -> list[ClaimRow]:
    """Who holds which devices, and who waits for them."""
    claims, classic, pools = await asyncio.gather(
        scope.collect(reader, CLAIMS, _claim_row),
        scope.collect(reader, PODS, _classic_claim_rows, scope.labels),
        read_pools(reader),
    )
    if not (claims.is_known or classic.is_known):
        raise scope.forbidden_error(PODS)
    rows = await _with_group_pods(reader, scope, claims.items)
    rows = await _with_labels(reader, scope, rows) if scope.labels else rows
    held, names = list(chain.from_iterable(classic)), _ClassicNames()
    if not all(names.kind_of(row.resource or "") for row in held):  # A config is slow to read.
        names = _ClassicNames(pool.spec.template for pool in pools)
    for row in held:
        # Without the pools' config, any name could be ours.
        if not pools.is_known or names.kind_of(row.resource or ""):
            rows.append(row)
    return sorted(rows, key=lambda row: (row.namespace, row.pods, row.claim or row.resource))


async def _with_group_pods(reader: Reader, scope: Scope, rows: list[ClaimRow]) -> list[ClaimRow]:
    """A PodGroup's claim does not name the pods, so this finds those that name the claim."""
    if not any(row.pod_groups for row in rows):
        return rows
    users = defaultdict(set)
    for pod, claims in await scope.collect(reader, PODS, _claims_in_group):
        for claim in claims:
            users[pod.namespace, claim].add(pod.name)
    return [
        replace(row, pods=sorted({*row.pods, *users[row.namespace, row.claim or ""]}))
        if row.pod_groups
        else row
        for row in rows
    ]


def _claims_in_group(pod: Pod) -> tuple[ObjectRef, set[str]] | None:
    return (pod.ref, pod.claim_names) if pod.group and not pod.has_ended else None


async def _with_labels(reader: Reader, scope: Scope, rows: list[ClaimRow]) -> list[ClaimRow]:
    """Keep the claims that have the labels, or whose pods have them."""
    claims, pods = [
        set(await scope.collect(reader, resource.read_as(ApiObject), _key, scope.labels))
        for resource in (CLAIMS, PODS)
    ]
    return [
        row
        for row in rows
        if (row.namespace, row.claim) in claims
        or any((row.namespace, pod) in pods for pod in row.pods)
    ]


def _key(subject: ApiObject) -> tuple[str, str]:
    return subject.namespace, subject.name


def _claim_row(claim: ResourceClaim) -> ClaimRow | None:
    results = [result for result in claim.allocated.results if result.driver in our_drivers()]
    requests = claim.spec.devices.requests or ()
    classes = sorted({way.device_class_name for one in requests for way in one.alternatives})
    asks_for_ours = any(name.endswith(our_drivers()) for name in classes)
    if not (results if claim.allocated.results else asks_for_ours):
        return None
    users = sorted(user.name for user in claim.status.reserved_for if not user.is_pod_group)
    return ClaimRow(
        namespace=claim.namespace,
        pods=users or ([owner.name] if (owner := owner_pod(claim)) else []),
        route=Route.DRA,
        claim=claim.name,
        resource=None,
        state="held" if claim.status.reserved_for else "allocated" if results else "pending",
        node=results[0].pool if results else None,  # Each node's pool has the node's name.
        count=len(results),
        devices=[result.device for result in results],
        classes=classes,
        domains=sorted({name for name, _ in domain_references(claim.spec.devices.config)}),
        created=claim.metadata.creation_timestamp or "",
        pod_groups=sorted(reserving_groups(claim) | owner_groups(claim)),
    )


def _classic_claim_rows(pod: Pod) -> list[ClaimRow] | None:
    """A resource that the scheduler has met with a claim is left to that claim's row."""
    if pod.has_ended or not (amounts := classic_requests(pod)):
        return None
    status = pod.status.extended_resource_claim_status
    mapped = {mapping.resource_name for mapping in (status and status.request_mappings) or ()}
    return [
        ClaimRow(
            namespace=pod.namespace,
            pods=[pod.name],
            route=Route.CLASSIC,
            claim=None,
            resource=resource,
            state="held" if pod.spec.node_name else "pending",
            node=pod.spec.node_name or None,
            count=amount,
            devices=[],
            classes=[],
            domains=[],
            created=pod.metadata.creation_timestamp or "",
        )
        for resource, amount in amounts.items()
        if resource not in mapped
    ]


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


@dataclass
class _Counts:
    """Of one kind's devices in one node's slices."""

    healthy: int = 0
    tainted: int = 0
    used: int = 0
    free: int = 0


def _always_healthy() -> set[str]:
    return {name for kind in all_kinds().values() for name in kind.always_healthy}


@dataclass
class _Published:
    """One node's devices on the DRA route.

    In a cluster without device taints, the slices leave unhealthy devices out. A kind has none if
    the kubelet counts none on the classic route. Otherwise only the agent knows.
    """

    counts: dict[str, _Counts] = field(default_factory=lambda: defaultdict(_Counts))  # by kind
    sound: set[str] = field(default_factory=_always_healthy)  # kinds with none unhealthy
    reported: Mapping[str, int] | None = None  # the agent's counts of unhealthy devices

    @property
    def has_taints(self) -> bool:
        return any(counts.tainted for counts in self.counts.values())

    def needs_report(self, driver: NodeDriver) -> bool:
        """The agent may also serve kinds that have no healthy device left."""
        served = {
            kind.attributes["kind"]
            for kind in driver.kinds
            if driver.route([kind]) not in (None, "off", "classic")
        }
        return not self.has_taints and bool({*self.counts, *served} - self.sound)

    def unhealthy(self, kind: str) -> int | None:
        if self.reported is not None:
            return self.reported.get(kind, 0)
        return self.counts[kind].tainted if self.has_taints or kind in self.sound else None

    def rows(self, node: str, is_ready: bool | None, *, knows_use: bool) -> Iterator[DeviceRow]:
        for kind in {*self.counts, *(self.reported or ())}:
            counts, unhealthy = self.counts[kind], self.unhealthy(kind)
            total = counts.healthy + (unhealthy or 0)
            used, free = (counts.used, counts.free) if knows_use else (None, None)
            yield DeviceRow(node, kind, Route.DRA, None, total, used, free, unhealthy, is_ready)


async def list_devices(reader: Reader, node_labels: str) -> DeviceTable:
    """How many devices of each kind each node has, and how many are in use or unhealthy."""
    nodes, slices, holdings, users, agents = await asyncio.gather(
        reader.list(NODES, labels=node_labels),
        reader.collect(SLICES, Slice.of),
        read_holdings(reader),
        reader.collect(PODS, ClassicUser.of),
        read_agents(reader),
    )
    dra = await reader.dra_version()
    cluster = Snapshot(reader.version, dra, nodes, agents=agents, slices=slices, holdings=holdings)
    cluster = await with_taint_rules(reader, cluster)
    rows, published = list(_classic_device_rows(cluster, users)), _count_published(cluster)
    for row in rows:
        if row.unhealthy == 0:
            published[row.node].sound.add(row.kind)
    ready = {node.name: not is_down(node) for node in nodes}
    shown = sorted(ready if node_labels else {*ready, *published}) if slices.is_known else []
    in_doubt = [it for it in map(cluster.on, shown) if published[it.node].needs_report(it)]
    await _ask_agents(reader, in_doubt, published)
    for node in shown:
        rows += published[node].rows(node, ready.get(node), knows_use=holdings.is_known)
    rows.sort(key=lambda row: (row.node, row.kind, row.resource or ""))
    return DeviceTable(rows, [it.node for it in in_doubt if published[it.node].reported is None])


def _classic_device_rows(cluster: Snapshot, users: Listed[ClassicUser]) -> Iterator[DeviceRow]:
    names = _ClassicNames(cluster.agents)
    usage: dict[str, Counter[str]] = defaultdict(Counter)
    for user in users:
        usage[user.node].update(user.amounts)
    for node in cluster.nodes:
        allocatable = classic_amounts(node.status.allocatable)
        for resource, total in classic_amounts(node.status.capacity).items():
            if total and (kind := names.kind_of(resource)):
                healthy, used = allocatable[resource], usage[node.name][resource]
                yield DeviceRow(
                    node=node.name,
                    kind=kind,
                    route=Route.CLASSIC,
                    resource=resource,
                    total=total,
                    used=used if users.is_known else None,
                    free=max(healthy - used, 0) if users.is_known else None,
                    unhealthy=total - healthy,
                    node_ready=not is_down(node),
                )


def _count_published(cluster: Snapshot) -> dict[str, _Published]:
    usage: dict[str, Counter[str]] = defaultdict(Counter)
    for holding in chain.from_iterable(cluster.holdings):
        if holding.driver in our_drivers():
            usage[holding.pool][holding.device] += 1
    published: dict[str, _Published] = defaultdict(_Published)
    for one in chain.from_iterable(newest_pools(cluster.tainted_slices)):
        node = one.spec.node_name
        for group in one.groups if one.spec.driver in our_drivers() else ():
            counts = published[node].counts[str(group.attributes.get("kind"))]
            total, used = _slots(group), sum(usage[node].get(name, 0) for name in group.names)
            counts.used += used
            if group.is_unhealthy:
                counts.tainted += total
            else:
                counts.healthy += total
                if not any(taint.keeps_away for taint in group.fields.taints):
                    counts.free += max(total - used, 0)
    return published


def _slots(group: DeviceGroup) -> int:
    slots = group.fields.capacity.get("slots")
    if slots and group.fields.allow_multiple_allocations:
        return len(group.names) * int(parse_quantity(slots.value))
    return len(group.names)


async def _ask_agents(
    reader: Reader, drivers: Iterable[NodeDriver], published: Mapping[str, _Published]
) -> None:
    """Add the counts of the agents that answer in time."""
    remaining = filter(None, (driver.agent for driver in drivers))

    async def ask_in_turn() -> None:
        for agent in remaining:
            checks = (await reader.ask(agent)).checks
            if counted := [check.unhealthy for check in checks if check.unhealthy is not None]:
                by_kind = {kind: count for counts in counted for kind, count in counts.items()}
                published[agent.spec.node_name].reported = by_kind
            if "pods/proxy" in reader.unseen:
                return

    with suppress(TimeoutError):
        async with asyncio.timeout(_AGENTS_TIMEOUT):
            await asyncio.gather(*(ask_in_turn() for _ in range(_AGENTS_AT_ONCE)))
