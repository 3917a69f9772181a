"""The domains that have a directory here: which are watched, and when a directory may go.

There is one watch for each domain, selected by name, so the traffic grows with what this node
holds and not with the cluster.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from dra_driver.domains.node.directories import DomainDirectories
from dra_driver.domains.node.types import DomainType, hold_key
from dra_driver.domains.node.watch import DomainWatch, read_live
from dra_driver.infra import metrics
from dra_driver.infra.cluster.api import Api
from dra_driver.infra.cluster.skipping import skip_on_error
from dra_driver.infra.concurrency.retries import keep_trying
from dra_driver.infra.concurrency.signals import Signal, ticks
from dra_driver.infra.concurrency.threads import on_disk
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import Json

log = logging.getLogger(__name__)

_IDLE_WATCH = 600.0  # a domain that no claim has used for this long is polled, not watched
# All at once, the domains would fill the disk pool ahead of any Prepare, and take three times the
# CPU time as their threads contend for Python's lock.
_BETWEEN_NUDGES = 0.02


class HeldDomains:
    def __init__(
        self, api: Api | None, directories: DomainDirectories, leads: Callable[[], bool]
    ) -> None:
        self.directories = directories
        self.deletions = Signal()  # a domain here was deleted: a good moment to clean up
        self._optional_api, self._leads = api, leads
        self._loop = asyncio.get_running_loop()
        self._types: dict[str, DomainType] = {}
        self._new_types = Signal()
        self._started = asyncio.Event()
        self._watches: dict[str, DomainWatch] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def _api(self) -> Api:
        if self._optional_api is None:
            raise ClaimError("domains need an API server: give the agent --kubeconfig")
        return self._optional_api

    @property
    def watched(self) -> int:
        return len(self._watches)

    def register(self, domain_type: DomainType) -> None:
        self._types[str(domain_type.resource)] = domain_type
        self._new_types.notify()

    async def run(self, after: Callable[[], Awaitable[None]]) -> None:
        """No watch connects until `after` has returned."""
        try:
            await after()
            self._started.set()
            async for _ in ticks(self._new_types):
                for origin in (await on_disk(self.directories.survey)).values():
                    if origin and origin.resource in self._types:
                        self._watch(origin.resource, origin.ref)
        finally:
            tasks = [self._drop(uid) for uid in list(self._watches)]
            await asyncio.gather(*tasks, return_exceptions=True)

    # For kinds

    def hold(self, domain_type: DomainType, ref: ObjectRef, claim_uid: str, note: str = "") -> None:
        """Keep the domain's directory, and keep it current, until the claim goes. Blocks."""
        with self.directories.locked(ref.uid):
            domain_type.holds.share(hold_key(ref.uid), claim_uid, note)
        self._loop.call_soon_threadsafe(self._watch, str(domain_type.resource), ref)

    async def join(
        self, domain_type: DomainType, domain: Json, claim_uid: str, note: str = ""
    ) -> None:
        """Hold a domain that was just read, and render its directory."""
        ref = ObjectRef.of(domain)
        if domain["metadata"].get("deletionTimestamp"):
            raise ClaimError(
                f'domain "{ref.name}" in namespace "{ref.namespace}" is being deleted and takes '
                "no new claims: create it again once it is gone"
            )

        def hold_and_render() -> None:
            self.hold(domain_type, ref, claim_uid, note)
            self.directories.write(domain_type, domain)

        await on_disk(hold_and_render)

    async def find(self, domain_type: DomainType, uid: str, namespace: str = "") -> Json | None:
        """A live read by UID, in one namespace or in any. It lists only if the name is unknown."""
        origin = await on_disk(self.directories.origin, uid)
        if origin and namespace in ("", origin.ref.namespace):
            return await read_live(self._api, domain_type, origin.ref)
        listed = self._api.items(domain_type.resource, namespace)
        return next(iter([one async for one in listed if one["metadata"]["uid"] == uid]), None)

    async def wait(
        self, domain_type: DomainType, ref: ObjectRef, condition: Callable[[Json], object]
    ) -> Json:
        """The domain, once it meets the condition and its directory shows that."""
        return await self._watch(str(domain_type.resource), ref).wait(condition)

    def released(self) -> None:
        """A claim has let go. It may have been the last on a deleted domain."""
        for watch in self._watches.values():
            if watch.gone:
                watch.nudge.notify()

    # Cleanup

    async def clean(self) -> None:
        """Look at every directory again. One that can't be judged is left for next time."""
        found = await on_disk(self.directories.survey)
        for origin in filter(None, found.values()):
            if origin.resource in self._types:
                with skip_on_error(f"domain {origin.ref}"):
                    await self._review(self._types[origin.resource], origin.ref)
        for watch in [*self._watches.values()]:
            watch.nudge.notify()
            await asyncio.sleep(_BETWEEN_NUDGES)
        if nameless := {uid for uid, origin in found.items() if origin is None}:
            await self._clean_nameless(nameless)

    async def _review(self, domain_type: DomainType, ref: ObjectRef) -> None:
        resource, watch = str(domain_type.resource), self._watches.get(ref.uid)
        if domain_type.holders(ref.uid):
            self._watch(resource, ref)
        elif watch is None:
            if not await read_live(self._api, domain_type, ref):
                self._watch(resource, ref)
        elif not watch.gone and time.monotonic() - watch.last_used > _IDLE_WATCH:
            self._drop(ref.uid)

    async def _clean_nameless(self, uids: set[str]) -> None:
        """With no name to ask for, the only proof is a full list that lacks the UID."""
        types = list(self._types.values())
        for domain_type in types:
            async for domain in self._api.items(domain_type.resource):
                if (ref := ObjectRef.of(domain)).uid in uids:
                    uids.remove(ref.uid)
                    self._watch(str(domain_type.resource), ref)

        def in_use(uid: str) -> bool:
            return bool(self.directories.origin(uid)) or self._in_use(uid)

        for uid in uids if types else ():
            with skip_on_error(f"domain {uid}"):
                if await on_disk(self.directories.remove, uid, partial(in_use, uid)):
                    metrics.REMOVALS.labels("domain").inc()
                    log.info("removed the directory of domain %s, which no longer exists", uid)

    def _in_use(self, uid: str) -> bool:
        return any(domain_type.holders(uid) for domain_type in [*self._types.values()])

    # Watches

    def _watch(self, resource: str, ref: ObjectRef) -> DomainWatch:
        if (watch := self._watches.get(ref.uid)) is None:
            watch = DomainWatch(self._api, self.directories, ref, lambda: self._types[resource])
            self._watches[ref.uid] = watch
            follow = keep_trying(f"follow domain {ref}", partial(self._follow, watch))
            self._tasks[ref.uid] = asyncio.create_task(follow)
        watch.last_used = time.monotonic()
        return watch

    def _drop(self, uid: str) -> asyncio.Task[None]:
        del self._watches[uid]
        task = self._tasks.pop(uid)
        task.cancel()
        return task

    async def _follow(self, watch: DomainWatch) -> None:
        uid = watch.ref.uid
        in_use = partial(self._in_use, uid)

        async def remove_if_proven() -> bool:
            if not self._leads() or in_use() or await watch.read():
                return False
            return await on_disk(self.directories.remove, uid, in_use)

        await self._started.wait()
        await watch.follow(self.deletions.notify, remove_if_proven)
        metrics.REMOVALS.labels("domain").inc()
        log.info("removed the directory of deleted domain %s", watch.ref)
        del self._watches[uid], self._tasks[uid]
