"""What a kind is, and what it is given. A kind sees no gRPC and no CDI file."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from dra_driver.domains.held import HeldDomains
from dra_driver.infra.schema import Schema
from dra_driver.infra.state import DriverState
from dra_driver.kube.api import Api
from dra_driver.kube.own_node import OwnNode
from dra_driver.kube.resources import Resource
from dra_driver.model.claims import Claim
from dra_driver.model.devices import ClassicHold, ClassicResource, Device, Offer
from dra_driver.model.edits import ClassicAnswer, Edits
from dra_driver.model.host import Host
from dra_driver.model.kind_description import KindDescription
from dra_driver.model.names import DRIVER
from dra_driver.sdk.diagnosis import Diagnostics
from dra_driver.sdk.settings import KindSettings

P = TypeVar("P", bound=Schema)

# What a kind decided for one request. It is kept in the claim's record, so its keys are a format.
State = Mapping[str, str]
# What a kind is about to change on the host, and all that it needs to undo that. It is kept too.
Change = Mapping[str, str]


@dataclass(frozen=True)
class Node:
    """The node, as one kind sees it."""

    name: str
    host: Host
    environ: Mapping[str, str]
    state: DriverState
    domains: HeldDomains
    api: Api | None  # None: the agent runs with no API server
    own: OwnNode | None
    rescan: Callable[[], None]  # scan this kind now; safe to call from any thread
    # The ids of a classic resource that pods may hold. For `scan`: it blocks, and raises on doubt.
    classic_ids_held: Callable[[str], set[str]]
    classic_dir: Path = Path("/var/lib/kubelet/device-plugins")  # where the kubelet's socket is
    # False while another agent, which may have another config, has the node. A scan follows.
    leads: Callable[[], bool] = lambda: True
    # Takes this kind's key, and returns the other kinds' devices by theirs. It blocks until each
    # of those has made its first scan.
    devices_of_other_kinds: Callable[[str], Mapping[str, Sequence[Device]]] = lambda _: {}
    # For `scan`: what the kubelet's checkpoint has, or nothing if that can't be read. It blocks.
    # An ended pod stays there until some time after a call of `classic_ids_held`.
    classic_checkpoint: Callable[[], Sequence[ClassicHold]] = list


@dataclass(frozen=True)
class Grant:
    """The devices of one kind that one request gets, on either route."""

    devices: tuple[Device, ...]
    claim: Claim | None = None  # None on the classic route
    parameters: tuple[Schema, ...] = ()  # DRA: the opaque configs that apply, weakest first
    state: State = field(default_factory=dict)  # DRA: what `prepare` returned
    resource: str | None = None  # classic: the resource's name
    ids: tuple[str, ...] = ()  # classic: the ids asked for
    request: str = ""  # DRA: the request's name
    # DRA: the states of the claim's other requests so far, each with its kind's key.
    other_states: tuple[tuple[str, State], ...] = ()

    def states_of(self, kind_key: str) -> list[State]:
        """What a kind has decided for the claim's other requests, in the order of preparation."""
        return [state for key, state in self.other_states if key == kind_key]

    def config(self, schema: type[P]) -> P | None:
        """The strongest opaque config of this type."""
        return next(
            (config for config in reversed(self.parameters) if isinstance(config, schema)), None
        )


class Kind(Protocol):
    """Subclass this, write `scan` and `edits`, and register it under an entry point.

    Raise ClaimError to fail one claim for a fault of the node, TenantError for the tenant's own
    mistake, and WaitError if something else has to end first. Any failure or hang is this kind's
    alone, provided that only `scan` touches hardware and the async methods never block.
    See docs/dev/writing-a-kind.md.
    """

    # What the chart, `explain` and `clear-node` need to know of it.
    description: ClassVar[KindDescription] = KindDescription()
    # Its own checks for `doctor`, advice for `explain` and traces for `clear-node`.
    diagnostics: ClassVar[Diagnostics] = Diagnostics()
    settings_schema: ClassVar[type[KindSettings]]
    # The opaque parameters that it takes. Each class is named for its `kind` field.
    parameter_schemas: ClassVar[tuple[type[Schema], ...]] = ()
    driver: ClassVar[str] = DRIVER
    # The verbs that it needs on API resources, beyond the agent's own. `doctor` checks them.
    rights: ClassVar[Sequence[tuple[Resource[Any], str]]] = ()
    # For `claims`: classic names that pods may still hold when `scan` no longer lists them.
    classic_names: ClassVar[Sequence[str]] = ()
    # True promises that it has no `prepare`, `restore` or `unprepare`, which saves a disk write.
    edits_only: ClassVar[bool] = False
    # True if other kinds read its state, so that its requests are prepared before theirs.
    prepares_first: ClassVar[bool] = False
    # True gives its requests the device metadata file even where `deviceMetadata` is off.
    needs_metadata: ClassVar[bool] = False

    def __init__(self, settings: Any, node: Node) -> None:
        """Does no I/O. A reload that changes the settings makes a new instance."""

    def scan(self) -> Offer:
        """List the devices and their health, for both routes, whichever is served.

        Runs in a thread of its own. While it fails or hangs, the last devices are unhealthy.
        It writes only through `node.state.notes`, since `devices` and `doctor` call it too.
        """

    def remedy(self) -> str | None:
        """For `doctor`: what to do when `scan` finds no device. None if its note says it all."""
        return None

    def edits(self, device: Device, grant: Grant) -> Edits:
        """What a container needs for one of the grant's devices, from what `scan` last found."""

    def variables(self, grant: Grant) -> Mapping[str, str]:
        """Variables that describe the grant as a whole, such as a list of its ids.

        Of two claims that set one variable either may win, so give `edits` a per-device form too.
        """
        return {}

    async def watch(self) -> None:
        """Runs while the kind is on, to call `node.rescan` as things happen."""
        return

    # The DRA route

    async def prepare(self, grant: Grant) -> State:
        """Check, wait and act for one request, after its intent is recorded. No lock is held.

        A repeated Prepare gets the earlier result in `grant.state`. May be cancelled.
        """
        return {}

    def restore(self, grant: Grant) -> None:
        """Put back the holds and files that follow from `grant.state`, without the API server.

        Runs in a thread, under the claim's lock: after `prepare`, at start and periodically.
        """
        return

    async def unprepare(self, claim_uid: str) -> None:
        """Undo `prepare`, without the API server. The claim's holds and files are gone already.

        If it fails or is cut short, it is called again until it succeeds, across restarts.
        It is not called while the kind is off, or if the claim's record was lost, so `watch` must
        reach the same end by itself.
        """
        return

    # The classic route

    def answer(self, grant: Grant, usual: ClassicAnswer) -> ClassicAnswer:
        """The reply to Allocate, for a kind whose users expect something other than the usual."""
        return usual

    def prefer(
        self,
        resource: ClassicResource,
        available: Sequence[str],
        required: Sequence[str],
        size: int,
    ) -> Sequence[str]:
        """The best `size` ids, the required ones among them. Asked if `has_preference` is set."""
        return ()


class HostChangingKind(Kind):
    """A kind that changes the host for a claim, in a way that has to be undone.

    Each method runs in a thread of its own, and may block. For one claim they never run at the
    same time, even in two agents. They are not called on the classic route, or for admin access.
    """

    @abstractmethod
    def plan_change(self, grant: Grant) -> Change:
        """Say what `apply_change` is about to do for one request, and change nothing.

        It is called after `prepare`. An empty result means that there is nothing to do.
        """

    @abstractmethod
    def apply_change(self, grant: Grant, change: Change) -> None:
        """Make the change, which is in the claim's record by now.

        A repeated Prepare, as after a crash or a reboot, passes the same change again.
        """

    @abstractmethod
    def undo_change(self, change: Change) -> None:
        """Put the host back, whether the change was made in whole, in part or not at all.

        It is called until it succeeds, across restarts, and the claim holds its devices until then.
        """
