"""What a walk can find, and the words that it is put in."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

_MOST_NAMES = 5


class Cause(StrEnum):
    """Programs match on these values. docs/troubleshooting.md lists them."""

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
    PREPARE_FAILED = "prepare-failed"
    CDI_UNRESOLVED = "cdi-unresolved"
    CDI_OFF = "cdi-off"
    DEVICE_DENIED = "device-denied"
    CLAIM_UNUSED = "claim-unused"
    CONTAINER = "container"


@dataclass(frozen=True)
class Finding:
    cause: Cause
    problem: str  # a clause, with no capital and no full stop
    fix: str = ""
    ask_agent: tuple[str, set[str]] | None = None  # a node, and which of its agent's checks

    @property
    def verdict(self) -> str:
        inconclusive = (Cause.HEALTHY, Cause.WAITING, Cause.UNKNOWN)
        return self.cause.value if self.cause in inconclusive else "stuck"


def some(names: Iterable[str]) -> str:
    """The first few, each once, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMES} more" if len(distinct) > _MOST_NAMES else ""
    return ", ".join(distinct[:_MOST_NAMES]) + more


def said(text: str, longest: int = 500) -> str:
    """Another program's words, on one line and of bounded length."""
    words = " ".join(text.split()).rstrip(".")
    return words if len(words) <= longest else f"{words[:longest]}..."
