"""The causes that `explain` can report, and the tables of rules by which it finds one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

from dra_driver.sdk.diagnosis import Advice

Subject = TypeVar("Subject", contravariant=True)
Part = TypeVar("Part")


@dataclass(frozen=True)
class Cause:
    code: str  # Scripts depend on it.
    meaning: str = field(compare=False)  # its line in docs/troubleshooting.md
    # The fix may be to change the pod's spec or a claim, and neither can be edited.
    may_need_new_pod: bool = field(default=False, compare=False)

    @property
    def verdict(self) -> str:
        return self.code if self in (HEALTHY, WAITING, UNKNOWN) else "stuck"

    @property
    def needs_attention(self) -> bool:
        return self not in (HEALTHY, WAITING)


HEALTHY = Cause("healthy", "The pod runs with its devices, or ran to its end.")
WAITING = Cause("waiting", "Nothing has failed yet.")
UNKNOWN = Cause("unknown", "The pod is stuck, and no cause was found.")

QUOTA = Cause("quota", "A ResourceQuota refuses the pod or its claim.")
REFUSED = Cause("refused", "Another admission rule refuses the pod or its claim.")
NO_DRA = Cause("no-dra", "The manifest has claims, which a cluster without DRA drops.")
MISSING_CLAIM = Cause("missing-claim", "The ResourceClaim does not exist, or is being deleted.")
MISSING_TEMPLATE = Cause("missing-template", "The ResourceClaimTemplate does not exist.")
MISSING_CLASS = Cause(
    "missing-class", "The DeviceClass does not exist, as when its kind is off in every pool.", True
)

EMPTY_POOL = Cause(
    "empty-pool", "No node matches the pod's selectors, or the kind's node pools have no nodes."
)
NODE_NOT_READY = Cause("node-not-ready", "The pod's node, or the best node for it, is down.")
NODE_TAINT = Cause("node-taint", "The pod does not tolerate a taint on the node.")
CLAIM_ELSEWHERE = Cause(
    "claim-elsewhere", "A shared claim is allocated on a node that this pod may not use."
)
SELECTOR_ERROR = Cause(
    "selector-error",
    "A selector reads an attribute that a device lacks. "
    "Some need a [privileged agent](kinds/hypervisor.md#health).",
    True,
)
NO_AGENT = Cause("no-agent", "The node has no agent.")
AGENT_NOT_READY = Cause("agent-not-ready", "The node's agent fails.")
NOT_OFFERED = Cause(
    "not-offered",
    "On that node the kind is off or has no hardware to offer, "
    "or the agent has no source for the Domain's artifacts or is too old for one of its fields.",
)
DRA_ONLY = Cause("dra-only", "The kind is served only on [the DRA route](routes.md).", True)
CLASSIC_ONLY = Cause("classic-only", "The kind is served only on the classic route.", True)
NO_MATCH = Cause("no-match", "No device of the class meets the selector or capacity.", True)
TOO_FEW = Cause(
    "too-few",
    "No node has that many devices, free or not. One request can't take a shared device twice.",
    True,
)
TAKEN = Cause(
    "taken",
    "Other pods hold the devices, or more of them than a "
    "[lowered slot count](install.md#lowering-a-slot-count) allows. Up to five are named.",
)
UNHEALTHY = Cause("unhealthy", "The devices that the pod needs or holds are unhealthy.")
DEVICE_TAINT = Cause(
    "device-taint",
    "The request does not tolerate a taint on the devices, from their driver or a DeviceTaintRule.",
    True,
)
POD_GROUP = Cause("pod-group", "The scheduler can't place enough pods of the pod's PodGroup.")
UNSCHEDULABLE = Cause("unschedulable", "The scheduler refuses the pod, and not for its devices.")

ADMISSION = Cause("admission", "The kubelet refused the pod's classic resources, for good.")
SCHEDULER_SKIPPED = Cause(
    "scheduler-skipped", "The pod sets `nodeName`, so nothing allocates its claims.", True
)
SETUP_FAILED = Cause("setup-failed", "The kubelet can't mount a volume or create the sandbox.")
PREPARE_FAILED = Cause("prepare-failed", "The agent refused the claim.", True)

UNKNOWN_REQUEST = Cause(
    "unknown-request", "The container lists a `request` that its claim does not have.", True
)
CLAIM_UNUSED = Cause("claim-unused", "The container's `resources` do not list the claim.", True)
CDI_UNRESOLVED = Cause("cdi-unresolved", "The runtime can't find the agent's CDI spec.")
CDI_OFF = Cause("cdi-off", "A failed container's log says that its device is missing.")
DEVICE_DENIED = Cause(
    "device-denied", "A failed container's log says that it may not open its device.", True
)
NOT_REQUESTED = Cause(
    "not-requested", "A failed container's log names a device that it did not ask for.", True
)
CONTAINER = Cause(
    "container", "A container fails for another reason, or a failed Job has no failed pod left."
)
NOT_READY = Cause("not-ready", "The pod runs, and has not been ready for two minutes.")

MISSING_DOMAIN = Cause(
    "missing-domain", "The claim's Domain does not exist, or was deleted and made again."
)
INVALID_DOMAIN = Cause(
    "invalid-domain",
    "The Domain's spec breaks a rule, which its [condition `Ready`](domains.md#conditions) names.",
)
TEMPLATE_NOT_READY = Cause(
    "template-not-ready", "The Domain's template can't be made, as when its name is taken."
)
NO_CONTROLLER = Cause(
    "no-controller", "The controller does not run, so a template or a member's index is missing."
)
TOO_FEW_MEMBERS = Cause(
    "too-few-members",
    "Fewer pods than the Domain's `size` ask to join, or their StatefulSet starts one at a time.",
)
ARTIFACT_FAILED = Cause(
    "artifact-failed", "The node can't get one of the Domain's [artifacts](artifacts.md)."
)


@dataclass(frozen=True)
class Problem:
    """What a rule has to say when it applies."""

    text: str  # a clause, with no capital letter and no full stop
    fix: str = ""
    _: KW_ONLY
    may_last: bool = False  # of a wait: it may rightly be long, as a download is
    checks: frozenset[str] = frozenset()  # those of the node's agent that may give more detail


@dataclass(frozen=True)
class Finding(Problem):
    cause: Cause = field(kw_only=True)

    def after(self, words: str) -> "Finding":
        return replace(self, text=words + self.text)


def advised(problem: Problem, advice: Iterable[Advice | None]) -> Problem | None:
    """Return the problem in the words of the first kind that has advice, if one has."""
    if not (first := next(filter(None, advice), None)):
        return None
    problem = replace(problem, text=first.problem or problem.text, fix=first.fix)
    if first.cause:
        return Finding(**vars(problem), cause=Cause(first.cause, "", first.needs_new_pod))
    return problem


@dataclass(frozen=True)
class Step:
    stage: str
    found: str


class RuledOut(str):
    """A cause that the evidence excludes."""


Evidence = Step | RuledOut


class Row(Protocol[Subject]):
    """A row of a table. The first finding ends a table, so each row may assume the rows above."""

    def apply(self, subject: Subject, trail: list[Evidence]) -> Finding | None: ...


Table = Sequence[Row[Subject]]


def judge(table: Table[Part], subject: Part, trail: list[Evidence] | None = None) -> Finding | None:
    """Return the table's first finding, and add the evidence above it to the trail."""
    for row in table:
        if finding := row.apply(subject, [] if trail is None else trail):
            return finding
    return None


def conclude(table: Table[Part], subject: Part, trail: list[Evidence] | None = None) -> Finding:
    """Judge by a table whose last rule always applies."""
    finding = judge(table, subject, trail)
    assert finding is not None
    return finding


@dataclass(frozen=True)
class Rule(Generic[Subject]):
    cause: Cause
    problem: Callable[[Subject], Problem | None]

    def apply(self, subject: Subject, trail: list[Evidence]) -> Finding | None:
        problem = self.problem(subject)
        if problem is None or isinstance(problem, Finding):  # A kind has named another cause.
            return problem
        return Finding(**vars(problem), cause=self.cause)


@dataclass(frozen=True)
class Show(Generic[Subject]):
    """Evidence for the reader of the output, which decides nothing."""

    evidence: Callable[[Subject], Iterable[Evidence]]

    def apply(self, subject: Subject, trail: list[Evidence]) -> None:
        trail += self.evidence(subject)


@dataclass(frozen=True)
class Each(Generic[Subject, Part]):
    """Judges parts of the subject in turn, such as its containers, by a table of their own."""

    parts: Callable[[Subject], Iterable[Part]]
    table: Table[Part]

    def apply(self, subject: Subject, trail: list[Evidence]) -> Finding | None:
        findings = (judge(self.table, part, trail) for part in self.parts(subject))
        return next(filter(None, findings), None)


@dataclass(frozen=True)
class When(Generic[Subject]):
    """Rows that count only while a condition holds."""

    holds: Callable[[Subject], object]
    table: Table[Subject]

    def apply(self, subject: Subject, trail: list[Evidence]) -> Finding | None:
        return judge(self.table, subject, trail) if self.holds(subject) else None


@dataclass(frozen=True)
class Relay(Generic[Subject]):
    """Passes on a finding that was made elsewhere, as of a node or a peer, in its own words."""

    finding: Callable[[Subject], Finding | None]
    table: Table[Any]  # where such findings come from, for the manual

    def apply(self, subject: Subject, trail: list[Evidence]) -> Finding | None:
        return self.finding(subject)


def causes_in(table: Table[Any]) -> Iterator[Cause]:
    """Yield the cause of each rule, in the table's order."""
    for row in table:
        if isinstance(row, Rule):
            yield row.cause
        elif isinstance(row, Each | When | Relay):
            yield from causes_in(row.table)
