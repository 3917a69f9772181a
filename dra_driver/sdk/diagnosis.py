"""What a kind tells `doctor`, `explain` and `clear-node`, so that those name no kind.

A kind subclasses `Diagnostics`, and gives an instance as its `diagnostics`. The commands run apart
from the agent, often on an operator's own machine, so they ask without starting the kind.

A release may change this module, and its changelog then says how.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

from dra_driver.infra.state import DriverState
from dra_driver.kube.api import Api
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError
from dra_driver.model.host import Host
from dra_driver.model.kind_description import DeviceType
from dra_driver.model.names import Json

Attributes = Mapping[str, object]  # of a device, as its slice has them


class Status(StrEnum):
    OK = "ok"
    NOTE = "note"  # worth knowing, and nothing is wrong
    SKIPPED = "skipped"  # it can't be checked from here
    WARNING = "warning"  # something may fail
    BROKEN = "broken"


@dataclass(frozen=True)
class Verdict:
    """One line of `doctor`. Those that differ only in their node are shown as one, so a message
    names none.
    """

    status: Status
    message: str
    fix: str | None = None
    node: str | None = None


def ok(message: str) -> Verdict:
    return Verdict(Status.OK, message)


def warning(message: str, fix: str, node: str | None = None) -> Verdict:
    return Verdict(Status.WARNING, message, fix, node)


def broken(message: str, fix: str, node: str | None = None) -> Verdict:
    return Verdict(Status.BROKEN, message, fix, node)


class CannotTellError(DriverError):
    """Raise it to have a check shown as skipped."""

    def __init__(self, reason: str, fix: str | None = None) -> None:
        super().__init__(reason)
        self.verdict = Verdict(Status.SKIPPED, reason, fix)


@dataclass(frozen=True)
class ExaminedNode:
    """The node that `doctor` runs on."""

    settings: Any  # the kind's, or one entry's
    host: Host
    state: DriverState
    api: Api | None = None  # None: the cluster is out of sight
    namespaces: Collection[str] = ()  # of this node's agents, as far as they are in sight


@dataclass(frozen=True)
class ExaminedPool:
    """One of the chart's pools, as `kubectl dra doctor` sees it."""

    name: str
    daemon_set: ObjectRef  # of its agents
    settings: Any  # the kind's, or one entry's


@dataclass(frozen=True)
class Check:
    """A check of `doctor`. It runs only where the kind is on, and must change nothing."""

    name: str
    on_node: Callable[[ExaminedNode], Awaitable[list[Verdict]]] | None = None
    on_cluster: Callable[[Api, Sequence[ExaminedPool]], Awaitable[list[Verdict]]] | None = None


@dataclass(frozen=True)
class ExaminedContainer:
    name: str
    node: str
    limits: Collection[str] = ()  # the names of its resource limits


@dataclass(frozen=True)
class Advice:
    """A finding of `explain`, which keeps its own words for whatever is left empty."""

    fix: str
    problem: str = ""  # a clause, with no capital letter and no full stop
    cause: str = ""  # one of the kind's `causes`, or of those in docs/troubleshooting.md
    needs_new_pod: bool = False  # the fix may change the pod or its claim, which can't be edited


@dataclass(frozen=True)
class Leftover:
    """A file outside the driver's own directory, which `clear-node` removes if it exists."""

    type: str  # as `clear-node` lists it, such as "hook"
    title: str  # in a sentence, such as "the tap hook"
    path: str  # on the host


class Diagnostics:
    """Override whatever the kind knows better than the commands. Those for `explain` do no I/O."""

    # For `doctor`

    checks: ClassVar[Sequence[Check]] = ()
    # What to do about an unhealthy device, by its `problem_code`.
    problem_fixes: ClassVar[Mapping[str, str]] = {}
    # By classic name: what to do about another plugin that serves it, if not to remove that plugin.
    takeover_fixes: ClassVar[Mapping[str, str]] = {}

    # For `explain`, `devices` and `claims`

    # The kind's own cause codes, each with its meaning.
    causes: ClassVar[Mapping[str, str]] = {}
    # The starts of classic names whose rest the hardware decides, each with its devices' `kind`.
    classic_prefixes: ClassVar[Mapping[str, str]] = {}
    # The `kind` attributes of devices that are never unhealthy, so that no agent need be asked.
    always_healthy: ClassVar[Collection[str]] = ()

    def not_offered(
        self, node: str, wanted: DeviceType, devices: Sequence[Attributes]
    ) -> Advice | None:
        """A request is for one of the kind's types, and the node publishes only these devices."""
        return None

    def not_selected(self, node: str, selectors: str, device: Attributes) -> Advice | None:
        """One of the kind's devices fails these selectors, or lacks the attribute of this name."""
        return None

    def caution(self, container: ExaminedContainer) -> tuple[str, str] | None:
        """Return a topic and a sentence on what may fail in a container that has such a device."""
        return None

    def not_started(
        self, container: ExaminedContainer, error: str, settings: Mapping[str, Json]
    ) -> Advice | None:
        """The container runtime refuses a container, which may have none of the kind's devices.

        `settings` has the kind's, or each entry's, by key and as written. A tenant can't read them.
        """
        return None

    def failed(self, container: ExaminedContainer, log: Sequence[str]) -> Advice | None:
        """A container that has one of the kind's devices ended with an error and these lines."""
        return None

    # For `clear-node`, which asks even if the kind is off

    def is_running(self, state: DriverState) -> bool:
        """Whether a process of the kind's own still runs, and would put its files back."""
        return False

    def leftovers(self, state: DriverState) -> Sequence[Leftover]:
        """Return the files that the description's patterns don't cover."""
        return ()
