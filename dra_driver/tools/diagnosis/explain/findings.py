"""The causes that `explain` can report."""

from dataclasses import dataclass
from enum import StrEnum

from dra_driver.model.wording import excerpt

CONTROLLER_FIX = "check that the driver's controller runs, and read its log"
TAKEN_FIX = "wait for one of them to end, or add a node"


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

    EMPTY_POOL = "empty-pool"
    SELECTOR_ERROR = "selector-error"
    TAKEN = "taken"
    UNHEALTHY = "unhealthy"
    DEVICE_TAINT = "device-taint"
    NODE_TAINT = "node-taint"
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
    MISSING_DOMAIN = "missing-domain"
    NO_CONTROLLER = "no-controller"
    AGENT_TOO_OLD = "agent-too-old"
    ARTIFACT_FAILED = "artifact-failed"
    PREPARE_FAILED = "prepare-failed"
    CDI_UNRESOLVED = "cdi-unresolved"
    TAP_FAILED = "tap-failed"
    NO_MEMORY_LIMIT = "no-memory-limit"
    CDI_OFF = "cdi-off"
    DEVICE_DENIED = "device-denied"
    CLAIM_UNUSED = "claim-unused"
    CONTAINER = "container"


@dataclass(frozen=True)
class Finding:
    cause: Cause
    problem: str  # A clause, with no capital letter and no full stop.
    fix: str = ""
    # A node, and the checks of its agent that may give more detail.
    agent_checks: tuple[str, set[str]] | None = None

    @property
    def verdict(self) -> str:
        inconclusive = (Cause.HEALTHY, Cause.WAITING, Cause.UNKNOWN)
        return self.cause.value if self.cause in inconclusive else "stuck"


def creation_refused_finding(description: str, message: str) -> Finding:
    """Return the finding for an object that the API server refused to create."""
    if (start := message.find("exceeded quota")) >= 0:
        return Finding(
            Cause.QUOTA,
            f"a ResourceQuota refuses {description}: {excerpt(message[start:])}",
            "end pods that count against the quota, or have it raised",
        )
    problem = f"the API server refuses {description}: {excerpt(message)}"
    return Finding(Cause.REFUSED, problem, "change the manifest to meet that rule")
