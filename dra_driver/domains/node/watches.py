"""Which domains this node watches: those that claims hold, and a few that they held recently.

Each has a watch of its own, selected by name, so the traffic grows with what this node holds and
not with the cluster.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from functools import partial

from dra_driver.domains.node.types import DomainType
from dra_driver.domains.node.updates import DomainUpdater
from dra_driver.domains.node.watch import DomainWatch
from dra_driver.infra import metrics
from dra_driver.infra.concurrency.priority import in_background
from dra_driver.infra.concurrency.signals import Signal, ticks
from dra_driver.infra.concurrency.threads import on_disk
from dra_driver.model.claims import ObjectRef

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 512  # Further domains are polled. A process often has only 1,024 descriptors.
MAX_IDLE_WATCHES = 8  # for the next pod of a domain whose last pod here has just gone
_IDLE_TIMEOUT = 600.0
_TRIM_INTERVAL = 0.25


class DomainWatches:
    def __init__(self, updater: DomainUpdater, types: Mapping[str, DomainType]) -> None:
        self.by_uid: dict[str, DomainWatch] = {}
        self.may_connect, self.may_remove = asyncio.Event(), asyncio.Event()
        self.releases, self.deletions = Signal(), Signal()
        self._updater, self._directories, self._types = updater, updater.directories, types
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def watch(self, resource: str, ref: ObjectRef) -> DomainWatch:
        """Start to watch the domain unless it is watched, and note that it is in use."""
        if (watch := self.by_uid.get(ref.uid)) is None:
            watch = DomainWatch(self._updater, ref, lambda: self._types[resource])
            self.by_uid[ref.uid] = watch
            with in_background():
                self._tasks[ref.uid] = asyncio.create_task(self._follow(watch))
        watch.last_used = time.monotonic()
        return watch

    async def stop(self, *uids: str) -> None:
        tasks = [self._tasks.pop(uid) for uid in uids]
        for uid, task in zip(uids, tasks, strict=True):
            del self.by_uid[uid]
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def trim_after_releases(self) -> None:
        """One look at the holds serves all the claims that were released since the last."""
        async for _ in ticks(self.releases):
            watches = self.by_uid.values()
            if len(watches) > MAX_IDLE_WATCHES or any(watch.gone for watch in watches):
                await self.trim()
                await asyncio.sleep(_TRIM_INTERVAL)

    async def trim(self) -> None:
        """Stop the idle watches that are too old or too many, and let deleted domains go."""
        started = time.monotonic()
        held = await on_disk(self.held_uids)
        unheld = [watch for uid, watch in self.by_uid.items() if uid not in held]
        for watch in unheld:
            if watch.gone:
                watch.refresh()
        # A watch that was used meanwhile may have a hold that was written too late to be seen.
        idle = [watch for watch in unheld if watch.last_used < started and not watch.gone]
        idle.sort(key=lambda watch: watch.last_used, reverse=True)
        surplus = [
            watch
            for rank, watch in enumerate(idle)
            if rank >= MAX_IDLE_WATCHES or started - watch.last_used > _IDLE_TIMEOUT
        ]
        await self.stop(*(watch.ref.uid for watch in surplus))
        for watch in surplus:
            if watch.type.disposable and self.may_remove.is_set():
                await self.remove_unless_held(watch.ref.uid)

    def held_uids(self) -> set[str]:
        """Return the domains that claims hold. This blocks."""
        return {uid for domain_type in [*self._types.values()] for uid in domain_type.held_uids()}

    def is_held(self, uid: str) -> bool:
        """This blocks."""
        return any(domain_type.holders(uid) for domain_type in [*self._types.values()])

    async def remove_unless_held(self, uid: str) -> bool:
        return await on_disk(self._directories.remove, uid, partial(self.is_held, uid))

    async def remove_deleted(self, ref: ObjectRef) -> bool:
        """Remove the directory of a domain that a live read has shown to be gone."""
        removed = await self.remove_unless_held(ref.uid)
        if removed:
            metrics.REMOVALS.labels("domain").inc()
            log.info("removed the directory of deleted domain %s", ref)
        return removed

    async def _follow(self, watch: DomainWatch) -> None:
        async def when_gone() -> bool:
            if not watch.gone:
                await on_disk(watch.type.deleted, self._directories.path(watch.ref.uid))
                watch.gone = True
                self.deletions.notify()
            return self.may_remove.is_set() and await self.remove_deleted(watch.ref)

        try:
            await self.may_connect.wait()
            await watch.follow(self._connections, when_gone)
            del self.by_uid[watch.ref.uid], self._tasks[watch.ref.uid]
        finally:
            await watch.close()
