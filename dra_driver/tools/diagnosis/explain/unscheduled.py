"""Explains why a pod has not been scheduled to any node."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dra_driver.agent.dra.slices import UNTIL_CLAIMS_END
from dra_driver.kube.untyped import DAEMON_SETS, NODES
from dra_driver.model.errors import counted, first_few
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.agent_pods import (
    AGENT_LABELS,
    POOL_LABEL,
    kind_settings,
    known_kinds_on,
)
from dra_driver.tools.diagnosis.api_objects import is_down, name_of, status_of
from dra_driver.tools.diagnosis.explain.claims import PodClaim, classes_by_name
from dra_driver.tools.diagnosis.explain.classic_fit import check_classic_fit, mapped_class
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.dra_fit import check_dra_fit
from dra_driver.tools.diagnosis.explain.evidence import node_down_finding
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.explain.kind_matching import kinds_named, kinds_requested
from dra_driver.tools.diagnosis.explain.nodes import (
    is_selected_by_pod,
    matches_node_selector,
    node_taints,
    untolerated_taints,
)
from dra_driver.tools.diagnosis.explain.scheduler import (
    CEL_ERROR,
    SCALE_FIX,
    empty_pool_finding,
    explain_from_scheduler_message,
    missing_class_finding,
    scheduler_message,
)
from dra_driver.tools.diagnosis.explain.snapshot import ClusterSnapshot
from dra_driver.tools.diagnosis.requests import Request, Subrequest, classic_requests, written

# Each node can be rejected for a different cause. The cause to report is that of the node that came
# closest to fitting.
_CLOSEST_FIRST = (
    Cause.SELECTOR_ERROR,
    Cause.TAKEN,
    Cause.UNHEALTHY,
    Cause.DEVICE_TAINT,
    Cause.NODE_NOT_READY,
    Cause.NODE_TAINT,
    Cause.TOO_FEW,
    Cause.NO_MATCH,
    Cause.AGENT_TOO_OLD,
    Cause.DRA_ONLY,
    Cause.CLASSIC_ONLY,
    Cause.AGENT_NOT_READY,
    Cause.NO_AGENT,
    Cause.NOT_OFFERED,
    Cause.CLAIM_ELSEWHERE,
)
# With one of these causes, the node has the devices or may have them.
_CAUSES_WITH_DEVICES = (
    Cause.TAKEN,
    Cause.UNHEALTHY,
    Cause.DEVICE_TAINT,
    Cause.AGENT_NOT_READY,
    Cause.UNKNOWN,
)


@dataclass(frozen=True, order=True)
class _Rank:
    """How close a node came to fitting the pod. Lower is closer."""

    closed_without_devices: bool  # The node is tainted or down, and lacks the devices too.
    distance: int


@dataclass(frozen=True)
class _Search:
    """Why each node that the pod selects can't run it, or None where no reason was found."""

    results: dict[str, tuple[_Rank, Finding] | None]
    snapshot: ClusterSnapshot | None  # None if the pod selects no node.

    @cached_property
    def ranked_findings(self) -> list[Finding]:
        """One finding for each rank, starting with the nodes that came closest."""
        by_rank = defaultdict(list)
        for rank, finding in filter(None, self.results.values()):
            by_rank[rank].append(finding)
        return [_merge_findings(by_rank[rank]) for rank in sorted(by_rank)]


async def explain_unscheduled(context: PodContext, claims: Sequence[PodClaim]) -> Finding:
    if gates := first_few(
        gate["name"] for gate in context.pod["spec"].get("schedulingGates") or []
    ):
        return Finding(
            Cause.WAITING,
            f"it has the scheduling gates {gates}",
            "ask what set them",
            may_last=True,
        )
    if message := scheduler_message(context):
        context.add_step("scheduler", message)
    subrequests = [
        subrequest for claim in claims if not claim.allocation for subrequest in claim.subrequests
    ]
    if subrequests and (classes := await classes_by_name(context)) is not None:
        for subrequest in subrequests:
            if subrequest.device_class not in classes:
                return missing_class_finding(subrequest.device_class)
            context.add_step("class", f"{subrequest.device_class} exists")
        context.rule_out("a missing DeviceClass")
    if (all_nodes := await context.reader.items(NODES)) is None:
        return explain_from_scheduler_message(context, "you may not list the nodes to learn why")
    search = await context.reader.once(
        _requirements(context, claims), lambda: _search_nodes(context, claims, all_nodes)
    )
    context.add_step("nodes", f"the pod's selectors take {len(search.results)} of {len(all_nodes)}")
    if not (snapshot := search.snapshot):
        return empty_pool_finding(context)
    context.rule_out("a selector that matches no node")
    finding = _closest_finding(context, search)
    if finding.cause == Cause.NOT_OFFERED and len(search.results) == len(all_nodes):
        finding = await _check_empty_pools(context, subrequests, snapshot) or finding
    if not finding.agent_checks:
        return finding
    node, checks = finding.agent_checks
    if not (details := await snapshot.agents.fetch_check_details(context.reader, node, checks)):
        return finding
    if subrequests and UNTIL_CLAIMS_END in details:
        fix = "wait for pods that hold the device to end, raise the kind's `slots`, or add a node"
        finding = Finding(Cause.TAKEN, f"{node} has no free slot", fix)
    return replace(finding, problem=f"{finding.problem} (the agent says: {details})")


def _requirements(context: PodContext, claims: Sequence[PodClaim]) -> str:
    """Return all that decides which nodes fit the pod, so that its replicas can share a search."""
    placement = [
        context.pod["spec"].get(key) for key in ("nodeSelector", "affinity", "tolerations")
    ]
    devices = [
        (claim.pod_claim_name, written(claim.spec, "requests"), claim.allocation)
        for claim in claims
    ]
    return json.dumps([placement, devices, classic_requests(context.pod)])


async def _search_nodes(
    context: PodContext, claims: Sequence[PodClaim], all_nodes: Sequence[Json]
) -> _Search:
    nodes = [node for node in all_nodes if is_selected_by_pod(node, context.pod)]
    if not nodes:
        return _Search({}, None)
    snapshot = await ClusterSnapshot.read(context, nodes)
    results = {name_of(node): _check_node(context, claims, snapshot, node) for node in nodes}
    return _Search(results, snapshot)


def _check_node(
    context: PodContext, claims: Sequence[PodClaim], snapshot: ClusterSnapshot, node: Json
) -> tuple[_Rank, Finding] | None:
    """Return why the pod can't run on the node, or None if no reason was found."""
    device_finding = max(
        _check_devices(context, claims, snapshot, node), key=_distance, default=None
    )
    taints = untolerated_taints(node_taints(node), context.pod["spec"].get("tolerations") or [])
    if is_down(node):
        finding = node_down_finding(node)
    elif taints:
        problem = f"{name_of(node)} has taints that the pod does not tolerate: {first_few(taints)}"
        finding = Finding(Cause.NODE_TAINT, problem, "tolerate them, or mend or uncordon the node")
    else:
        return (_Rank(False, _distance(device_finding)), device_finding) if device_finding else None
    lacks_devices = device_finding is not None and device_finding.cause not in _CAUSES_WITH_DEVICES
    return _Rank(lacks_devices, _distance(finding)), finding


def _check_devices(
    context: PodContext, claims: Sequence[PodClaim], snapshot: ClusterSnapshot, node: Json
) -> Iterator[Finding]:
    requests: list[Request] = []
    for claim in claims:
        if claim.allocation is None:
            requests += claim.requests
        elif not matches_node_selector(node, claim.allocation.get("nodeSelector")):
            pools = first_few(result["pool"] for result in claim.results)
            problem = (
                f'claim "{claim.pod_claim_name}" is allocated on {pools}, '
                "where this pod may not run"
            )
            fix = "let the pod run there, or give it a claim of its own"
            yield Finding(Cause.CLAIM_ELSEWHERE, problem, fix)
    for resource, needed in classic_requests(context.pod).items():
        if device_class := mapped_class(snapshot, node, resource):
            context.add_step("class", f"{resource} is mapped onto {device_class}")
            requests.append([Subrequest(f"the limit {resource}", device_class, needed)])
        elif finding := check_classic_fit(snapshot, node, resource, needed):
            yield finding
    yield from check_dra_fit(snapshot, node, requests)


def _distance(finding: Finding) -> int:
    return _CLOSEST_FIRST.index(finding.cause) if finding.cause in _CLOSEST_FIRST else -1


def _closest_finding(context: PodContext, search: _Search) -> Finding:
    results, ranked = search.results, search.ranked_findings
    if feasible := first_few(node for node, result in results.items() if result is None):
        context.add_step("node", f"nothing that was checked keeps it from {feasible}")
        context.rule_out(f"taints on {feasible}")
        for finding in ranked:
            context.add_step("node", finding.problem)
        return explain_from_scheduler_message(
            context,
            f"{feasible} should have them, unless a constraint, a counter or a DeviceTaintRule "
            "says otherwise: none was checked",
        )
    closest, *others = ranked
    for finding in others:
        context.add_step("node", finding.problem)
    # The scheduler stops at the first suitable device, so it may never evaluate the selector on the
    # device for which it fails.
    unreached = closest.cause == Cause.SELECTOR_ERROR and CEL_ERROR not in scheduler_message(
        context
    )
    if unreached or closest.cause == Cause.UNKNOWN:
        return explain_from_scheduler_message(context, closest.problem)
    return closest


def _merge_findings(findings: Sequence[Finding]) -> Finding:
    """Merge equally ranked findings into the first one, with a count of the others."""
    first, more = findings[0], len({finding.problem for finding in findings}) - 1
    others = f"; likewise on {counted(more, 'more node')}" if more else ""
    return replace(first, problem=first.problem + others)


async def _check_empty_pools(
    context: PodContext, subrequests: Sequence[Subrequest], snapshot: ClusterSnapshot
) -> Finding | None:
    """Return a finding if the only pools that offer a requested kind have no nodes.

    A pod can depend on a pool without selecting it, just by requesting its devices.
    """
    empty, with_nodes = defaultdict(list), set()
    for pool in await context.reader.items(DAEMON_SETS, labels=AGENT_LABELS) or []:
        template = pool["spec"]["template"]
        settings = kind_settings(template) or {}
        enabled = [kind for kind in known_kinds_on(template) if kind.is_on(settings)]
        classic = kinds_named(classic_requests(context.pod), enabled)
        for kind in (*kinds_requested(subrequests, snapshot.classes, enabled), *classic):
            if status_of(pool).get("desiredNumberScheduled"):
                with_nodes.add(kind.key)
            else:
                empty[kind.key].append(pool["metadata"]["labels"][POOL_LABEL])
    key = min(empty.keys() - with_nodes, default=None)
    if key is None:
        return None
    problem = f"the pools that have kinds.{key} on have no nodes: {first_few(empty[key])}"
    return Finding(Cause.EMPTY_POOL, problem, SCALE_FIX)
