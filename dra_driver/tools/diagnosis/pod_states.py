"""Quotes what a pod's status says about why it is not ready."""

from dra_driver.model.errors import excerpt
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import condition, container_statuses, status_of

_QUOTED_LINES = 3


def last_termination(container_status: Json) -> Json:
    """Return the container's last `terminated` state, even if it is running between two crashes.

    The result is empty if the container has never ended, or has become ready since.
    """
    earlier = {} if container_status.get("ready") else container_status.get("lastState") or {}
    return (
        (container_status.get("state") or {}).get("terminated") or earlier.get("terminated") or {}
    )


def not_ready_reason(pod: Json) -> str:
    """For the chart's pods, whose termination message is the end of their log."""
    for status in container_statuses(pod):
        if (terminated := last_termination(status)) and not status.get("started"):
            log = " ".join(terminated.get("message", "").splitlines()[-_QUOTED_LINES:])
            exited = f"it exited with status {terminated['exitCode']}"
            return f"{exited}: {excerpt(log)}" if log else exited
        if waiting := (status.get("state") or {}).get("waiting"):
            return excerpt(": ".join(filter(None, map(waiting.get, ("reason", "message")))))
    phase: str = status_of(pod).get("phase", "Pending")
    if phase == "Running":
        return "its readiness probe has not passed"
    return excerpt(condition(pod, "PodScheduled").get("message") or phase)
