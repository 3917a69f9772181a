"""Keeps one domain's directory current."""

import time
from collections.abc import Awaitable, Callable

from dra_driver.domains.node.directories import DomainDirectories
from dra_driver.domains.node.types import DomainType
from dra_driver.infra.cluster.api import Api
from dra_driver.infra.cluster.informer import Informer
from dra_driver.infra.concurrency.signals import Signal, ticks, until
from dra_driver.infra.concurrency.tasks import running
from dra_driver.infra.concurrency.threads import on_disk
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import Json


async def read_live(api: Api, domain_type: DomainType, ref: ObjectRef) -> Json | None:
    """None if it is gone, or has been replaced by a namesake."""
    live = await api.get(domain_type.resource, ref.namespace, ref.name)
    return live if live and live["metadata"]["uid"] == ref.uid else None


def _trimmed(domain: Json) -> Json:
    bulky = ("managedFields", "annotations")
    return domain | {"metadata": {k: v for k, v in domain["metadata"].items() if k not in bulky}}


class DomainWatch:
    def __init__(
        self,
        api: Api,
        directories: DomainDirectories,
        ref: ObjectRef,
        domain_type: Callable[[], DomainType],  # asked each time, as a reload can replace it
    ) -> None:
        self.ref = ref
        self.gone = False
        self.last_used = time.monotonic()
        self.nudge = Signal()  # look again, though the object has not changed
        self._api, self._directories, self._type = api, directories, domain_type
        self._informer = Informer(
            api,
            domain_type().resource,
            _trimmed,
            namespace=ref.namespace,
            fields=f"metadata.name={ref.name}",
        )

    @property
    def _current(self) -> Json | None:
        return self._informer.objects.get(self.ref.uid)

    async def read(self) -> Json | None:
        return await read_live(self._api, self._type(), self.ref)

    async def wait(self, condition: Callable[[Json], object]) -> Json:
        await until(
            lambda: self._informer.synced and (self._current is None or condition(self._current)),
            self._informer.changes,
        )
        if (domain := self._current) is None:
            ref = self.ref
            raise ClaimError(f'domain "{ref.name}" in namespace "{ref.namespace}" was deleted')
        await on_disk(self._directories.write, self._type(), domain)
        return domain

    async def follow(
        self, on_gone: Callable[[], None], remove: Callable[[], Awaitable[bool]]
    ) -> None:
        """Returns once the synced informer lacks the domain, and `remove` has succeeded."""
        async with running(f"watch domain {self.ref}", self._informer.run):
            async for _ in ticks(self._informer.changes, self.nudge):
                if self._current:
                    await self._update(self._current)
                elif self._informer.synced:
                    if not self.gone:
                        self.gone = True
                        on_gone()
                    if await remove():
                        return

    async def _update(self, domain: Json) -> None:
        write, domain_type = self._directories.write, self._type()
        # The watch may be behind a Prepare. Or etcd was restored, and versions have gone back.
        behind = not await on_disk(write, domain_type, domain)
        if behind and (live := await self.read()):
            await on_disk(write, domain_type, live, force=True)
        await on_disk(domain_type.updated, self.ref.uid)
