"""Keeps a part of each running tap in step with the files that the agent writes.

The helper holds no pod's namespace open. A note in the claim's directory names the file in which
the container runtime keeps it, and goes away with the claim.
"""

import logging
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from pyroute2 import IPRoute, NetlinkError

from dra_driver.infra import files
from dra_driver.kinds.tap.helper_files import HelperFiles, TapId
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.model.errors import DriverError, describe
from dra_driver.sdk.network_namespaces import entered

T = TypeVar("T")
log = logging.getLogger(__name__)


class Part(Protocol[T]):
    what: str
    notes: str  # beside the taps' folders. Each note is <tap>@<namespace>, with the tap's alias.
    interval: float

    def link(self, plan: TapPlan) -> str:
        """Name the interface whose alias proves that a namespace is still this tap's."""

    def sources(self, tap: TapId, plan: TapPlan) -> Sequence[Path]:
        """List the files that `read` depends on."""

    def read(self, tap: TapId, plan: TapPlan) -> T: ...

    def change(self, plan: TapPlan, current: T | None, wanted: T) -> None:
        """Change the current namespace. `current` is None if what it has is unknown."""


@dataclass
class _Followed(Generic[T]):
    tap: TapId
    plan: TapPlan
    namespace: Path
    sources: Sequence[Path]
    current: T | None = None
    versions: object = None
    last_error: str = ""


class Follower(Generic[T]):
    def __init__(self, part: Part[T], helper_files: HelperFiles, netns_dir: Path) -> None:
        self.part = part
        self._files, self._netns_dir = helper_files, netns_dir
        self._followed: dict[Path, _Followed[T]] = {}  # by note
        self._next_round = 0.0

    def __len__(self) -> int:
        return len(self._followed)

    def add(self, tap: TapId, plan: TapPlan, namespace: str, current: T) -> None:
        """Follow a new tap, which has just been given `current`."""
        note = self._files.taps_of(tap.claim_uid) / self.part.notes / f"{plan.name}@{namespace}"
        note.parent.mkdir(exist_ok=True)  # and not its parents, which Unprepare may have removed
        note.write_text(tap.alias)
        self._remember(note, tap, plan, current)

    def resume(self, plan_of: Callable[[TapId], TapPlan | None]) -> None:
        """Follow the taps that an earlier helper made."""
        for uid in files.names_in(self._files.state.claims):
            for note in (self._files.taps_of(uid) / self.part.notes).glob("*@*"):
                try:
                    tap = TapId.from_alias(note.read_text())
                    if tap and (plan := plan_of(tap)):
                        self._remember(note, tap, plan, None)
                except (DriverError, OSError, ValueError) as error:
                    what = self.part.what
                    log.warning("can't follow the %s of claim %s: %s", what, uid, describe(error))

    def follow(self, between: Callable[[], None]) -> None:
        """If it is time, update the taps whose files have changed. Call `between` after each."""
        if time.monotonic() < self._next_round:
            return
        self._next_round = time.monotonic() + self.part.interval
        version_of = cache(_version_of)  # many taps share a file
        for note in list(self._followed):
            if (followed := self._followed.get(note)) is None:
                continue
            try:
                versions = list(map(version_of, followed.sources))
                if versions != followed.versions:
                    self._update(followed)
                    followed.versions, followed.last_error = versions, ""
                    between()
            except (OSError, NetlinkError, ValueError) as error:
                self._report(note, followed, describe(error))

    def forget_ended(self) -> None:
        """Forget the taps whose claim or sandbox has gone."""
        for note, followed in list(self._followed.items()):
            if not (note.exists() and followed.namespace.exists()):
                note.unlink(missing_ok=True)
                del self._followed[note]

    def _remember(self, note: Path, tap: TapId, plan: TapPlan, current: T | None) -> None:
        namespace = self._netns_dir / note.name.partition("@")[2]
        sources = self.part.sources(tap, plan)
        self._followed[note] = _Followed(tap, plan, namespace, sources, current)

    def _update(self, followed: _Followed[T]) -> None:
        current, wanted = followed.current, self.part.read(followed.tap, followed.plan)
        if wanted == current:
            return
        with followed.namespace.open("rb") as file, entered(file.fileno()):
            with IPRoute() as netlink:
                index = socket.if_nametoindex(self.part.link(followed.plan))
                if netlink.link("get", index=index)[0].get("ifalias") != followed.tap.alias:
                    raise OSError(f"{followed.namespace} is now another pod's network namespace")
            followed.current = None  # in case this fails halfway
            self.part.change(followed.plan, current, wanted)
        followed.current = wanted

    def _report(self, note: Path, followed: _Followed[T], error: str) -> None:
        self.forget_ended()
        if note in self._followed and error != followed.last_error:
            followed.last_error = error
            what = f"the {self.part.what} of claim {followed.tap.claim_uid}"
            log.warning("can't update %s, and will keep trying: %s", what, error)


def _version_of(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_mtime_ns
