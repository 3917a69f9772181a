"""Fills the snapshots. All of `explain`'s requests about a subject are made here.

It goes in stages: the subject, then what that refers to, then a log or an agent's own word for the
few pods that need one. It stops where the rest could not change the answer, as at a missing claim.
Of many pods it fills one snapshot after another, until the rules find one of them stuck.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec.json import encode

from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.kube.claims import owner_pod
from dra_driver.kube.objects.core import Node
from dra_driver.kube.objects.domain import Domain
from dra_driver.kube.objects.meta import ApiObject, LabelSelector, condition
from dra_driver.kube.objects.workloads import Pod, PodResourceClaim, Workload
from dra_driver.kube.resources import CLAIM_TEMPLATES, CLAIMS, CLASSES, DOMAINS, NODES
from dra_driver.model.names import is_object_name
from dra_driver.tools.diagnosis.explain import findings as cause
from dra_driver.tools.diagnosis.explain.findings import Finding, judge
from dra_driver.tools.diagnosis.explain.matching import is_selected_by
from dra_driver.tools.diagnosis.explain.nodes import search_nodes
from dra_driver.tools.diagnosis.explain.rules import (
    DOMAIN_STATUS,
    is_stuck_by_itself,
    judge_pod,
    judge_shortfall,
)
from dra_driver.tools.diagnosis.explain.subjects import (
    DomainSnapshot,
    NamedDomain,
    NodeSearch,
    PodClaim,
    PodSnapshot,
    TemplateOwner,
    WorkloadSnapshot,
    templates_of,
)
from dra_driver.tools.diagnosis.installation import Controller, controller_selectors
from dra_driver.tools.diagnosis.reader import DEPLOYMENTS, PODS, WORKLOADS, Listed, Reader
from dra_driver.tools.diagnosis.requests import (
    ClassicUser,
    classic_amounts,
    classic_requests,
    domain_references,
)
from dra_driver.tools.diagnosis.snapshot import (
    Snapshot,
    read_devices,
    read_holdings,
    read_pools,
    with_taint_rules,
)

AT_ONCE = 16  # pods whose snapshots are read


async def read_pod(reader: Reader, pod: Pod, *, with_peers: bool = True) -> PodSnapshot:
    snapshot = PodSnapshot(pod, reader.now, Snapshot(reader.version, await reader.dra_version()))
    if snapshot.has_finished:
        return snapshot
    if not (pod.is_ready and snapshot.is_prepared and pod.status.phase == "Running"):
        snapshot = replace(snapshot, events=await reader.events(pod))
    if snapshot.has_lost_claims:
        return snapshot
    entries = [await _read_claim(reader, pod, entry) for entry in pod.spec.resource_claims]
    snapshot = replace(snapshot, entries=entries)
    if snapshot.blocker:
        if snapshot.blocker.lacks_template and (owners := await _template_owners(reader, pod)):
            return replace(snapshot, template_owners=owners, controller=await _controller(reader))
    elif pod.spec.node_name or pod.has_ended:
        snapshot = await _read_own_node(reader, snapshot)
    elif not pod.spec.scheduling_gates:
        snapshot = await _read_candidates(reader, snapshot)
    for domain in snapshot.member_of if with_peers else ():
        # A ready member of a Domain that has formed once is not waiting for a peer that left.
        if domain.lacks_members and not (domain.status.formed and pod.is_ready):
            snapshot = replace(snapshot, waits_in=await _read_shortfall(reader, domain))
            break
    return replace(snapshot, is_partial=bool(reader.unseen))


async def _read_claim(reader: Reader, pod: Pod, entry: PodResourceClaim) -> PodClaim:
    name, template_name = pod.claim_name(entry), entry.source.resource_claim_template_name
    claim = await reader.get(CLAIMS, pod.namespace, name) if name else Listed([], True)
    if claim.is_known and not claim and template_name and (pod.has_ended or not name):
        template = await reader.get(CLAIM_TEMPLATES, pod.namespace, template_name)
        return PodClaim(entry.name, name, template_name, None, template.first, template.is_known)
    return PodClaim(entry.name, name, template_name, claim.first, None, claim.is_known)


async def _read_own_node(reader: Reader, snapshot: PodSnapshot) -> PodSnapshot:
    pod, name = snapshot.pod, snapshot.node_name
    node = (await reader.get(NODES, "", name)).first if name else None
    snapshot = replace(snapshot, node=node, cluster=await read_devices(reader, name))
    if snapshot.is_on_live_node:
        snapshot = replace(snapshot, domains=await _named_domains(reader, snapshot))
        if not snapshot.is_prepared:
            is_unindexed = any(snapshot.unindexed_in)
            return replace(snapshot, controller=await _controller(reader) if is_unindexed else None)
    elif pod.is_being_deleted or not pod.has_ended:
        return snapshot
    if failed := snapshot.failed_container:
        log = await reader.log(pod, failed.name, previous=not failed.state.terminated)
        snapshot = replace(snapshot, log=log)
    if failed or snapshot.condition("Ready").status == "False":
        snapshot = replace(snapshot, template_owners=await _template_owners(reader, pod))
    return snapshot


async def _named_domains(reader: Reader, snapshot: PodSnapshot) -> Listed[NamedDomain]:
    claims = filter(None, (entry.claim for entry in snapshot.claims))
    named, is_known = [], True
    for name, uid in domain_references(it for claim in claims for it in claim.allocated.config):
        if is_object_name(name):  # No Domain has any other name, and it goes into a path.
            found = await reader.get(DOMAINS, snapshot.pod.namespace, name)
            is_known &= found.is_known
            if found.is_known:
                named.append(NamedDomain(name, uid, await _shared(reader, found.first)))
    return Listed(named, is_known)


async def _shared(reader: Reader, domain: Domain | None) -> DomainSnapshot | None:
    """One snapshot serves all of a Domain's pods, because it takes a pass over the members."""

    async def first() -> DomainSnapshot | None:
        return DomainSnapshot(domain, reader.now) if domain else None

    return await reader.once(("domain", domain and domain.uid), first)


async def _template_owners(reader: Reader, pod: Pod) -> list[TemplateOwner]:
    names = templates_of(pod)
    owners = await reader.collect(DOMAINS, TemplateOwner.of, pod.namespace) if names else Listed()
    return [owner for owner in owners if owner.template_name in names]


async def _controller(reader: Reader) -> Controller | None:
    """Return None if the user can't see the chart's objects."""
    deployments: list[Workload] = []
    pods: list[Pod] = []
    selectors = controller_selectors(await read_pools(reader))
    for namespace, labels in selectors:
        some_deployments = await reader.list(DEPLOYMENTS, namespace, labels=labels)
        some_pods = await reader.list(PODS, namespace, labels=labels)
        if not (some_deployments.is_known and some_pods.is_known):
            return None
        deployments += some_deployments
        pods += some_pods
    return Controller(deployments, pods) if selectors else None


async def _read_candidates(reader: Reader, snapshot: PodSnapshot) -> PodSnapshot:
    """Read the nodes that an unscheduled pod might get, and what they offer."""
    if snapshot.unallocated_classes:
        cluster = replace(snapshot.cluster, classes=await reader.list(CLASSES))
        if (snapshot := replace(snapshot, cluster=cluster)).missing_class:
            return snapshot
    cluster = replace(snapshot.cluster, nodes=await reader.list(NODES))
    if not (snapshot := replace(snapshot, cluster=cluster)).cluster.nodes.is_known:
        return snapshot
    # This is all that decides which nodes fit, so the pod's replicas share one search.
    spec = snapshot.pod.spec
    needs = [(claim.name, claim.requests, claim.allocation) for claim in snapshot.claims]
    limits = dict(classic_requests(snapshot.pod))
    key = encode([spec.node_selector, spec.affinity, spec.tolerations, needs, limits])
    cluster, search = await reader.once(key, lambda: _search(reader, snapshot))
    return replace(snapshot, cluster=cluster, search=search)


async def _search(reader: Reader, snapshot: PodSnapshot) -> tuple[Snapshot, NodeSearch]:
    pod, all_nodes = snapshot.pod, snapshot.cluster.nodes
    if not (nodes := [node for node in all_nodes if is_selected_by(pod, node)]):
        return snapshot.cluster, NodeSearch(0, (), (), ())

    async def read_cluster() -> Snapshot:
        reads = read_devices(reader), read_holdings(reader, or_else_in=pod.namespace)
        devices, holdings = await asyncio.gather(*reads)
        return await with_taint_rules(reader, replace(devices, nodes=all_nodes, holdings=holdings))

    cluster, users = await asyncio.gather(
        reader.once("cluster", read_cluster), _classic_users(reader, pod, nodes)
    )
    search = search_nodes(cluster, nodes, users, pod, snapshot.claims)
    if search.closest:
        node, finding = search.closest
        if finding.checks and (agent := cluster.on(node).agent):
            cluster = replace(cluster, reports={node: await reader.ask(agent)})
        if finding.cause == cause.NOT_OFFERED and len(nodes) == len(all_nodes):
            cluster = replace(cluster, pools=await read_pools(reader))
    return cluster, search


async def _classic_users(reader: Reader, pod: Pod, nodes: Sequence[Node]) -> Listed[ClassicUser]:
    """Only pod specs show who uses a resource, so pods are listed only if some node offers it."""
    requested = classic_requests(pod)
    offering = [node for node in nodes if requested & classic_amounts(node.status.allocatable)]
    if not offering:
        return Listed()
    fields = f"spec.nodeName={offering[0].name}" if len(offering) == 1 else ""
    return await reader.collect(PODS, ClassicUser.of, fields=fields, or_else_in=pod.namespace)


def _needs_attention(finding: Finding) -> bool:
    return finding.cause.needs_attention


async def _read_worst(
    reader: Reader,
    pods: Sequence[Pod],
    is_stuck: Callable[[Finding], bool] = _needs_attention,
    *,
    with_peers: bool = False,
) -> PodSnapshot | None:
    """Return the snapshot of the first pod that is stuck, or else of the first that waits.

    Only a stuck pod ends the search, so the likeliest should come first. No other snapshot is kept.
    """
    waiting = None
    reader.expect_events_of(pod for pod in pods if not pod.is_ready)
    for start in range(0, len(pods), AT_ONCE):
        batch = pods[start : start + AT_ONCE]
        reads = (read_pod(reader, pod, with_peers=with_peers) for pod in batch)
        for snapshot in await asyncio.gather(*reads):
            if is_stuck(finding := judge_pod(snapshot)):
                return snapshot
            if finding.cause == cause.WAITING:
                waiting = waiting or snapshot
    return waiting


async def read_workload(
    reader: Reader, kind: str, workload: Workload
) -> tuple[WorkloadSnapshot, PodSnapshot | None]:
    """Return its snapshot, and that of the pod that explains it, if one does."""
    query = {"labelSelector": _as_query(workload.spec.selector or LabelSelector())}
    pods = [pod async for pod in reader.api.items(PODS, workload.namespace, query)]
    is_complete = condition(workload.status.conditions, "Complete").is_true
    pods.sort(key=_created_at, reverse=True)
    pods.sort(
        key=lambda it: (
            not it.is_active,
            (it.status.phase == "Succeeded") != is_complete,
            it.is_ready,
        )
    )
    snapshot = await _with_events(reader, WorkloadSnapshot(kind, workload, reader.now, pods))
    if snapshot.refusal or not pods:
        return snapshot, None
    # A pod that has ended was replaced, unless it comes first.
    current = [pods[0], *(pod for pod in pods[1:] if not pod.has_ended)]
    worst = await _read_worst(reader, current, with_peers=True)
    if worst or snapshot.is_short or snapshot.condition("Failed").is_true:
        return snapshot, worst
    return snapshot, await read_pod(reader, pods[0])


def _as_query(selector: LabelSelector) -> str:
    terms = [f"{key}={value}" for key, value in selector.match_labels.items()]
    for one in selector.match_expressions:
        unary = {"Exists": one.key, "DoesNotExist": f"!{one.key}"}
        with_values = f"{one.key} {one.operator.lower()} ({','.join(one.values)})"
        terms.append(unary.get(one.operator, with_values))
    return ",".join(terms)


def _created_at(pod: Pod) -> str:
    return pod.metadata.creation_timestamp or ""


async def _with_events(reader: Reader, snapshot: WorkloadSnapshot) -> WorkloadSnapshot:
    if snapshot.refusal or not snapshot.is_short:
        return snapshot
    return replace(snapshot, events=await reader.events(snapshot.workload))


async def read_domain(reader: Reader, domain: Domain) -> DomainSnapshot:
    snapshot = DomainSnapshot(domain, reader.now)
    if snapshot.is_stale:
        return replace(snapshot, controller=await _controller(reader))
    if judge(DOMAIN_STATUS, snapshot):
        return snapshot
    if not snapshot.lacks_members:
        pods, failures = await _joining_pods(reader, snapshot)
        worst = await _read_worst(reader, _likeliest_first([*pods, *failures.latest]))
        return replace(snapshot, pods=pods, worst=worst)
    snapshot = await _read_shortfall(reader, snapshot)
    if judge_shortfall(snapshot).cause.needs_attention:
        return snapshot
    present = _likeliest_first([pod for pod in snapshot.pods if snapshot.has_address(pod)])
    return replace(snapshot, worst=await _read_worst(reader, present, is_stuck_by_itself))


async def _read_shortfall(reader: Reader, domain: DomainSnapshot) -> DomainSnapshot:
    """Read what may keep a Domain from its size."""

    async def read() -> DomainSnapshot:
        pods, failures = await _joining_pods(reader, domain)
        snapshot, is_short = replace(domain, pods=pods), len(pods) < domain.size
        suspects = _likeliest_first(snapshot.absent) + (failures.unreplaced if is_short else [])
        worst = await _read_worst(reader, suspects)
        if worst and judge_pod(worst).cause.needs_attention:
            return replace(snapshot, culprit=worst)
        if is_short:
            return replace(snapshot, workloads=await _workloads_of(reader, pods.items))
        return replace(
            snapshot, controller=await _controller(reader) if snapshot.unlisted else None
        )

    return await reader.once(("shortfall", domain.domain.uid), read)


def _likeliest_first(pods: Sequence[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: (pod.is_ready, bool(pod.status.pod_ip)))


class _Failures:
    """Keeps, of any number of failed pods, the newest and the newest that no workload owns.

    A failed pod stays until it is deleted, so it counts only until a later pod is made. If no
    workload makes up for it, it also counts for as long as the Domain has too few pods.
    """

    def __init__(self) -> None:
        self._newest: list[Pod] = []
        self._newest_unowned: list[Pod] = []
        self._last_other = ""  # when the newest pod that has not failed was made

    def consider(self, pod: Pod) -> None:
        if pod.status.phase != "Failed":
            self._last_other = max(self._last_other, _created_at(pod))
            return
        self._newest = [max([*self._newest, pod], key=_created_at)]
        if not pod.metadata.owners:
            self._newest_unowned = [max([*self._newest_unowned, pod], key=_created_at)]

    @property
    def latest(self) -> list[Pod]:
        return [pod for pod in self._newest if _created_at(pod) >= self._last_other]

    @property
    def unreplaced(self) -> list[Pod]:
        return self.latest or self._newest_unowned


async def _joining_pods(reader: Reader, snapshot: DomainSnapshot) -> tuple[Listed[Pod], _Failures]:
    """Return the active pods that are in the Domain or ask to be, and those that have failed."""
    domain, failures = snapshot.domain, _Failures()
    labels = f"{MEMBER_LABEL}={domain.name}"
    owners = await reader.collect(CLAIMS, owner_pod, domain.namespace, labels=labels)
    uids = {owner.uid for owner in owners} | snapshot.members.keys()
    template = TemplateOwner.of(domain).template_name

    def keep(pod: Pod) -> Pod | None:
        if pod.is_being_deleted or not (pod.uid in uids or template in templates_of(pod)):
            return None
        failures.consider(pod)
        return None if pod.has_ended else pod

    return await reader.collect(PODS, keep, domain.namespace), failures


async def _workloads_of(reader: Reader, pods: Sequence[Pod]) -> list[WorkloadSnapshot]:
    """Group the pods by the outermost workload that controls each, as far as it may be read."""
    groups: dict[str, tuple[str, Workload, list[Pod]]] = {}
    for pod in pods:
        if owner := await _owner_of(reader, pod):
            if owner[0] == "ReplicaSet":
                owner = await _owner_of(reader, owner[1]) or owner
            groups.setdefault(owner[1].uid, (*owner, []))[2].append(pod)
    snapshots = (WorkloadSnapshot(kind, it, reader.now, own) for kind, it, own in groups.values())
    return [await _with_events(reader, snapshot) for snapshot in snapshots]


async def _owner_of(reader: Reader, subject: ApiObject) -> tuple[str, Workload] | None:
    for owner in subject.metadata.owners:
        if owner.controller and owner.kind in WORKLOADS:
            found = await reader.get(WORKLOADS[owner.kind], subject.namespace, owner.name)
            return (owner.kind, found.first) if found.first else None
    return None
