"""Brings each Domain's template and status up to date, one task for each Domain with work."""

import asyncio
import logging
import time
from functools import partial

from dra_driver.cluster.api import Api
from dra_driver.cluster.resources import DOMAINS
from dra_driver.cluster.transport import ApiError
from dra_driver.concurrency.retries import keep_trying
from dra_driver.concurrency.signals import Signal, ticks, until
from dra_driver.concurrency.tasks import Tasks
from dra_driver.controller import templates
from dra_driver.controller.roster import Roster, next_roster
from dra_driver.controller.status import Condition, roster_in, status_of
from dra_driver.controller.views import DomainView, Key
from dra_driver.controller.world import World
from dra_driver.model.members import is_size_met

log = logging.getLogger(__name__)

# Changes that come during the pause after a write share the next one. Every write goes to every
# node of the Domain and grows with its members, so the pause grows too.
_PAUSE = 0.25
_PAUSE_PER_MEMBER = 0.002


class Reconciler:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._stale: set[Key] = set()
        self._busy: set[Key] = set()
        self._more = Signal()
        self._world = World(api, self._mark)

    async def run(self) -> None:
        informers = self._world.informers
        async with Tasks() as tasks, asyncio.TaskGroup() as workers:
            for name, informer in informers.items():
                tasks.start(f"watch {name}", informer.run)
            # Until all four have synced, a pod that isn't listed may well be alive.
            changes = [informer.changes for informer in informers.values()]
            await until(lambda: all(informer.synced for informer in informers.values()), *changes)
            log.info("watching %d domains", len(self._world.domains))
            async for _ in ticks(self._more):
                for key in self._stale - self._busy:
                    self._busy.add(key)
                    workers.create_task(self._work(key))

    def _mark(self, key: Key) -> None:
        self._stale.add(key)
        self._more.notify()

    async def _work(self, key: Key) -> None:
        while key in self._stale:
            await keep_trying(f"update domain {'/'.join(key)}", partial(self._reconcile, key))
        self._busy.remove(key)

    async def _reconcile(self, key: Key) -> None:
        self._stale.discard(key)
        if (domain := self._world.domains.get(key)) is None:
            return
        existing = self._world.template_of(domain)
        try:
            template = await templates.ensure_template(self._api, domain, existing)
        except ApiError as refusal:  # say so in the status, and don't keep the members waiting
            await self._write(
                domain, Condition(templates.CONDITION, False, "Refused", str(refusal))
            )
            raise
        await self._write(domain, template)

    async def _write(self, domain: DomainView, template: Condition | None) -> None:
        roster = self._roster(domain)
        status = status_of(domain, roster, template)
        if status == domain.status:
            return
        # With the version this is a compare-and-swap: not even two leaders give an index twice.
        changes = {"metadata": {"resourceVersion": domain.version}, "status": status}
        try:
            await self._api.patch(DOMAINS, *domain.key, changes, subresource="status")
        except ApiError as error:
            if error.status not in (404, 409):  # for those, the informer has news on its way
                raise
        await self._pause(domain, roster)

    async def _pause(self, domain: DomainView, written: Roster) -> None:
        """Cut short for the last index or the last address, since all members wait for those."""
        await asyncio.sleep(_PAUSE)
        end = time.monotonic() + _PAUSE_PER_MEMBER * len(written.members)
        stage = _stage(written, domain)
        while (left := end - time.monotonic()) > 0:
            if not all(stage) and _stage(self._roster(domain), domain) > stage:
                return
            await asyncio.sleep(min(left, _PAUSE))

    def _roster(self, domain: DomainView) -> Roster:
        before, world = roster_in(domain.status), self._world
        pods = (world.live_pod(member.pod_uid) for member in before.members)
        live = {pod.uid: pod for pod in pods if pod}
        return next_roster(before, live, [] if domain.deleting else world.applicants(domain))


def _stage(roster: Roster, domain: DomainView) -> tuple[bool, bool]:
    """Whether the Domain has all its members, and all their addresses."""
    return len(roster.members) >= (domain.size or 0), is_size_met(domain.size, roster.members)
