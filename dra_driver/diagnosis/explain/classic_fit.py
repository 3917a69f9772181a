"""Why a node can't meet a pod's request for a classic resource."""

from collections.abc import Sequence

from dra_driver.diagnosis.api_objects import name_of, status_of
from dra_driver.diagnosis.explain.findings import TAKEN_FIX, Cause, Finding
from dra_driver.diagnosis.explain.kind_matching import kinds_named, kinds_published
from dra_driver.diagnosis.explain.nodes import allocatable
from dra_driver.diagnosis.explain.requests import CLASS_PREFIX, classic_amounts
from dra_driver.diagnosis.explain.supply import Supply
from dra_driver.kinds.classes import classes_of
from dra_driver.kinds.known import KnownKind
from dra_driver.model.names import Json
from dra_driver.model.wording import first_few


def mapped_class(supply: Supply, node: Json, resource: str) -> str | None:
    """The class from which the scheduler meets the resource on this node, if it does."""
    offered = allocatable(node)
    # Kubernetes 1.34 leaves a name to the kubelet for as long as the node lists it, even at 0.
    if offered[resource] or (resource in offered and supply.version.startswith("v1.34.")):
        return None
    return _class_for(supply, resource)


def _class_for(supply: Supply, resource: str) -> str | None:
    for name, spec in (supply.classes or {}).items():
        if resource in (spec.get("extendedResourceName"), CLASS_PREFIX + name):
            return name
    return None


def classic_obstacle(supply: Supply, node: Json, resource: str, need: int) -> Finding | None:
    name, healthy = name_of(node), allocatable(node)[resource]
    listed = classic_amounts(status_of(node).get("capacity"))[resource]
    kinds = kinds_named([resource], supply.agents.kinds(name))
    holds = supply.classic_holds.get((name, resource), {})
    used = sum(holds.values())
    if healthy - used >= need:
        return None
    if not healthy and (absence := _absence(supply, name, resource, kinds, listed)):
        return absence
    if listed > healthy and (not healthy or listed - used >= need):
        problem = f"{listed - healthy} of the {listed} {resource} on {name} are unhealthy"
        return supply.unhealthy(name, problem, kinds)
    if need > healthy:
        problem = f"the pod needs {need} {resource}, and {name} has {healthy} in all"
        return Finding(Cause.TOO_FEW, problem, "ask for fewer, or add a node that has more")
    counts = f"{max(healthy - used, 0)} free, {need} needed"
    problem = f"the {resource} on {name} are taken ({counts}), by {first_few(holds)}"
    return Finding(Cause.TAKEN, problem, TAKEN_FIX)


def _absence(
    supply: Supply, node: str, resource: str, kinds: Sequence[KnownKind], listed: int
) -> Finding | None:
    """The kubelet lists a resource as unhealthy for five minutes after its plugin has left."""
    if kinds and (trouble := supply.agent_trouble(node)):
        return trouble
    devices = [one for one in supply.ours_on(node) if not one.taints]
    published = kinds_published(devices, kinds)
    # Its config says so for certain. Failing that, the devices that it publishes do.
    route = supply.agents.route(node, kinds)
    if route == "dra" or (route is None and published):
        return _dra_only(supply, node, resource, (published or kinds)[0])
    if listed and not published:
        return None
    if supply.classes is None:
        return Finding(Cause.UNKNOWN, f"{node} offers no {resource}, unless a DeviceClass maps it")
    return supply.not_offered(node, resource, kinds)


def _dra_only(supply: Supply, node: str, resource: str, kind: KnownKind) -> Finding:
    problem = f"the pod asks for {resource}, but {node} serves those devices by DRA alone"
    reroute = f"serve that name on the classic route (`serve` in kinds.{kind.key})"
    if not supply.has_dra:
        return Finding(Cause.DRA_ONLY, f"{problem}, and this cluster has no DRA", reroute)
    if _class_for(supply, resource):
        problem += ", and Kubernetes 1.34 does not map a name that the node has listed before"
    claim = f'ask through a claim of class "{classes_of(kind.attributes)[0]}"'
    return Finding(Cause.DRA_ONLY, problem, f"{claim}, as `migrate` can write it, or {reroute}")
