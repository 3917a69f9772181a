"""Updates the template and the status of each Domain that has changed."""

import asyncio
import logging
import random
import time
from dataclasses import dataclass

from dra_driver.controller.cache import InformerCache
from dra_driver.controller.membership import Membership, next_membership
from dra_driver.controller.status import PodWarnings, build_status, write_status
from dra_driver.controller.templates import TemplateState, ensure_template, refused
from dra_driver.controller.views import ClaimCheck, DomainView, PodView
from dra_driver.controller.work_queue import ObjectKey, WorkQueue
from dra_driver.domains.members import is_size_met
from dra_driver.infra.signals import ticks, until
from dra_driver.infra.tasks import Tasks
from dra_driver.kube.api import Api
from dra_driver.kube.objects.domain import Member
from dra_driver.kube.resources import PODS
from dra_driver.kube.transport import ApiError
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError, describe

log = logging.getLogger(__name__)

# Each worker makes one request at a time. The transport allows 16, which leaves some for the
# informers' lists.
WORKERS = 12
WORKERS_PER_NAMESPACE = 3
_MIN_PAUSE, _PAUSE_PER_MEMBER = 0.25, 0.002
_MAX_BACKOFF = 10.0
_UNCACHED_POD_RECHECK = 5.0


class _Pause:
    """The time after a status write, during which further changes are batched into one write.

    Each write is sent to every node of the Domain and grows with the number of members, so the
    pause grows too.
    """

    def __init__(self, before: tuple[Member, ...], written: tuple[Member, ...]) -> None:
        self.members = written
        self._changed_members = written != before
        self._end = time.monotonic() + _MIN_PAUSE + _PAUSE_PER_MEMBER * len(written)

    @property
    def remaining(self) -> float:
        return self._end - time.monotonic()

    def delays(self, members: tuple[Member, ...], size: int | None) -> bool:
        """Return whether a status with these members must wait for the pause to end.

        A write that only answered an edit does not delay a member. Nor do the last index, the
        last address and the last key wait, because all the other members are waiting for them.
        """
        if self.remaining <= 0:
            return False
        if not self._changed_members:
            return members == self.members
        return _progress(members, size) <= _progress(self.members, size)


def _progress(members: tuple[Member, ...], size: int | None) -> tuple[bool, bool, bool]:
    """Return whether the Domain has all its members, whether it is Ready, and has all its keys."""
    is_ready = is_size_met(size, members)
    has_keys = is_ready and bool(members) and all(member.public_key for member in members)
    return len(members) >= (size or 0), is_ready, has_keys


@dataclass(frozen=True)
class _Failure:
    message: str = ""
    backoff: float = _MIN_PAUSE


class Reconciler:
    def __init__(self, api: Api, check: ClaimCheck) -> None:
        self._api = api
        self._queue = WorkQueue(WORKERS_PER_NAMESPACE)
        self._cache = InformerCache(api, self._queue, check)
        self._warnings = PodWarnings(api, self._queue.add)
        self._pauses: dict[ObjectKey, _Pause] = {}
        self._failures: dict[ObjectKey, _Failure] = {}

    async def run(self) -> None:
        informers = self._cache.informers
        async with Tasks() as tasks, asyncio.TaskGroup() as workers:
            for name, informer in informers.items():
                tasks.start(f"watch {name}", informer.run)
            changes = [informer.changes for informer in informers.values()]
            await until(lambda: all(informer.synced for informer in informers.values()), *changes)
            log.info("watching %d domains", len(self._cache.domains))
            tasks.start("read the Events of members", self._warnings.run)
            for _ in range(WORKERS):
                workers.create_task(self._work())
            await self._resync_after_lists()

    async def _resync_after_lists(self) -> None:
        """Queue every Domain after each list of Domains, templates or classes.

        A restore can undo our write before the cache has seen it, and then a list shows no change.
        """
        written = [self._cache.informers[name] for name in ("domains", "templates", "classes")]
        seen = [informer.lists for informer in written]
        async for _ in ticks(*(informer.changes for informer in written)):
            if (lists := [informer.lists for informer in written]) != seen:
                seen = lists
                for key in self._cache.domains:
                    self._queue.add(key)

    async def _work(self) -> None:
        while True:
            key = await self._queue.take()
            try:
                await self._reconcile(key)
            except Exception as error:
                self._retry_later(key, error)
            self._queue.done(key, rest=self._rest(key))

    def _rest(self, key: ObjectKey) -> float:
        """Return how long a Domain is left alone, however often it changes."""
        if pause := self._pauses.get(key):
            return min(_MIN_PAUSE, pause.remaining)
        return _MIN_PAUSE if key in self._failures else 0

    def _retry_later(self, key: ObjectKey, error: Exception) -> None:
        last, message = self._failures.get(key, _Failure()), describe(error)
        if message != last.message:
            bug = None if isinstance(error, DriverError) else error
            log.warning(
                "can't update domain %s/%s, and will keep trying: %s", *key, message, exc_info=bug
            )
        self._failures[key] = _Failure(message, min(2 * last.backoff, _MAX_BACKOFF))
        retry_after = min(error.retry_after, _MAX_BACKOFF) if isinstance(error, ApiError) else 0
        self._queue.add_after(key, retry_after + last.backoff * random.uniform(0.5, 1))

    async def _reconcile(self, key: ObjectKey) -> None:
        pause = self._pauses.pop(key, None)
        if (domain := self._cache.domains.get(key)) is None:
            self._failures.pop(key, None)
            self._warnings.forget(key)
            return
        previous = Membership.of(domain.status)
        membership = await self._next_membership(domain, previous)
        if pause and pause.delays(membership.members, domain.spec.size):
            log.debug(
                "the status of %s, with %d members, waits", domain.ref, len(membership.members)
            )
            self._pauses[key] = pause
            self._queue.add_after(key, pause.remaining, urgent=membership.members != pause.members)
            return
        template = None
        if (wanted := domain.spec.template) and not domain.deleting:
            existing = self._cache.templates.get(wanted.key)
            missing = self._cache.missing_classes(wanted)
            try:
                template = await ensure_template(self._api, wanted, existing, missing)
            except ApiError as error:  # Report it in the status, and still update the members.
                passing = error.transient or error.status == 409
                template = refused(wanted, existing, str(error), passing=passing)
                await self._update_status(domain, previous, membership, template)
                raise
        await self._update_status(domain, previous, membership, template)
        if self._failures.pop(key, None):
            log.info("able to update domain %s/%s again", *key)

    async def _update_status(
        self,
        domain: DomainView,
        previous: Membership,
        membership: Membership,
        template: TemplateState | None,
    ) -> None:
        why_none_started = self._warnings.why_none_started(domain.key, membership.pods)
        keyless = self._cache.members_without_keys(domain, membership)
        status = build_status(domain, membership, template, why_none_started, keyless)
        if await write_status(self._api, domain, status):
            pause = self._pauses[domain.key] = _Pause(previous.members, membership.members)
            self._queue.add_after(domain.key, pause.remaining)

    async def _next_membership(self, domain: DomainView, previous: Membership) -> Membership:
        pods = [await self._live_pod(domain, member) for member in previous.members]
        joining = [] if domain.deleting else self._cache.candidate_pods(domain)
        live = {pod.uid: pod for pod in pods if pod}
        return next_membership(previous, live, joining, self._cache.public_keys(domain))

    async def _live_pod(self, domain: DomainView, member: Member) -> PodView | None:
        """Return the member's pod, or None if there is proof that it has ended.

        Absence from the cache is no proof. Another controller may have seen the pod first, and
        freeing its index would give that index to two running pods.
        """
        if self._cache.has_seen_pod(member.pod_uid):
            return self._cache.live_pod(member.pod_uid)
        pod = await self._api.find(
            PODS, ObjectRef(domain.ref.namespace, member.pod, member.pod_uid)
        )
        if pod and not pod.has_ended:
            self._queue.add_after(domain.key, _UNCACHED_POD_RECHECK)
            return PodView.of(pod)
        self._cache.note_pod_ended(member.pod_uid)
        return None
