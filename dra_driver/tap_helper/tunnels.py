"""The node's tunnels, and the notes by which the next helper finds them."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pyroute2 import NetlinkError

from dra_driver.domains.directories import DomainDirectories
from dra_driver.infra import files
from dra_driver.kinds.tap.helper_files import HelperFiles, TapId
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.model.errors import DriverError, describe
from dra_driver.sdk.network_namespaces import entered_at
from dra_driver.tap_helper import plain_tunnel, tunnel
from dra_driver.tap_helper.following import Follower, Updates
from dra_driver.tap_helper.peers import Batches, MemberTap, Tunnel
from dra_driver.tap_helper.plain_tunnel import PlainTunnel
from dra_driver.tap_helper.pod_network import has_link

log = logging.getLogger(__name__)

_NOTES = ".tunnels"  # Each is called <tap>@<namespace>, and has the tap's alias.
_INTERVAL = 0.1
_LONGEST_PAUSE = 1.0  # for one slow tap. Between any two taps the work goes on by a step.


class Tunnels:
    def __init__(self, helper_files: HelperFiles, netns_dir: Path) -> None:
        self._files, self._netns_dir = helper_files, netns_dir
        self._tunnels: dict[str, Tunnel] = {}  # by the name of the namespace
        self._plain: list[PlainTunnel] = []
        self.updates = Updates(_INTERVAL, threads=1)
        self._may_work = threading.Event()
        self._may_work.set()

    def __len__(self) -> int:
        return len(self._followers)

    @property
    def _followers(self) -> list[Follower]:
        return [*self._tunnels.values(), *self._plain]

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """A tap's making would otherwise wait for the kernel's lock at each step."""
        self._may_work.clear()
        try:
            yield
        finally:
            self._may_work.set()

    def add(self, tap: TapId, plan: TapPlan, namespace: str) -> None:
        """Follow a new tunnel. From now on no earlier sandbox can publish the member's key."""
        notes = self._files.home(tap) / _NOTES
        notes.mkdir(exist_ok=True)  # and not its parents, which Unprepare may have removed
        for earlier in notes.glob(f"{plan.name}@*"):
            self._drop(tap, _namespace_of(earlier))
            earlier.unlink()
        files.create(notes / f"{plan.name}@{namespace}", tap.alias.encode(), durable=False)
        self._join(MemberTap(tap, plan, self._files, indexes=set()), namespace)
        self.updates.next_round = 0

    def resume(self, plan_of: Callable[[TapId], TapPlan | None]) -> None:
        """Follow the tunnels that an earlier helper made."""
        for home in self._files.homes():
            for note in (*home.glob(f"{_NOTES}/*@*"), *home.glob(f"{plain_tunnel.NOTES}/*@*")):
                try:
                    tap = TapId.from_alias(note.read_text())
                    if tap and (plan := plan_of(tap)):
                        self._resume(note, tap, plan)
                except (DriverError, OSError, NetlinkError, ValueError) as error:
                    log.warning("can't follow the peers of %s: %s", note, describe(error))

    def follow(self) -> None:
        self.updates.follow(self._followers)

    def upkeep(self) -> None:
        """Forget those that are over, and try again whatever has failed."""
        self._tunnels = {name: one for name, one in self._tunnels.items() if not one.is_over()}
        self._plain = [one for one in self._plain if not one.is_over()]
        for follower in self._followers:
            follower.retry()

    def finish(self) -> None:
        for follower in reversed(self._followers):
            follower.finish()

    def _resume(self, note: Path, tap: TapId, plan: TapPlan) -> None:
        assert plan.segment
        if not (namespace := self._netns_dir / _namespace_of(note)).exists():
            return
        with entered_at(namespace):
            if not has_link(tunnel.link_name(plan), tap.alias):
                return
        if note.parent.name == _NOTES:
            self._join(MemberTap(tap, plan, self._files, indexes=None), namespace.name)
        else:
            domain = DomainDirectories(self._files.state).path(plan.segment.domain_uid)
            self._plain.append(PlainTunnel(plan, note, namespace, domain))

    def _join(self, tap: MemberTap, namespace: str) -> None:
        batches = Batches(partial(self._may_work.wait, _LONGEST_PAUSE))
        joined = self._tunnels.setdefault(namespace, Tunnel(self._netns_dir / namespace, batches))
        joined.taps[tap.id], joined.versions = tap, None

    def _drop(self, tap: TapId, namespace: str) -> None:
        """An update that is under way ends before the next sandbox's, as there is one thread."""
        if earlier := self._tunnels.get(namespace):
            earlier.taps.pop(tap, None)
            if not earlier.taps:
                del self._tunnels[namespace]


def _namespace_of(note: Path) -> str:
    return note.name.partition("@")[2]
