"""Reads a domain from the API server and writes its directory. Nothing of it is kept in memory."""

from dra_driver.domains.directories import DomainDirectories, DomainType
from dra_driver.infra.tasks import KeyedSemaphore
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import Api
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import Json


class DomainUpdater:
    """A domain can be a megabyte, so callers hold one of the semaphores while they have one."""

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
        self, domain_type: DomainType, namespace: str, name: str, min_version: str = ""
    ) -> Json | None:
        """Read the domain live or, given a version, from the API server's cache."""
        resource = domain_type.partial_resource
        return await self.api.get(resource, namespace, name, min_version=min_version)

    async def read_same(
        self, domain_type: DomainType, ref: ObjectRef, min_version: str = ""
    ) -> Json | None:
        """Return None if a live read shows the domain gone, or replaced by one of the same name."""
        domain = await self.read(domain_type, ref.namespace, ref.name, min_version)
        if domain and domain["metadata"]["uid"] == ref.uid:
            return domain
        return await self.read_same(domain_type, ref) if min_version else None

    async def update(
        self, domain_type: DomainType, ref: ObjectRef, min_version: str = "", replacing: str = ""
    ) -> Json | None:
        """Make the directory current, and return what it shows. Return None if the domain is gone.

        If the directory shows a higher version, either another writer was quicker or etcd has been
        restored. In both cases a live read that starts after that is known may replace it.
        """
        while domain := await self.read_same(domain_type, ref, "" if replacing else min_version):
            replacing = await on_disk(self.directories.write, domain_type, domain, replacing)
            if not replacing:
                break
        return domain
