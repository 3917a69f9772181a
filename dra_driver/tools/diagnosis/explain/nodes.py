"""Compares a pod with each node that it selects, and ranks the nodes by how close they come.

Each finding is a reason for which the scheduler must reject the node. Constraints and counters are
not checked. They can only reject more nodes, so leaving them out never makes a finding wrong.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dra_driver.kube.objects.core import Node
from dra_driver.kube.objects.dra import Alternative
from dra_driver.kube.objects.meta import Taint, condition
from dra_driver.kube.objects.workloads import Pod
from dra_driver.model.errors import counted, excerpt, first_few
from dra_driver.tools.diagnosis.explain import findings as cause
from dra_driver.tools.diagnosis.explain.findings import Finding, Problem, Relay, Rule, Table, judge
from dra_driver.tools.diagnosis.explain.fit import CLASSIC_FIT, DRA_FIT, ClassicFit, DraFit
from dra_driver.tools.diagnosis.explain.matching import (
    class_for,
    matches_node_selector,
    untolerated,
)
from dra_driver.tools.diagnosis.explain.subjects import NodeSearch, PodClaim
from dra_driver.tools.diagnosis.installation import NODE_DOWN_FIX, is_down
from dra_driver.tools.diagnosis.requests import ClassicUser, classic_amounts, classic_requests
from dra_driver.tools.diagnosis.snapshot import Snapshot

_UNSCHEDULABLE_TAINT = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
# Each node can be rejected for a different cause. The cause to report is that of the node that came
# closest to fitting.
_CLOSEST_FIRST = (
    cause.SELECTOR_ERROR,
    cause.TAKEN,
    cause.UNHEALTHY,
    cause.DEVICE_TAINT,
    cause.NODE_NOT_READY,
    cause.NODE_TAINT,
    cause.TOO_FEW,
    cause.NO_MATCH,
    cause.DRA_ONLY,
    cause.CLASSIC_ONLY,
    cause.AGENT_NOT_READY,
    cause.NO_AGENT,
    cause.NOT_OFFERED,
    cause.CLAIM_ELSEWHERE,
)
# With one of these causes, the node has the devices or may have them.
_CAUSES_WITH_DEVICES = (
    cause.TAKEN,
    cause.UNHEALTHY,
    cause.DEVICE_TAINT,
    cause.AGENT_NOT_READY,
    cause.UNKNOWN,
)


@dataclass(frozen=True)
class _Candidate:
    cluster: Snapshot
    node: Node
    pod: Pod
    claims: Sequence[PodClaim]
    limits: Mapping[str, int]  # the pod's classic resources
    users: Sequence[ClassicUser]  # on this node

    def mapped_class(self, resource: str) -> str | None:
        """Return the DeviceClass that the scheduler uses for the resource on this node, if any."""
        offered = classic_amounts(self.node.status.allocatable)
        # Kubernetes 1.34 leaves a resource to the device plugin for as long as the node lists it,
        # even with an amount of 0.
        if offered[resource] or (resource in offered and self.cluster.version.startswith("v1.34.")):
            return None
        return class_for(resource, self.cluster.class_specs)


def node_is_down(node: Node) -> Problem | None:
    ready = condition(node.status.conditions, "Ready")
    detail = excerpt(ready.message or ready.reason or "no reason is given")
    text = f"node {node.name} is not ready: {detail}"
    return Problem(text, NODE_DOWN_FIX) if is_down(node) else None


def _node_is_tainted(candidate: _Candidate) -> Problem | None:
    node = candidate.node
    taints = node.spec.taints + (_UNSCHEDULABLE_TAINT,) * node.spec.unschedulable
    blocking = untolerated(taints, candidate.pod.spec.tolerations)
    if not (keys := first_few(taint.key for taint in blocking)):
        return None
    text = f"{node.name} has taints that the pod does not tolerate: {keys}"
    return Problem(text, "tolerate them, or mend or uncordon the node")


def _claim_is_elsewhere(candidate: _Candidate) -> Problem | None:
    for claim in candidate.claims:
        selector = claim.allocation.node_selector if claim.allocation else None
        if not matches_node_selector(candidate.node, selector):
            pools = first_few(result.pool for result in claim.results)
            text = f'claim "{claim.name}" is allocated on {pools}, where this pod may not run'
            return Problem(text, "let the pod run there, or give it a claim of its own")
    return None


def _unmet_requests(candidate: _Candidate) -> Iterator[Finding]:
    driver, node = candidate.cluster.on(candidate.node.name), candidate.node
    requests = [
        [
            DraFit(driver, node, f'request "{request.name}" of claim "{claim.name}"', way)
            for way in request.alternatives
        ]
        for claim in candidate.claims
        for request in (() if claim.allocation else claim.requests)
    ]
    for resource, needed in candidate.limits.items():
        if device_class := candidate.mapped_class(resource):
            way = Alternative(device_class_name=device_class, count=needed)
            requests.append([DraFit(driver, node, f"the limit {resource}", way, is_limit=True)])
        elif finding := judge(
            CLASSIC_FIT, ClassicFit(driver, node, resource, needed, candidate.users)
        ):
            yield finding
    without_alternatives = [fits[0] for fits in requests if len(fits) == 1]
    for fits in requests:
        for fit in fits:
            fit.competitors = without_alternatives
        findings = [finding for fit in fits if (finding := judge(DRA_FIT, fit))]
        if len(findings) == len(fits):
            yield next((one for one in findings if one.cause == cause.UNKNOWN), findings[0])


def _furthest_request(candidate: _Candidate) -> Finding | None:
    return max(_unmet_requests(candidate), key=_distance, default=None)


def _distance(finding: Finding) -> int:
    """An unknown cause, or a kind's own, counts as the closest."""
    return _CLOSEST_FIRST.index(finding.cause) if finding.cause in _CLOSEST_FIRST else -1


_CLOSED: Table[_Candidate] = (
    Rule(cause.NODE_NOT_READY, lambda it: node_is_down(it.node)),
    Rule(cause.NODE_TAINT, _node_is_tainted),
)
_DEVICES: Table[_Candidate] = (
    Rule(cause.CLAIM_ELSEWHERE, _claim_is_elsewhere),
    Relay(_furthest_request, (*DRA_FIT, *CLASSIC_FIT)),
)
REJECTIONS = (*_CLOSED, *_DEVICES)


def search_nodes(
    cluster: Snapshot,
    nodes: Sequence[Node],
    users: Iterable[ClassicUser],
    pod: Pod,
    claims: Sequence[PodClaim],
) -> NodeSearch:
    users_by_node = defaultdict(list)
    for user in users:
        users_by_node[user.node].append(user)
    limits, feasible = classic_requests(pod), []
    mappings: dict[str, str] = {}
    by_rank: dict[tuple[bool, int], dict[str, tuple[str, Finding]]] = defaultdict(dict)
    for node in nodes:
        candidate = _Candidate(cluster, node, pod, claims, limits, users_by_node[node.name])
        mappings |= {name: it for name in limits if (it := candidate.mapped_class(name))}
        closed, devices = judge(_CLOSED, candidate), judge(_DEVICES, candidate)
        if finding := closed or devices:
            # A node that is tainted or down, and lacks the devices too, is the furthest of all.
            is_hopeless = bool(closed and devices and devices.cause not in _CAUSES_WITH_DEVICES)
            by_rank[is_hopeless, _distance(finding)].setdefault(finding.text, (node.name, finding))
        else:
            feasible.append(node.name)
    rejections = [_merged(list(by_rank[rank].values())) for rank in sorted(by_rank)]
    return NodeSearch(len(nodes), feasible, rejections, list(mappings.items()))


def _merged(rejections: Sequence[tuple[str, Finding]]) -> tuple[str, Finding]:
    """Merge equally ranked findings into the first one, with a count of the others."""
    (node, first), *others = rejections
    more = f"; likewise on {counted(len(others), 'more node')}" if others else ""
    return node, replace(first, text=first.text + more)
