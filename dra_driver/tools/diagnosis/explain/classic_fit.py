"""Checks whether a node can satisfy a pod's request for a classic (extended) resource."""

from collections.abc import Sequence

from dra_driver.model.errors import first_few
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import name_of, status_of
from dra_driver.tools.diagnosis.device_classes import classes_of
from dra_driver.tools.diagnosis.explain.findings import TAKEN_FIX, Cause, Finding
from dra_driver.tools.diagnosis.explain.kind_matching import kinds_named, kinds_published
from dra_driver.tools.diagnosis.explain.nodes import allocatable
from dra_driver.tools.diagnosis.explain.snapshot import ClusterSnapshot
from dra_driver.tools.diagnosis.known_kinds import KnownKind
from dra_driver.tools.diagnosis.requests import CLASS_PREFIX, classic_amounts


def mapped_class(snapshot: ClusterSnapshot, node: Json, resource: str) -> str | None:
    """Return the DeviceClass that the scheduler uses for the resource on this node, if any."""
    offered = allocatable(node)
    # Kubernetes 1.34 leaves a resource to the device plugin for as long as the node lists it, even
    # with an amount of 0.
    if offered[resource] or (resource in offered and snapshot.version.startswith("v1.34.")):
        return None
    return _class_for(snapshot, resource)


def _class_for(snapshot: ClusterSnapshot, resource: str) -> str | None:
    for name, spec in (snapshot.classes or {}).items():
        if resource in (spec.get("extendedResourceName"), CLASS_PREFIX + name):
            return name
    return None


def check_classic_fit(
    snapshot: ClusterSnapshot, node: Json, resource: str, needed: int
) -> Finding | None:
    """Return why the node can't provide that much of the resource, or None if it can."""
    name, healthy = name_of(node), allocatable(node)[resource]
    capacity = classic_amounts(status_of(node).get("capacity"))[resource]
    kinds = kinds_named([resource], snapshot.agents.kinds(name))
    usage_by_pod = snapshot.classic_usage.get((name, resource), {})
    used = sum(usage_by_pod.values())
    if healthy - used >= needed:
        return None
    if not healthy and (not_offered := _check_offered(snapshot, name, resource, kinds, capacity)):
        return not_offered
    if capacity > healthy and (not healthy or capacity - used >= needed):
        problem = f"{capacity - healthy} of the {capacity} {resource} on {name} are unhealthy"
        return snapshot.unhealthy_finding(name, problem, kinds)
    if needed > healthy:
        problem = f"the pod needs {needed} {resource}, and {name} has {healthy} in all"
        return Finding(Cause.TOO_FEW, problem, "ask for fewer, or add a node that has more")
    counts = f"{max(healthy - used, 0)} free, {needed} needed"
    problem = f"the {resource} on {name} are taken ({counts}), by {first_few(usage_by_pod)}"
    return Finding(Cause.TAKEN, problem, TAKEN_FIX)


def _check_offered(
    snapshot: ClusterSnapshot, node: str, resource: str, kinds: Sequence[KnownKind], capacity: int
) -> Finding | None:
    """Return why the node does not offer the resource, or None if its devices are just unhealthy.

    The kubelet lists a resource as unhealthy for five minutes after its plugin has gone.
    """
    if kinds and (finding := snapshot.check_agent(node)):
        return finding
    devices = [device for device in snapshot.driver_devices_on(node) if not device.taints]
    published = kinds_published(devices, kinds)
    # The agent's config gives the route. If that can't be read, infer it from the published
    # devices.
    route = snapshot.agents.route(node, kinds)
    if route == "dra" or (route is None and published):
        return _dra_only_finding(snapshot, node, resource, (published or kinds)[0])
    if capacity and not published:
        return None
    if snapshot.classes is None:
        return Finding(Cause.UNKNOWN, f"{node} offers no {resource}, unless a DeviceClass maps it")
    return snapshot.not_offered_finding(node, resource, kinds)


def _dra_only_finding(
    snapshot: ClusterSnapshot, node: str, resource: str, kind: KnownKind
) -> Finding:
    problem = f"the pod asks for {resource}, but {node} serves those devices by DRA alone"
    route_fix = f"serve that name on the classic route (`serve` in kinds.{kind.key})"
    if not snapshot.has_dra:
        return Finding(Cause.DRA_ONLY, f"{problem}, and this cluster has no DRA", route_fix)
    if _class_for(snapshot, resource):
        problem += ", and Kubernetes 1.34 does not map a name that the node has listed before"
    claim_fix = f'ask through a claim of class "{classes_of(kind.attributes)[0]}"'
    return Finding(
        Cause.DRA_ONLY, problem, f"{claim_fix}, as `migrate` can write it, or {route_fix}"
    )
