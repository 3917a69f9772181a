"""The node's artifacts, as the `domain` kind and the agent use them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path

from cachetools import TTLCache

from dra_driver.domains.artifacts import cleanup
from dra_driver.domains.artifacts.admission import Admission, Wanted
from dra_driver.domains.artifacts.cache import HOLD_PREFIX, ArtifactCache
from dra_driver.domains.artifacts.downloads import Downloads
from dra_driver.domains.artifacts.settings import ArtifactSettings
from dra_driver.domains.artifacts.sources import Sources
from dra_driver.domains.artifacts.space import Space
from dra_driver.domains.artifacts.spec import Artifact, artifacts_of
from dra_driver.domains.artifacts.waits import Named, Wait, has_its_files
from dra_driver.domains.directories import DomainDirectories
from dra_driver.infra.signals import Signal, ticks, until
from dra_driver.infra.tasks import Tasks, waiting_for
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import retry_transient, skip_on_error
from dra_driver.kube.objects.domain import Domain
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError, TenantError

_CHECK_INTERVAL = 5.0  # of the disk's free space
_SWEEP_PAUSE = 0.25  # after a sweep, and again for each Domain that it has read
_MAX_REFUSED, _FORGET_AFTER = 4096, 600.0  # The kubelet's retries renew a refusal.
_DELETED = "its Domain was deleted: create it again, and then the claim"


class NodeArtifacts:
    def __init__(self, directories: DomainDirectories) -> None:
        self._directories = directories
        self.cache = ArtifactCache(directories.state)
        self.space = Space(self.cache)
        # Is told of a claim whose wait has ended while no Prepare was there to notice.
        self.on_unattended_end: Callable[[str], None] = lambda claim_uid: None
        self._loop = asyncio.get_running_loop()
        self._downloads = Downloads(self.cache, self.space)
        self._waits: dict[str, Wait] = {}  # by the claim's UID
        self._seen: dict[str, int] = {}  # a hash of what each watched Domain names
        # What each claim's Domains named when it was refused, as in `_seen`.
        self._refused: TTLCache[ObjectRef, dict[str, int]] = TTLCache(_MAX_REFUSED, _FORGET_AFTER)
        self._edits = Signal()
        self._to_review: set[str] = set()  # the UIDs of Domains
        self._reviews_all = True
        self._changes = Signal()  # something may have left a file unused, or added the first

    def configure(self, settings: ArtifactSettings) -> None:
        self.space.settings = settings
        self._downloads.configure(Sources(settings.sources))

    # For the kind

    async def fetch(self, claim: ObjectRef, wanted: Wanted, *, is_prepared: bool) -> Wanted | None:
        """Return once each file is whole, checked and held, with the artifacts that they are of.

        Return None if the caller must read the Domains again, as when one has changed since.
        """
        domains = {ref: tuple(artifacts) for ref, artifacts in wanted.items()}
        hashes = {ref.uid: hash(named) for ref, named in domains.items()}
        if not is_prepared and self._is_outdated(hashes):
            return None
        self._refused.pop(claim, None)
        wait = self._wait_of(claim.uid)
        wait.want(domains, is_prepared=is_prepared)
        wait.prepares += 1
        try:
            with waiting_for(wait.progress):
                await asyncio.wait([wait.task])
        finally:
            wait.prepares -= 1
        if wait.task.cancelled():
            raise TenantError("the claim was removed while it waited for its artifacts")
        if not is_prepared and isinstance(wait.task.exception(), ClaimError):
            self._refused[claim] = hashes
            self._edits.notify()  # One may have come just after the failure.
        fetched = wait.task.result()
        return fetched if fetched and fetched.keys() >= wanted.keys() else None

    def show(
        self, claim_uid: str, domain: ObjectRef, artifacts: Sequence[Artifact], directory: Path
    ) -> None:
        """Put back the claim's holds and links. This blocks."""
        admission = Admission(self.cache, self.space, claim_uid)
        admission.hold_resolved({domain: artifacts})
        if artifacts:
            admission.link(directory, domain, artifacts)

    async def release(self, claim_uid: str) -> None:
        """Stop the downloads that only this claim has waited for."""
        if wait := self._waits.get(claim_uid):
            wait.task.cancel()
            await asyncio.wait([wait.task])
            await on_disk(self.cache.holds.release, claim_uid)  # any that it took meanwhile
            for offer in wait.missing:
                await on_disk(self.space.refresh, offer.key)
        self._changes.notify()

    def saw(self, domain: Domain) -> None:
        """Note a Domain's newest version. Any thread may call this, and the next."""
        self._saw(domain.uid, _named_by(domain))

    def saw_deleted(self, uid: str) -> None:
        self._saw(uid, _DELETED)

    # For the agent

    def is_waiting(self, claim_uid: str) -> bool:
        return claim_uid in self._waits

    async def corrected_claims(self) -> AsyncIterator[ObjectRef]:
        """Yield a refused claim, once, when one of its Domains names other artifacts."""
        async for _ in ticks(self._edits):
            for claim in [*self._refused]:
                if self._is_outdated(self._refused.get(claim, {})):
                    self._refused.pop(claim, None)
                    yield claim

    def review_all(self) -> None:
        self._reviews_all = True
        self._changes.notify()

    async def run(self, may_remove: asyncio.Event, read_domain: cleanup.ReadDomain) -> None:
        """Take up the waits that an earlier agent left, and keep the cache clean."""
        await may_remove.wait()
        async with Tasks() as tasks:
            tasks.start("keep the artifacts within their limits", self._give_way)
            for claim_uid, refs in (await on_disk(self._interrupted)).items():
                with skip_on_error(f"the artifacts of claim {claim_uid}"):
                    await self._take_up(claim_uid, refs, read_domain)
            async for _ in ticks(self._changes, self._downloads.ends):
                if self._reviews_all:
                    await self._look_at_everything()
                uids, self._to_review = self._to_review, set()
                reads = await cleanup.sweep(self.cache, self.space, uids, read_domain)
                await asyncio.sleep(_SWEEP_PAUSE * (1 + reads))

    async def _look_at_everything(self) -> None:
        """The Domain of a held file is watched, so it comes up for review when it changes."""
        await on_disk(self.space.load)
        self._reviews_all = False
        unheld = (item for item in self.space.items() if not item.holders)
        self._to_review.update(ref.uid for item in unheld for ref in item.entry.domains)
        for uid in set(self._seen) - (await on_disk(self._directories.survey)).keys():
            self._seen.pop(uid, None)

    async def _give_way(self) -> None:
        while True:
            await on_disk(self.space.trim)
            await until(lambda: self.space.has_files, self._changes)
            await asyncio.sleep(_CHECK_INTERVAL)

    def _is_outdated(self, hashes: Mapping[str, int]) -> bool:
        return any(self._seen.get(uid, named) != named for uid, named in hashes.items())

    def _saw(self, uid: str, named: Named) -> None:
        if self._seen.get(uid) != hash(named):
            self._seen[uid] = hash(named)
            self._loop.call_soon_threadsafe(self._edited, uid, named)

    def _edited(self, uid: str, named: Named) -> None:
        for wait in self._waits.values():
            wait.edit(uid, named)
        self._edits.notify()
        if self._reviews_all or self.space.has_files:
            self._to_review.add(uid)
            self._changes.notify()

    def _wait_of(self, claim_uid: str) -> Wait:
        if (earlier := self._waits.get(claim_uid)) and not earlier.task.done():
            return earlier
        admission, state = Admission(self.cache, self.space, claim_uid), self._directories.state
        self._waits[claim_uid] = wait = Wait(
            admission, state, self._downloads, self._changes.notify
        )

        def ended(task: asyncio.Task[Wanted | None]) -> None:
            if self._waits.get(claim_uid) is wait:
                del self._waits[claim_uid]
            self._changes.notify()
            # A Prepare has the error, or the next one will meet it again.
            if not task.cancelled() and (task.exception() or task.result()) and not wait.prepares:
                self.on_unattended_end(claim_uid)

        wait.task.add_done_callback(ended)
        return wait

    def _interrupted(self) -> dict[str, list[ObjectRef]]:
        """Return the Domains of each claim that holds artifacts, and has not been given them."""
        holds, directories, found = self.cache.holds, self._directories, {}
        for claim_uid in {uid for key in holds.keys(HOLD_PREFIX) for uid in holds.holders(key)}:
            keys = (key for key in holds.held_by(claim_uid) if key.startswith(HOLD_PREFIX))
            uids = filter(None, {holds.note(key, claim_uid) for key in keys})
            refs = [origin.ref for origin in map(directories.origin, uids) if origin]
            if refs and not has_its_files(directories.state, claim_uid, refs):
                found[claim_uid] = refs
        return found

    async def _take_up(
        self, claim_uid: str, refs: list[ObjectRef], read_domain: cleanup.ReadDomain
    ) -> None:
        async def read() -> Mapping[ObjectRef, Named]:
            return {ref: _named_by(await read_domain(ref)) for ref in refs}

        while not self.is_waiting(claim_uid):
            seen = [self._seen.get(ref.uid) for ref in refs]
            domains = await retry_transient(read)
            # Otherwise an edit has come that may be newer than the read.
            is_current = seen == [self._seen.get(ref.uid) for ref in refs]
            if is_current and not self.is_waiting(claim_uid):
                self._wait_of(claim_uid).want(domains, is_prepared=False)


def _named_by(domain: Domain | None) -> Named:
    try:
        return tuple(artifacts_of(domain)) if domain else _DELETED
    except TenantError as refusal:
        return str(refusal)
