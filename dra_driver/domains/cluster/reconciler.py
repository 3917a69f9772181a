"""Updates each Domain's template and status, with one task for each Domain that has changed."""

import asyncio
import logging
import time
from functools import partial

from dra_driver.domains.cluster import templates
from dra_driver.domains.cluster.cache import InformerCache
from dra_driver.domains.cluster.membership import Membership, next_membership
from dra_driver.domains.cluster.status import Condition, build_status, membership_from_status
from dra_driver.domains.cluster.views import DomainView, ObjectKey
from dra_driver.domains.members import is_size_met
from dra_driver.infra.cluster.api import Api
from dra_driver.infra.cluster.resources import DOMAINS
from dra_driver.infra.cluster.transport import ApiError
from dra_driver.infra.concurrency.retries import keep_trying
from dra_driver.infra.concurrency.signals import Signal, ticks, until
from dra_driver.infra.concurrency.tasks import Tasks

log = logging.getLogger(__name__)

# Changes that arrive during the pause after a status write are batched into the next write. Each
# write is sent to every node of the Domain and grows with the number of members, so the pause grows
# too.
_PAUSE = 0.25
_PAUSE_PER_MEMBER = 0.002


class Reconciler:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._dirty: set[ObjectKey] = set()
        self._processing: set[ObjectKey] = set()
        self._enqueued = Signal()
        self._cache = InformerCache(api, self._enqueue)

    async def run(self) -> None:
        informers = self._cache.informers
        async with Tasks() as tasks, asyncio.TaskGroup() as workers:
            for name, informer in informers.items():
                tasks.start(f"watch {name}", informer.run)
            # Until all informers have synced, a pod that is missing from the cache may still exist.
            changes = [informer.changes for informer in informers.values()]
            await until(lambda: all(informer.synced for informer in informers.values()), *changes)
            log.info("watching %d domains", len(self._cache.domains))
            async for _ in ticks(self._enqueued):
                for key in self._dirty - self._processing:
                    self._processing.add(key)
                    workers.create_task(self._process(key))

    def _enqueue(self, key: ObjectKey) -> None:
        self._dirty.add(key)
        self._enqueued.notify()

    async def _process(self, key: ObjectKey) -> None:
        while key in self._dirty:
            await keep_trying(f"update domain {'/'.join(key)}", partial(self._reconcile, key))
        self._processing.remove(key)

    async def _reconcile(self, key: ObjectKey) -> None:
        self._dirty.discard(key)
        if (domain := self._cache.domains.get(key)) is None:
            return
        existing = self._cache.template_of(domain)
        try:
            template_condition = await templates.ensure_template(self._api, domain, existing)
        except ApiError as error:  # Report the error in the status, and still update the members.
            await self._write_status(
                domain, Condition(templates.TEMPLATE_READY, False, "Refused", str(error))
            )
            raise
        await self._write_status(domain, template_condition)

    async def _write_status(self, domain: DomainView, template_condition: Condition | None) -> None:
        membership = self._next_membership(domain)
        status = build_status(domain, membership, template_condition)
        if status == domain.status:
            return
        # The resourceVersion makes this a compare-and-swap, so even two leaders can't assign the
        # same index twice.
        patch = {"metadata": {"resourceVersion": domain.resource_version}, "status": status}
        try:
            await self._api.patch(DOMAINS, *domain.key, patch, subresource="status")
        except ApiError as error:
            # After a 404 or 409, the informer will deliver the change and queue the Domain again.
            if error.status not in (404, 409):
                raise
        await self._pause(domain, membership)

    async def _pause(self, domain: DomainView, written: Membership) -> None:
        """Wait after a status write, so that further changes are batched into one write.

        The wait ends early when the last member joins or gets its address, because all the other
        members are waiting for that.
        """
        await asyncio.sleep(_PAUSE)
        end = time.monotonic() + _PAUSE_PER_MEMBER * len(written.members)
        progress = _progress(written, domain)
        while (remaining := end - time.monotonic()) > 0:
            if not all(progress) and _progress(self._next_membership(domain), domain) > progress:
                return
            await asyncio.sleep(min(remaining, _PAUSE))

    def _next_membership(self, domain: DomainView) -> Membership:
        previous, cache = membership_from_status(domain.status), self._cache
        pods = (cache.live_pod(member.pod_uid) for member in previous.members)
        live = {pod.uid: pod for pod in pods if pod}
        return next_membership(
            previous, live, [] if domain.deleting else cache.candidate_pods(domain)
        )


def _progress(membership: Membership, domain: DomainView) -> tuple[bool, bool]:
    """Return whether the Domain has all its members, and whether it is Ready."""
    return len(membership.members) >= (domain.size or 0), is_size_met(
        domain.size, membership.members
    )
