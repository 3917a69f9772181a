"""The node's artifacts, as the `domain` kind and the agent use them.

Downloads belong to the agent, so they outlast the Prepare that began them, and a reload.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from dra_driver.domains.artifacts import claims, cleanup
from dra_driver.domains.artifacts.cache import ArtifactCache, Item, Key
from dra_driver.domains.artifacts.settings import ArtifactSettings
from dra_driver.domains.artifacts.sources import Sources
from dra_driver.domains.artifacts.spec import Artifact, readable_size
from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.state import DriverState
from dra_driver.infra.tasks import KeyedSemaphore, waiting_for
from dra_driver.infra.threads import may_hang, on_disk
from dra_driver.model import reasons
from dra_driver.model.claims import ObjectRef

# A sweep reads Domains, so under a stream of changes the pause after it caps those reads.
_SWEEP_PAUSE, _PAUSE_PER_READ = 1.0, 0.25


class NodeArtifacts:
    def __init__(self, state: DriverState) -> None:
        self.cache = ArtifactCache(state)
        self.changes = Signal()  # something may have left a file unused
        self.ended_downloads = Signal()
        self._settings = ArtifactSettings()
        self._sources = Sources(())
        self._downloads: dict[Key, asyncio.Task[None]] = {}
        self._turns = KeyedSemaphore(total=6, per_key=4)  # by namespace

    def configure(self, settings: ArtifactSettings) -> None:
        self._settings, self._sources = settings, Sources(settings.sources)

    # For the kind

    def check_sources(self, domain: ObjectRef, artifacts: Sequence[Artifact]) -> None:
        """A new claim needs a source even for a file that is cached."""
        for artifact in artifacts:
            with claims.naming(artifact, domain):
                self._sources.permit(artifact.url, domain.namespace)

    async def fetch(self, claim_uid: str, domain: ObjectRef, artifacts: Sequence[Artifact]) -> None:
        """Hold the artifacts for the claim, and return once each is whole and checked."""
        while missing := await on_disk(self._request, claim_uid, domain, artifacts):
            downloads = {self._start(key): key for key in missing}
            with waiting_for(lambda: self._progress(domain, missing)):
                done, _ = await asyncio.wait(downloads, return_when=asyncio.FIRST_COMPLETED)
            for download in done:
                await self._raise_failure(download, domain, missing[downloads[download]])

    def show(
        self, claim_uid: str, domain: ObjectRef, artifacts: Sequence[Artifact], directory: Path
    ) -> None:
        """Put back the claim's holds and links. This blocks."""
        claims.hold(self.cache, claim_uid, domain, artifacts)
        claims.link(self.cache, directory, domain, artifacts)

    # For the agent

    @property
    def downloading(self) -> set[str]:
        """The holds of the files that this agent is downloading."""
        return {key.hold for key in self._downloads}

    async def run(self, may_remove: asyncio.Event, read_domain: cleanup.ReadDomain) -> None:
        """Take up the downloads that an earlier agent left, and keep the cache clean."""
        await may_remove.wait()
        async for _ in ticks(self.changes, self.ended_downloads):
            items = await on_disk(self.cache.items)
            for item in items:
                if item.state == "downloading" and item.holders and item.entry.url:
                    self._start(item.key)
            reads = await cleanup.sweep(self.cache, items, read_domain)
            await asyncio.sleep(_SWEEP_PAUSE + _PAUSE_PER_READ * reads)

    def _request(
        self, claim_uid: str, domain: ObjectRef, artifacts: Sequence[Artifact]
    ) -> dict[Key, Artifact]:
        claims.hold(self.cache, claim_uid, domain, artifacts)
        missing = {}
        for artifact in artifacts:
            with claims.naming(artifact, domain):
                if not claims.request(self.cache, self._settings, domain, artifact):
                    missing[Key(domain.namespace, artifact.sha256)] = artifact
        return missing

    def _start(self, key: Key) -> asyncio.Task[None]:
        if key not in self._downloads:
            self._downloads[key] = asyncio.create_task(self._download(key))
        return self._downloads[key]

    async def _download(self, key: Key) -> None:
        # Imported here, because most agents never download anything.
        from dra_driver.domains.artifacts.download import Download

        try:
            async with self._turns.acquire(key.namespace):
                await may_hang(Download(self.cache, key, lambda: self._settings).run)
        finally:
            del self._downloads[key]
            self.ended_downloads.notify()

    async def _raise_failure(
        self, download: asyncio.Task[None], domain: ObjectRef, artifact: Artifact
    ) -> None:
        download.result()
        item = await on_disk(self.cache.item, Key(domain.namespace, artifact.sha256))
        if item.state == "failed" and item.entry.url == artifact.url:
            with claims.naming(artifact, domain):
                raise claims.last_failure(item.entry)

    def _progress(self, domain: ObjectRef, missing: dict[Key, Artifact]) -> str:
        """The kubelet puts this into an Event of the pod."""
        parts = (_describe_progress(self.cache.item(key), missing[key].name) for key in missing)
        return reasons.downloading(domain.name, ", ".join(parts))


def _describe_progress(item: Item, name: str) -> str:
    size = max(item.entry.size, 1)
    amounts = f"{readable_size(item.received)} of {readable_size(size)}"
    return f'artifact "{name}" has {amounts} ({100 * item.received // size}%)'
