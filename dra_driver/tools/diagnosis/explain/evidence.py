"""What Kubernetes itself reports about a pod and its node. It comes before any reasoning."""

from contextlib import suppress

from dra_driver.kube.untyped import NODES
from dra_driver.model.errors import excerpt
from dra_driver.model.names import Json
from dra_driver.model.times import last_seen
from dra_driver.tools.diagnosis.agent_pods import POOL_LABEL
from dra_driver.tools.diagnosis.api_objects import (
    NODE_DOWN_FIX,
    condition,
    event_message,
    has_condition,
    is_down,
    name_of,
)
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.untyped_reader import ForbiddenError

FAILED_PREPARE = "FailedPrepareDynamicResources"
# The kubelet starts no container while it reports one of these.
_SETUP_FAILURES = (
    FAILED_PREPARE,
    "FailedAttachVolume",
    "FailedCreatePodContainer",
    "FailedCreatePodSandBox",
    "FailedMapVolume",
    "FailedMount",
    "NetworkNotReady",
)
_PROGRESS = ("Pulling", "Pulled", "Created", "Started")
# The scheduler's message has a step of its own, and a pod starts in spite of the others.
_NOT_QUOTED = ("FailedScheduling", "MissingClusterDNS", "DNSConfigForming")
_QUOTED_WARNINGS = 3


async def quote_warnings(context: PodContext) -> None:
    """Record the pod's latest warnings as steps, one for each reason."""
    latest = {
        event.get("reason", ""): event_message(event)
        for event in await context.reader.events(context.pod)
        if event.get("type") == "Warning" and event.get("reason") not in _NOT_QUOTED
    }
    for reason, message in list(latest.items())[-_QUOTED_WARNINGS:]:
        context.add_step("event", f"{reason}: {excerpt(message)}")
    if not latest and "events" not in context.reader.forbidden:
        context.rule_out("a warning from the kubelet")


async def latest_setup_event(context: PodContext) -> tuple[str, str]:
    """Return the reason and message of the kubelet's last failure or progress in starting the pod.

    An Event outlasts its cause, so only later progress shows that a failure is over.
    """
    events = await context.reader.events(context.pod)
    latest = max(
        (event for event in events if event.get("reason") in (*_SETUP_FAILURES, *_PROGRESS)),
        key=lambda event: (last_seen(event), _progress(event)),  # Times are whole seconds.
        default={},
    )
    return latest.get("reason", ""), excerpt(event_message(latest))


def _progress(event: Json) -> int:
    return _PROGRESS.index(event["reason"]) if event["reason"] in _PROGRESS else -1


def check_setup(context: PodContext, reason: str, message: str) -> Finding | None:
    """Report a failure that is not about the pod's claims."""
    if reason not in _SETUP_FAILURES or reason == FAILED_PREPARE:
        return None
    problem = f"the kubelet on {context.node} can't set it up: {reason}: {message}"
    fix = "correct what that error names, and the kubelet tries again"
    if POOL_LABEL in (context.pod["metadata"].get("labels") or {}):
        fix = "run `kubectl dra doctor`, which checks the driver's own pods"
    return Finding(Cause.SETUP_FAILED, problem, fix)


async def read_node(context: PodContext) -> Json:
    """The result is empty if the pod has no node, or the user may not read it."""
    if not context.node:
        return {}
    with suppress(ForbiddenError):
        return await context.reader.get(NODES, "", context.node) or {}
    return {}


async def check_node(context: PodContext, node: Json) -> Finding | None:
    if is_down(node):
        return node_down_finding(node)
    if node:
        context.rule_out("a node that is not ready")
    elif not has_condition(context.pod, "Ready"):
        events = await context.reader.events(context.pod)
        if events and events[-1].get("reason") == "NodeNotReady":
            problem = f'its last Event says of {context.node}: "{event_message(events[-1])}"'
            return Finding(Cause.NODE_NOT_READY, problem, NODE_DOWN_FIX)
    return None


def node_down_finding(node: Json) -> Finding:
    ready = condition(node, "Ready")
    detail = excerpt(ready.get("message") or ready.get("reason") or "no reason is given")
    return Finding(
        Cause.NODE_NOT_READY, f"node {name_of(node)} is not ready: {detail}", NODE_DOWN_FIX
    )
