"""Keeps the directories of domains current: those that claims hold, and a few held recently.

Each domain has a watch of its own, selected by name, so the traffic grows with what this node holds
and not with the cluster. The watch receives only the domain's version, and the domain is then read
when its turn comes. So an open watch costs the same whatever the domain's size, and a stream of
edits is not read in full.
"""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Generic

from dra_driver.domains.directories import D, DomainDirectories, DomainType
from dra_driver.domains.spec import named
from dra_driver.infra import metrics
from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.tasks import KeyedSemaphore, Tasks, in_background, keep_trying
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import Api, retry_transient
from dra_driver.kube.informer import VersionInformer
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError, TenantError

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 512  # Further domains are polled. A process often has only 1,024 descriptors.
MAX_IDLE_WATCHES = 8  # for the next pod of a domain whose last pod here has just gone
POLL_INTERVAL = 30.0  # for a domain that has no connection to watch with
_WAITER_POLL_INTERVAL = 0.5  # for a Prepare that waits while the watch is not connected
_IDLE_TIMEOUT = 600.0
_TRIM_INTERVAL = 0.25


class DomainUpdater:
    """Reads a domain and writes its directory, and keeps nothing of it in memory.

    A domain can be a megabyte, so callers hold one of the semaphores while they have one.
    """

    def __init__(self, api: Api | None, directories: DomainDirectories) -> None:
        self._api, self.directories = api, directories
        self.prepare_reads = KeyedSemaphore(total=32, per_key=4)  # by domain
        self.background_reads = KeyedSemaphore(total=4, per_key=2)  # by namespace

    @property
    def api(self) -> Api:
        if self._api is None:
            raise ClaimError("domains need an API server: give the agent --kubeconfig")
        return self._api

    async def read(
        self, domain_type: DomainType[D], namespace: str, name: str, min_version: str = ""
    ) -> D | None:
        """Read the domain live or, given a version, from the API server's cache."""
        return await self.api.get(domain_type.resource, namespace, name, min_version=min_version)

    async def read_same(
        self, domain_type: DomainType[D], ref: ObjectRef, min_version: str = ""
    ) -> D | None:
        """Return None if a live read shows the domain gone, or replaced by one of the same name."""
        domain = await self.read(domain_type, ref.namespace, ref.name, min_version)
        if domain and domain.uid == ref.uid:
            return domain
        return await self.read_same(domain_type, ref) if min_version else None

    async def update(
        self, domain_type: DomainType[D], ref: ObjectRef, min_version: str = "", replacing: str = ""
    ) -> D | None:
        """Make the directory current, and return what it shows. Return None if the domain is gone.

        If the directory shows a higher version, either another writer was quicker or etcd has been
        restored. In both cases a live read that starts after that is known may replace it.
        """
        while domain := await self.read_same(domain_type, ref, "" if replacing else min_version):
            replacing = await on_disk(self.directories.write, domain_type, domain, replacing)
            if not replacing:
                break
        return domain


class DomainWatch(Generic[D]):
    def __init__(
        self,
        updater: DomainUpdater,
        ref: ObjectRef,
        domain_type: Callable[[], DomainType[D]],  # called each time, as a reload can replace it
    ) -> None:
        self.ref = ref
        self.gone = False
        self.last_used = time.monotonic()
        self._updater, self._type = updater, domain_type
        self._informer = VersionInformer(updater.api, domain_type().resource, ref)
        self._polling = False
        self._refreshes, self._new_waiters = Signal(), Signal()
        self._waiters: dict[asyncio.Future[D], Callable[[D], object]] = {}
        self._tasks = Tasks()

    @property
    def type(self) -> DomainType[D]:
        return self._type()

    def refresh(self) -> None:
        """Read the domain and write its files again, though it may not have changed."""
        self._refreshes.notify()

    async def follow(
        self, connections: asyncio.Semaphore, when_gone: Callable[[], Awaitable[bool]]
    ) -> None:
        """Run until a live read shows the domain gone, and `when_gone` then returns True."""

        async def update() -> bool:
            if await self._update():
                self.gone = False  # an etcd restore can bring a deleted domain back
                return False
            return await when_gone()

        self._tasks.start(f"watch domain {self.ref}", partial(self._watch_or_poll, connections))
        async for _ in ticks(self._informer.changes, self._refreshes):
            has_started = self._informer.synced or self._polling
            if has_started and await keep_trying(f"update domain {self.ref}", update):
                return

    async def close(self) -> None:
        await self._tasks.keep_only({})

    async def wait(self, condition: Callable[[D], object]) -> D:
        """Return the domain once it meets the condition and its directory shows that.

        The Prepares that wait for a domain share their reads, which are not background work.
        """
        waiter: asyncio.Future[D] = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = condition
        self._tasks.start(f"wait for domain {self.ref}", self._serve_waiters)
        self._new_waiters.notify()
        try:
            return await waiter
        finally:
            del self._waiters[waiter]

    async def _watch_or_poll(self, connections: asyncio.Semaphore) -> None:
        while connections.locked():
            self._polling = True
            self.refresh()
            await asyncio.sleep(POLL_INTERVAL)
        async with connections:
            await self._informer.run()

    async def _update(self) -> bool:
        """Return whether the domain still exists."""
        updater, domain_type, ref = self._updater, self.type, self.ref
        # A lock that is stuck must not keep other domains from their turns.
        await on_disk(updater.directories.check_unlocked, ref.uid)
        try:
            async with updater.background_reads.acquire(ref.namespace):
                exists = bool(await updater.update(domain_type, ref, self._informer.version))
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # or they keep the domain until the retry
            raise
        if exists:
            await on_disk(domain_type.updated, ref.uid)
        return exists

    async def _serve_waiters(self) -> None:
        def poll_interval() -> float | None:
            return _WAITER_POLL_INTERVAL if self._waiters and self._informer.stale else None

        async for _ in ticks(self._informer.changes, self._new_waiters, every=poll_interval):
            try:
                if self._waiters:
                    await retry_transient(self._check_conditions)
            except Exception as error:
                for waiter in self._waiters:
                    if not waiter.done():
                        waiter.set_exception(error)

    async def _check_conditions(self) -> None:
        ref = self.ref
        async with self._updater.prepare_reads.acquire((ref.namespace, ref.name)):
            domain = await self._updater.update(self.type, ref, self._informer.version)
        if domain is None:
            raise TenantError(f"{named(ref)} was deleted")
        for waiter, condition in self._waiters.items():
            if not waiter.done() and condition(domain):
                waiter.set_result(domain)


class DomainWatches:
    def __init__(self, updater: DomainUpdater, types: Mapping[str, DomainType[Any]]) -> None:
        self.by_uid: dict[str, DomainWatch[Any]] = {}
        self.may_connect, self.may_remove = asyncio.Event(), asyncio.Event()
        self.releases, self.deletions = Signal(), Signal()
        self._updater, self._directories, self._types = updater, updater.directories, types
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def watch(self, domain_type: DomainType[D], ref: ObjectRef) -> DomainWatch[D]:
        """Start to watch the domain unless it is watched, and note that it is in use."""
        if (watch := self.by_uid.get(ref.uid)) is None:
            watch = DomainWatch(self._updater, ref, lambda: self._types[domain_type.key])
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

    async def _follow(self, watch: DomainWatch[Any]) -> None:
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
