"""The causes that `explain` can report."""

import re
from dataclasses import dataclass
from enum import StrEnum

from kubernetes.utils.quantity import parse_quantity

from dra_driver.model.errors import excerpt

RETRY_HINT = "the kubelet tries again within 90 s"
TAKEN_FIX = "wait for one of them to end, or add a node"
_QUOTA_PATTERN = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: \S+, limited: (\S+)")


class Cause(StrEnum):
    """Scripts depend on these values, which docs/troubleshooting.md lists."""

    HEALTHY = "healthy"
    WAITING = "waiting"
    UNKNOWN = "unknown"

    QUOTA = "quota"
    REFUSED = "refused"
    NO_DRA = "no-dra"
    MISSING_TEMPLATE = "missing-template"
    MISSING_CLAIM = "missing-claim"
    MISSING_CLASS = "missing-class"
    TEMPLATE_NOT_READY = "template-not-ready"

    EMPTY_POOL = "empty-pool"
    SELECTOR_ERROR = "selector-error"
    TAKEN = "taken"
    UNHEALTHY = "unhealthy"
    DEVICE_TAINT = "device-taint"
    NODE_TAINT = "node-taint"
    NODE_NOT_READY = "node-not-ready"
    TOO_FEW = "too-few"
    NO_MATCH = "no-match"
    DRA_ONLY = "dra-only"
    CLASSIC_ONLY = "classic-only"
    NO_AGENT = "no-agent"
    AGENT_NOT_READY = "agent-not-ready"
    NOT_OFFERED = "not-offered"
    CLAIM_ELSEWHERE = "claim-elsewhere"
    UNSCHEDULABLE = "unschedulable"

    SCHEDULER_SKIPPED = "scheduler-skipped"
    ADMISSION = "admission"
    SETUP_FAILED = "setup-failed"
    MISSING_DOMAIN = "missing-domain"
    INVALID_DOMAIN = "invalid-domain"
    NO_CONTROLLER = "no-controller"
    TOO_FEW_MEMBERS = "too-few-members"
    AGENT_TOO_OLD = "agent-too-old"
    ARTIFACT_FAILED = "artifact-failed"
    PREPARE_FAILED = "prepare-failed"
    CDI_UNRESOLVED = "cdi-unresolved"
    TAP_FAILED = "tap-failed"
    NO_MEMORY_LIMIT = "no-memory-limit"
    CDI_OFF = "cdi-off"
    DEVICE_DENIED = "device-denied"
    CLAIM_UNUSED = "claim-unused"
    UNKNOWN_REQUEST = "unknown-request"
    NOT_REQUESTED = "not-requested"
    MISSING_MOUNT = "missing-mount"
    CONTAINER = "container"
    NOT_READY = "not-ready"


@dataclass(frozen=True)
class Finding:
    cause: Cause
    problem: str  # A clause, with no capital letter and no full stop.
    fix: str = ""
    # A node, and the checks of its agent that may give more detail.
    agent_checks: tuple[str, set[str]] | None = None
    # For a wait: whether it may rightly last for long, as a download may.
    may_last: bool = False

    @property
    def verdict(self) -> str:
        inconclusive = (Cause.HEALTHY, Cause.WAITING, Cause.UNKNOWN)
        return self.cause.value if self.cause in inconclusive else "stuck"

    @property
    def needs_attention(self) -> bool:
        return self.cause not in (Cause.HEALTHY, Cause.WAITING)


def creation_refused_finding(description: str, message: str) -> Finding:
    """Return the finding for an object that the API server refused to create."""
    if (start := message.find("exceeded quota")) >= 0:
        return Finding(
            Cause.QUOTA,
            f"a ResourceQuota refuses {description}: {excerpt(message[start:])}",
            _quota_fix(message),
        )
    problem = f"the API server refuses {description}: {excerpt(message)}"
    return Finding(Cause.REFUSED, problem, "change the manifest to meet that rule")


def _quota_fix(message: str) -> str:
    """Ending other pods helps only if the request fits into an unused quota."""
    if match := _QUOTA_PATTERN.search(message):
        requested, limited = (
            dict(re.findall(r"([^,=]+)=([\d.]+[a-zA-Z]*)", match[n])) for n in (2, 3)
        )
        for name, limit in limited.items():
            if parse_quantity(requested.get(name, 0)) > parse_quantity(limit):
                amount = f"at least {requested[name]}"
                return f'have {name} raised to {amount} in ResourceQuota "{match[1]}"'
    return "end pods that count against the quota, or have it raised"
