"""Unprepare: by UID alone, with no API server, and for claims never seen.

The order is fixed. Changes to the host are undone, newest first. Then the claim's files and holds
go, and then each kind's `unprepare` is called. What fails is tried again until it succeeds.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

from dra_driver.agent.claims.records import Record, RecordedChange
from dra_driver.agent.claims.store import ClaimSnapshot, ClaimStore
from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.tasks import Tasks
from dra_driver.infra.threads import may_hang, on_disk
from dra_driver.model.errors import ClaimError, DriverError, describe
from dra_driver.model.names import is_uid
from dra_driver.sdk.interface import HostChangingKind, Kind

log = logging.getLogger(__name__)

_UNPREPARE_TIMEOUT = 10.0
_UNDO_TIMEOUT = 20.0

Condition = Callable[[ClaimSnapshot], bool]


class KindLookup(Protocol):
    """Finds kinds by their key in the config."""

    def needs_unprepare(self, key: str) -> bool:
        """Whether the kind is on, and does more for a claim than give edits."""

    async def find_kind(self, key: str) -> Kind | None:
        """Return the kind once it has made its first scan, or None if it is off."""


class Preparation:
    """A Prepare that is under way in this agent."""

    def __init__(self, deadline: asyncio.Timeout) -> None:
        self.interrupted = False
        self.ended = asyncio.Event()
        self._deadline = deadline

    def interrupt(self) -> None:
        self.interrupted = True
        with suppress(RuntimeError):  # its deadline has just passed anyway
            self._deadline.reschedule(0)


class Unpreparer:
    def __init__(
        self, store: ClaimStore, kinds: KindLookup, on_release: Callable[[], None] = lambda: None
    ) -> None:
        self._store, self._kinds, self._on_release = store, kinds, on_release
        self._preparations: dict[str, set[Preparation]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._pending: set[str] = set()  # the claims that `retry_pending` works on
        self._pending_changed = Signal()

    @contextmanager
    def may_interrupt(self, uid: str, deadline: asyncio.Timeout) -> Iterator[Preparation]:
        """Meanwhile an Unprepare of the claim makes the deadline pass, and waits for the block."""
        preparation = Preparation(deadline)
        self._preparations.setdefault(uid, set()).add(preparation)
        try:
            yield preparation
        finally:
            self._preparations[uid].remove(preparation)
            if not self._preparations[uid]:
                del self._preparations[uid]
            preparation.ended.set()

    async def unprepare(self, uid: str) -> None:
        if not is_uid(uid):
            return  # Prepare refuses such a UID before it touches a file
        for preparation in list(self._preparations.get(uid, ())):
            preparation.interrupt()
            await preparation.ended.wait()
        removed = await self.release(uid, lambda _: True)
        if removed and removed.record:
            log.info("unprepared claim %s (%s)", removed.record.claim.ref, uid)

    async def release(self, uid: str, only_if: Condition) -> ClaimSnapshot | None:
        """Take the claim off the node. Return None if the condition does not hold."""
        async with self._locks.setdefault(uid, asyncio.Lock()):
            try:
                snapshot = await self._remove(uid, only_if)
                if snapshot and snapshot.record and snapshot.unpreparing:
                    await self._run_kinds(snapshot.record)
            except BaseException:
                self.retry_later([uid])
                raise
            self._on_release()
            return snapshot

    async def release_later(self, uid: str, only_if: Condition) -> None:
        """Record that the claim is to be released, for a caller that can't wait for its kinds."""
        try:
            await self._remove(uid, only_if)
        finally:
            self.retry_later([uid])

    async def finish_pending(self, uid: str) -> bool:
        """Return whether an Unprepare of the claim had been begun. If so, it is now complete."""
        snapshot = await self.release(uid, lambda snapshot: snapshot.unpreparing)
        self._pending.discard(uid)
        self._pending_changed.notify()
        return snapshot is not None

    def retry_later(self, uids: Iterable[str]) -> None:
        self._pending.update(uids)
        self._pending_changed.notify()

    async def retry_pending(self) -> None:
        """The kubelet does not come back for a failed Prepare, or for what cleanup removes."""
        async with Tasks() as tasks:
            async for _ in ticks(self._pending_changed):
                await tasks.keep_only(
                    {
                        f"finish unpreparing claim {uid}": partial(self.finish_pending, uid)
                        for uid in self._pending
                    }
                )

    async def _remove(self, uid: str, only_if: Condition) -> ClaimSnapshot | None:
        has_begun = False

        def should_remove(snapshot: ClaimSnapshot) -> bool:
            """A removal that met a busy lock is run again, and finds the record that it renamed."""
            nonlocal has_begun
            has_begun = (has_begun and snapshot.unpreparing) or only_if(snapshot)
            return has_begun

        return await on_disk(self._store.remove, uid, should_remove, self._kinds.needs_unprepare)

    async def _run_kinds(self, record: Record) -> None:
        ref, store = record.claim.ref, self._store
        for change in reversed(record.changes):
            if error := await _error_of(change.kind, self._undo(ref.uid, change), _UNDO_TIMEOUT):
                await on_disk(store.update_unpreparing, ref.uid, undo_error=error)
                raise ClaimError(f"claim {ref} keeps its devices until this is undone: {error}")
        if record.changes:
            await self._remove(ref.uid, lambda snapshot: snapshot.unpreparing)
        errors = {
            key: error
            for key in filter(self._kinds.needs_unprepare, record.kinds)
            if (error := await _error_of(key, self._unprepare(ref.uid, key), _UNPREPARE_TIMEOUT))
        }
        if errors:
            error = "; ".join(errors.values())
            await on_disk(store.update_unpreparing, ref.uid, kinds=tuple(errors), undo_error=error)
            raise ClaimError(f"claim {ref} is not fully unprepared: {error}")
        await on_disk(store.finish_unpreparing, ref.uid)

    async def _undo(self, uid: str, change: RecordedChange) -> None:
        kind = await self._kinds.find_kind(change.kind)
        if not isinstance(kind, HostChangingKind):
            raise DriverError("the kind is off: turn it on again until its claims are gone")
        await may_hang(partial(self._store.undo_change, uid, kind, change))

    async def _unprepare(self, uid: str, key: str) -> None:
        if kind := await self._kinds.find_kind(key):
            await kind.unprepare(uid)


async def _error_of(key: str, work: Awaitable[None], seconds: float) -> str | None:
    """Wait for a kind's work, and return what went wrong with it."""
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            await work
    except Exception as error:
        log.debug("%s failed to undo its work", key, exc_info=True)
        cause = f"no answer in {seconds:.0f} s" if deadline.expired() else describe(error)
        return f"{key}: {cause}"
    return None
