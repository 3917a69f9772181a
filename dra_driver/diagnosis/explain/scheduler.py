"""What the scheduler's own words say. For a tenant they may be all that there is."""

import re

from dra_driver.diagnosis.api_objects import condition
from dra_driver.diagnosis.explain.case import Case
from dra_driver.diagnosis.explain.findings import Cause, Finding, refusal_of
from dra_driver.diagnosis.explain.nodes import selection_of
from dra_driver.diagnosis.explain.requests import classic_requests
from dra_driver.model.wording import excerpt

_NO_NODE = re.compile(
    r"no nodes available|0/(\d+) nodes are available: \1 node\(s\) didn't match Pod's node affinity"
)
_OF_DEVICES = re.compile(r"\b(?:resource)?claim|\bdevices\b")  # but no persistentvolumeclaim
CEL_ERROR = "CEL runtime error"
SCALE_FIX = "add a node to that pool: an autoscaler may not grow an empty one for a pod's devices"


def scheduler_says(case: Case) -> str:
    message: str = condition(case.pod, "PodScheduled").get("message", "")
    return excerpt(
        re.split("no new claims|still not schedulable|preemption:", message)[0].rstrip(", ")
    )


def missing_class(name: str) -> Finding:
    return Finding(
        Cause.MISSING_CLASS,
        f'DeviceClass "{name}" does not exist',
        "correct the name (`kubectl get deviceclasses` lists them), "
        "or turn its kind on in the chart",
    )


def empty_pool(case: Case) -> Finding:
    if selection := selection_of(case.pod):
        problem = f"no node matches the pod's {selection}"
        return Finding(Cause.EMPTY_POOL, problem, f"correct the selector, or {SCALE_FIX}")
    return Finding(Cause.EMPTY_POOL, "the cluster has no nodes", SCALE_FIX)


def by_the_scheduler(case: Case, doubt: str) -> Finding:
    """For when the walk has found no obstacle. `doubt` says how far it got."""
    words = scheduler_says(case)
    if not words:
        name = case.pod["spec"].get("schedulerName", "default-scheduler")
        problem = f'scheduler "{name}" has not looked at it yet'
        return Finding(Cause.WAITING, problem, "if that lasts, check that the scheduler runs")
    if "exceeded quota" in words:
        return refusal_of("the claim that the scheduler makes for its classic resources", words)
    if found := re.search(r"device class (\S+) does not exist", words):
        return missing_class(found[1])
    if CEL_ERROR in words:
        problem = f"a selector fails in the scheduler: {words}"
        return Finding(Cause.SELECTOR_ERROR, problem, "correct it, or guard it with has()")
    if _NO_NODE.match(words):
        return empty_pool(case)
    lacking = [f"Insufficient {name}" for name in classic_requests(case.pod)]
    if _OF_DEVICES.search(words) or any(sign in words for sign in lacking):
        return Finding(
            Cause.UNKNOWN,
            f'the scheduler finds no devices for it ("{words}"), and {doubt}',
            "ask someone who can see more to run this command"
            if case.reader.unseen
            else "compare its requests with `kubectl get resourceslices -o yaml`",
        )
    problem = f"the scheduler refuses it for something other than devices: {words}"
    return Finding(Cause.UNSCHEDULABLE, problem, "see `kubectl describe pod`")
