"""From a workload to its pods, or to why it has too few."""

from dataclasses import dataclass

from dra_driver.cluster.resources import DAEMON_SETS, EVENTS, PODS, Resource
from dra_driver.diagnosis.api_objects import (
    condition,
    has_condition,
    has_ended,
    is_being_deleted,
    last_seen,
    status_of,
)
from dra_driver.diagnosis.explain.findings import Finding, refusal_of
from dra_driver.diagnosis.explain.sight import Sight
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json, is_object_name


@dataclass(frozen=True)
class Type:
    kind: str
    resource: Resource
    short: str


POD = Type("Pod", PODS, "po")
_TYPES = (
    POD,
    Type("Deployment", Resource("apps", "deployments", "v1"), "deploy"),
    Type("ReplicaSet", Resource("apps", "replicasets", "v1"), "rs"),
    Type("StatefulSet", Resource("apps", "statefulsets", "v1"), "sts"),
    Type("DaemonSet", DAEMON_SETS, "ds"),
    Type("Job", Resource("batch", "jobs", "v1"), "job"),
)


def parse_target(text: str) -> tuple[Type, str]:
    """NAME or TYPE/NAME, as kubectl takes and prints them."""
    word, _, name = text.rpartition("/")
    word = word.lower().partition(".")[0] or "pod"
    if not is_object_name(name):
        raise InputError([f"{quoted(name)} is no object's name: give POD, or TYPE/NAME"])
    for one in _TYPES:
        if word in (one.kind.lower(), one.resource.plural, one.short):
            return one, name
    known = ", ".join(one.kind.lower() for one in _TYPES)
    raise InputError([f"can't explain a {quoted(word)}: give one of {known}"])


async def refused_owner(sight: Sight, namespace: str, pod: str) -> tuple[Type, str] | None:
    """The workload that could not create a pod of this name, or that has this name itself."""
    events = await sight.items(EVENTS, namespace, fields="reason=FailedCreate") or []
    for event in sorted(events, key=last_seen, reverse=True):
        kind, name = (event["involvedObject"].get(key, "") for key in ("kind", "name"))
        of_deployment = kind == "ReplicaSet" and name.rpartition("-")[0] == pod
        if name in (pod, pod.rpartition("-")[0]) or of_deployment:
            return next(((one, name) for one in _TYPES if one.kind == kind), None)
    return None


async def pods_of(sight: Sight, workload: Json) -> list[Json]:
    """Those most in need of an explanation first."""
    selector = workload["spec"].get("selector") or {}
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for rule in selector.get("matchExpressions") or []:
        key, operator, values = rule["key"], rule["operator"], ",".join(rule.get("values") or [])
        unary = {"Exists": key, "DoesNotExist": f"!{key}"}
        terms.append(unary.get(operator, f"{key} {operator.lower()} ({values})"))
    query = {"labelSelector": ",".join(terms)}
    pods = [pod async for pod in sight.api.items(PODS, workload["metadata"]["namespace"], query)]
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


def is_active(pod: Json) -> bool:
    return not has_ended(pod) and not is_being_deleted(pod)


def wanted_pods(of_type: Type, workload: Json) -> int:
    spec, status = workload["spec"], status_of(workload)
    match of_type.kind:
        case "DaemonSet":
            return int(status.get("desiredNumberScheduled", 0))
        case "Job" if (
            spec.get("suspend")
            or has_condition(workload, "Complete")
            or has_condition(workload, "Failed")
        ):
            return 0
        case "Job":
            at_once = spec.get("parallelism", 1)
            return int(min(at_once, spec.get("completions", at_once) - status.get("succeeded", 0)))
    return int(spec.get("replicas", 1))


async def refusal(sight: Sight, workload: Json, *, short_of_pods: bool) -> Finding | None:
    """A condition is cleared when the refusals end. An Event stays, so it counts only meanwhile."""
    failure = condition(workload, "ReplicaFailure")
    message = failure.get("message", "") if failure.get("status") == "True" else ""
    if not message and short_of_pods:
        message = await sight.warning(workload, "FailedCreate")
    return refusal_of("its next pod", message) if message else None
