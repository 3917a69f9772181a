"""Why no node has been chosen for a pod."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dra_driver.cluster.resources import DAEMON_SETS, NODES
from dra_driver.diagnosis.agent_pods import AGENT_LABELS, POOL_LABEL
from dra_driver.diagnosis.api_objects import name_of, status_of
from dra_driver.diagnosis.explain.agents import kind_settings
from dra_driver.diagnosis.explain.case import Case
from dra_driver.diagnosis.explain.claims import PodClaim, classes_by_name
from dra_driver.diagnosis.explain.classic_fit import classic_obstacle, mapped_class
from dra_driver.diagnosis.explain.dra_fit import dra_obstacles
from dra_driver.diagnosis.explain.findings import Cause, Finding
from dra_driver.diagnosis.explain.kind_matching import kinds_named, kinds_requested
from dra_driver.diagnosis.explain.nodes import fits_selector, is_selected, node_taints, untolerated
from dra_driver.diagnosis.explain.requests import Request, Subrequest, classic_requests
from dra_driver.diagnosis.explain.scheduler import (
    CEL_ERROR,
    SCALE_FIX,
    by_the_scheduler,
    empty_pool,
    missing_class,
    scheduler_says,
)
from dra_driver.diagnosis.explain.supply import Supply
from dra_driver.kinds.known import known_kinds
from dra_driver.model.names import Json
from dra_driver.model.wording import counted, first_few

# Each node has its own obstacle. The one to tell of is that of the node that came closest.
_CLOSEST_FIRST = (
    Cause.SELECTOR_ERROR,
    Cause.TAKEN,
    Cause.UNHEALTHY,
    Cause.DEVICE_TAINT,
    Cause.NODE_TAINT,
    Cause.TOO_FEW,
    Cause.NO_MATCH,
    Cause.DRA_ONLY,
    Cause.CLASSIC_ONLY,
    Cause.AGENT_NOT_READY,
    Cause.NO_AGENT,
    Cause.NOT_OFFERED,
    Cause.CLAIM_ELSEWHERE,
)
_HAS_THE_DEVICES = (Cause.TAKEN, Cause.UNHEALTHY, Cause.DEVICE_TAINT, Cause.UNKNOWN)


@dataclass(frozen=True, order=True)
class _Rank:
    """Lower is closer."""

    doubly_barred: bool  # the node is tainted, and would lack the devices anyway
    distance: int


async def why_unscheduled(case: Case, claims: Sequence[PodClaim]) -> Finding:
    if gates := first_few(gate["name"] for gate in case.pod["spec"].get("schedulingGates") or []):
        return Finding(Cause.WAITING, f"it has the scheduling gates {gates}", "ask what set them")
    if words := scheduler_says(case):
        case.note("scheduler", words)
    subrequests = [one for claim in claims if not claim.allocation for one in claim.subrequests]
    if subrequests and (classes := await classes_by_name(case)) is not None:
        for subrequest in subrequests:
            if subrequest.device_class not in classes:
                return missing_class(subrequest.device_class)
            case.note("class", f"{subrequest.device_class} exists")
    if (everyone := await case.reader.items(NODES)) is None:
        return by_the_scheduler(case, "you may not list the nodes to learn why")
    nodes = [node for node in everyone if is_selected(node, case.pod)]
    case.note("nodes", f"the pod's selectors take {len(nodes)} of {len(everyone)}")
    if not nodes:
        return empty_pool(case)
    supply = await Supply.read(case, nodes)
    finding = _closest(case, {name_of(n): _obstacle(case, claims, supply, n) for n in nodes})
    if finding.cause == Cause.NOT_OFFERED and len(nodes) == len(everyone):
        finding = await _pool_without_nodes(case, subrequests, supply) or finding
    why = finding.ask_agent and await supply.agents.live_details(case.reader, *finding.ask_agent)
    if why:
        return replace(finding, problem=f"{finding.problem} (the agent says: {why})")
    return finding


def _obstacle(
    case: Case, claims: Sequence[PodClaim], supply: Supply, node: Json
) -> tuple[_Rank, Finding] | None:
    """What keeps the pod from the node."""
    found = max(_device_obstacles(case, claims, supply, node), key=_distance, default=None)
    taints = untolerated(node_taints(node), case.pod["spec"].get("tolerations") or [])
    if not taints:
        return (_Rank(False, _distance(found)), found) if found else None
    problem = f"{name_of(node)} has taints that the pod does not tolerate: {first_few(taints)}"
    tainted = Finding(Cause.NODE_TAINT, problem, "tolerate them, or mend or uncordon the node")
    lacks_devices = found is not None and found.cause not in _HAS_THE_DEVICES
    return _Rank(lacks_devices, _distance(tainted)), tainted


def _device_obstacles(
    case: Case, claims: Sequence[PodClaim], supply: Supply, node: Json
) -> Iterator[Finding]:
    requests: list[Request] = []
    for claim in claims:
        if claim.allocation is None:
            requests += claim.requests
        elif not fits_selector(node, claim.allocation.get("nodeSelector")):
            pools = first_few(result["pool"] for result in claim.results)
            problem = f'claim "{claim.alias}" is allocated on {pools}, where this pod may not run'
            fix = "let the pod run there, or give it a claim of its own"
            yield Finding(Cause.CLAIM_ELSEWHERE, problem, fix)
    for resource, need in classic_requests(case.pod).items():
        if device_class := mapped_class(supply, node, resource):
            case.note("class", f"{resource} is mapped onto {device_class}")
            requests.append([Subrequest(f"the limit {resource}", device_class, need)])
        elif obstacle := classic_obstacle(supply, node, resource, need):
            yield obstacle
    yield from dra_obstacles(supply, node, requests)


def _distance(finding: Finding) -> int:
    return _CLOSEST_FIRST.index(finding.cause) if finding.cause in _CLOSEST_FIRST else -1


def _closest(case: Case, obstacles: dict[str, tuple[_Rank, Finding] | None]) -> Finding:
    by_rank = defaultdict(list)
    for rank, finding in filter(None, obstacles.values()):
        by_rank[rank].append(finding)
    ranked = [_as_one(by_rank[rank]) for rank in sorted(by_rank)]
    if free := first_few(node for node, obstacle in obstacles.items() if obstacle is None):
        case.note("node", f"nothing that was checked keeps it from {free}")
        for finding in ranked:
            case.note("node", finding.problem)
        return by_the_scheduler(
            case,
            f"{free} should have them, unless a constraint, a counter or a DeviceTaintRule "
            "says otherwise: none was checked",
        )
    closest, *others = ranked
    for finding in others:
        case.note("node", finding.problem)
    # The scheduler stops at the first device that will do, and may never reach the one that fails.
    unreached = closest.cause == Cause.SELECTOR_ERROR and CEL_ERROR not in scheduler_says(case)
    if unreached or closest.cause == Cause.UNKNOWN:
        return by_the_scheduler(case, closest.problem)
    return closest


def _as_one(findings: Sequence[Finding]) -> Finding:
    first, more = findings[0], len({finding.problem for finding in findings}) - 1
    others = f"; likewise on {counted(more, 'more node')}" if more else ""
    return replace(first, problem=first.problem + others)


async def _pool_without_nodes(
    case: Case, subrequests: Sequence[Subrequest], supply: Supply
) -> Finding | None:
    """A pod need not select the pool that it depends on: asking for its devices is enough."""
    empty, with_nodes = defaultdict(list), set()
    for pool in await case.reader.items(DAEMON_SETS, labels=AGENT_LABELS) or []:
        settings = kind_settings(pool["spec"]["template"]) or {}
        on = [kind for kind in known_kinds(settings) if kind.is_on(settings)]
        classic = kinds_named(classic_requests(case.pod), on)
        for kind in (*kinds_requested(subrequests, supply.classes, on), *classic):
            if status_of(pool).get("desiredNumberScheduled"):
                with_nodes.add(kind.key)
            else:
                empty[kind.key].append(pool["metadata"]["labels"][POOL_LABEL])
    key = min(empty.keys() - with_nodes, default=None)
    if key is None:
        return None
    problem = f"the pools that have kinds.{key} on have no nodes: {first_few(empty[key])}"
    return Finding(Cause.EMPTY_POOL, problem, SCALE_FIX)
