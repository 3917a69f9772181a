"""Interprets the scheduler's message on a pod, which may be all that a tenant can read."""

import re

from dra_driver.model.errors import excerpt
from dra_driver.model.names import DRIVER
from dra_driver.tools.diagnosis.api_objects import condition
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding, creation_refused_finding
from dra_driver.tools.diagnosis.explain.kind_matching import is_in_class
from dra_driver.tools.diagnosis.explain.nodes import describe_node_selection
from dra_driver.tools.diagnosis.known_kinds import known_kinds
from dra_driver.tools.diagnosis.requests import classic_requests

_NO_NODE_PATTERN = re.compile(
    r"no nodes available|0/(\d+) nodes are available: \1 node\(s\) didn't match Pod's node affinity"
)
# This must not match "persistentvolumeclaim".
_DEVICES_PATTERN = re.compile(r"\b(?:resource)?claim|\bdevices\b")
CEL_ERROR = "CEL runtime error"
SCALE_FIX = "add a node to that pool: an autoscaler may not grow an empty one for a pod's devices"


def scheduler_message(context: PodContext) -> str:
    message: str = condition(context.pod, "PodScheduled").get("message", "")
    return excerpt(
        re.split("no new claims|still not schedulable|preemption:", message)[0].rstrip(", ")
    )


def missing_class_finding(name: str) -> Finding:
    correct = "correct the name (`kubectl get deviceclasses` lists them)"
    if kind := next((kind for kind in known_kinds({}) if is_in_class(kind, name, None)), None):
        fix = f"turn on {kind.setting} for a pool whose nodes have the device, with `helm upgrade`"
    elif name.endswith(f".{DRIVER}"):
        fix = f"{correct}, or add an entry of that name to kinds.hostDevices"
    else:
        fix = f"{correct}, or install the driver that has this class"
    return Finding(Cause.MISSING_CLASS, f'DeviceClass "{name}" does not exist', fix)


def empty_pool_finding(context: PodContext) -> Finding:
    if selection := describe_node_selection(context.pod):
        problem = f"no node matches the pod's {selection}"
        return Finding(Cause.EMPTY_POOL, problem, f"correct the selector, or {SCALE_FIX}")
    return Finding(Cause.EMPTY_POOL, "the cluster has no nodes", SCALE_FIX)


def explain_from_scheduler_message(context: PodContext, caveat: str) -> Finding:
    """Explain the pod from the scheduler's message, when our own checks found no cause.

    `caveat` says what those checks could not establish.
    """
    message = scheduler_message(context)
    if not message:
        name = context.pod["spec"].get("schedulerName", "default-scheduler")
        problem = f'scheduler "{name}" has not looked at it yet'
        return Finding(Cause.WAITING, problem, "if that lasts, check that the scheduler runs")
    if "exceeded quota" in message:
        return creation_refused_finding(
            "the claim that the scheduler makes for its classic resources", message
        )
    if match := re.search(r"device class (\S+) does not exist", message):
        return missing_class_finding(match[1])
    if CEL_ERROR in message:
        problem = f"a selector fails in the scheduler: {message}"
        return Finding(Cause.SELECTOR_ERROR, problem, "correct it, or guard it with has()")
    if _NO_NODE_PATTERN.match(message):
        return empty_pool_finding(context)
    insufficient = [f"Insufficient {name}" for name in classic_requests(context.pod)]
    if _DEVICES_PATTERN.search(message) or any(phrase in message for phrase in insufficient):
        return Finding(
            Cause.UNKNOWN,
            f'the scheduler finds no devices for it ("{message}"), and {caveat}',
            "ask someone who can see more to run this command"
            if context.reader.forbidden
            else "compare its requests with `kubectl get resourceslices -o yaml`",
        )
    problem = f"the scheduler refuses it for something other than devices: {message}"
    return Finding(Cause.UNSCHEDULABLE, problem, "see `kubectl describe pod`")
