"""Finds a workload's pods, or the reason why it has too few."""

from contextlib import suppress
from dataclasses import dataclass

from dra_driver.kube.untyped import (
    DAEMON_SETS,
    DEPLOYMENTS,
    DOMAINS,
    EVENTS,
    PODS,
    Resource,
)
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json, is_object_name
from dra_driver.model.times import last_seen
from dra_driver.tools.diagnosis.api_objects import (
    condition,
    has_condition,
    has_ended,
    is_being_deleted,
    status_of,
)
from dra_driver.tools.diagnosis.explain.findings import Finding, creation_refused_finding
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader, ForbiddenError

_RESOURCES = {
    "Pod": PODS,
    "Deployment": DEPLOYMENTS,
    "ReplicaSet": Resource("apps", "replicasets", "v1"),
    "StatefulSet": Resource("apps", "statefulsets", "v1"),
    "DaemonSet": DAEMON_SETS,
    "Job": Resource("batch", "jobs", "v1"),
    "Domain": DOMAINS,
}
TYPE_NAMES = [kind.lower() for kind in _RESOURCES]
IDLE_CONTROLLER_FIX = (
    "ask again if the workload has just changed; otherwise check that it is not paused, "
    "and that kube-controller-manager runs"
)
_SHORT_NAMES = {
    "Pod": "po",
    "Deployment": "deploy",
    "ReplicaSet": "rs",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
}


@dataclass(frozen=True)
class Target:
    """The pod, workload or Domain to explain."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.name}"

    @property
    def resource(self) -> Resource:
        return _RESOURCES[self.kind]


def parse_target(text: str) -> Target:
    """Parse NAME or TYPE/NAME, in the forms that kubectl accepts and prints."""
    type_name, _, name = text.rpartition("/")
    type_name = type_name.lower().partition(".")[0] or "pod"
    if not is_object_name(name):
        raise InputError([f"{quoted(name)} is no object's name: give POD, or TYPE/NAME"])
    for kind, resource in _RESOURCES.items():
        if type_name in (kind.lower(), resource.plural, _SHORT_NAMES.get(kind)):
            return Target(kind, name)
    known = ", ".join(TYPE_NAMES)
    raise InputError([f"can't explain a {quoted(type_name)}: give one of {known}"])


async def find_failed_owner(reader: ClusterReader, namespace: str, pod: str) -> Target | None:
    """Find the workload that failed to create a pod of this name, or that has this name itself."""
    events = await reader.items(EVENTS, namespace, fields="reason=FailedCreate") or []
    for event in sorted(events, key=last_seen, reverse=True):
        kind, name = (event["involvedObject"].get(key, "") for key in ("kind", "name"))
        of_deployment = kind == "ReplicaSet" and name.rpartition("-")[0] == pod
        if name in (pod, pod.rpartition("-")[0]) or of_deployment:
            return Target(kind, name) if kind in _RESOURCES else None
    return None


async def owner_of(reader: ClusterReader, api_object: Json) -> tuple[Target, Json] | None:
    """Return the outermost workload that controls the object, if the user may read one."""
    namespace = api_object["metadata"]["namespace"]
    for reference in api_object["metadata"].get("ownerReferences") or []:
        if reference.get("controller") and reference["kind"] in _RESOURCES:
            target = Target(reference["kind"], reference["name"])
            with suppress(ForbiddenError):
                if owner := await reader.get(target.resource, namespace, target.name):
                    is_inner = (
                        target.kind == "ReplicaSet" and api_object.get("kind") != "ReplicaSet"
                    )
                    outer = await owner_of(reader, owner) if is_inner else None
                    return outer or (target, owner)
    return None


async def pods_of(reader: ClusterReader, workload: Json) -> list[Json]:
    """Return the workload's pods, with those that most need an explanation first."""
    query = {"labelSelector": _label_selector_query(workload["spec"].get("selector") or {})}
    pods = [pod async for pod in reader.api.items(PODS, workload["metadata"]["namespace"], query)]
    pods.sort(key=lambda pod: pod["metadata"].get("creationTimestamp", ""), reverse=True)
    succeeded = has_condition(workload, "Complete")
    return sorted(
        pods,
        key=lambda pod: (
            not is_active(pod),
            (status_of(pod).get("phase") == "Succeeded") != succeeded,
            has_condition(pod, "Ready"),
        ),
    )


def _label_selector_query(selector: Json) -> str:
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for requirement in selector.get("matchExpressions") or []:
        key, operator, values = (
            requirement["key"],
            requirement["operator"],
            ",".join(requirement.get("values") or []),
        )
        unary = {"Exists": key, "DoesNotExist": f"!{key}"}
        terms.append(unary.get(operator, f"{key} {operator.lower()} ({values})"))
    return ",".join(terms)


def is_active(pod: Json) -> bool:
    return not has_ended(pod) and not is_being_deleted(pod)


def desired_pod_count(kind: str, workload: Json) -> int:
    spec, status = workload["spec"], status_of(workload)
    if kind == "DaemonSet":
        return int(status.get("desiredNumberScheduled", 0))
    if kind != "Job":
        return int(spec.get("replicas", 1))
    finished = has_condition(workload, "Complete") or has_condition(workload, "Failed")
    if finished or spec.get("suspend"):
        return 0
    parallelism = spec.get("parallelism", 1)
    return int(min(parallelism, spec.get("completions", parallelism) - status.get("succeeded", 0)))


async def check_pod_creation(
    reader: ClusterReader, workload: Json, *, short_of_pods: bool
) -> Finding | None:
    """Return a finding if the API server refuses to create the workload's pods.

    The ReplicaFailure condition is cleared when the failures end. An Event remains, so it counts
    only while the workload has too few pods.
    """
    failure = condition(workload, "ReplicaFailure")
    message = failure.get("message", "") if failure.get("status") == "True" else ""
    if not message and short_of_pods:
        message = await reader.latest_event_message(workload, "FailedCreate")
    return creation_refused_finding("its next pod", message) if message else None
