"""Gets the kubelet to try again for pods whose Prepare came too early, or gave up waiting.

After a reboot it starts the agent's pod together with all the others, which lose that race. It does
not count a failed Prepare as a failed sync, so the next try is the periodic one, 60 to 90 s later.
A driver has two ways to make it sync a pod at once: a change in the health of the pod's device,
where it follows the health stream, and a change to the pod's annotations.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from cachetools import TTLCache

from dra_driver.agent.claims.store import ClaimStore
from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.agent.kubelet.rpc import identity
from dra_driver.domains.artifacts.node_artifacts import NodeArtifacts
from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.tasks import Tasks
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import Api, retry_transient
from dra_driver.kube.claims import reserving_groups, reserving_pods
from dra_driver.kube.objects.meta import ApiObject
from dra_driver.kube.resources import ALLOCATED_CLAIMS, PODS
from dra_driver.kube.transport import ApiError
from dra_driver.model.claims import Claim, ObjectRef
from dra_driver.model.errors import DriverError
from dra_driver.model.names import DRIVER

log = logging.getLogger(__name__)

ANNOTATION = f"{DRIVER}/woken-at"
_PODS = PODS.read_as(ApiObject)  # A tenant decides the size of all the rest.
_GONE_OR_REPLACED = (404, 409, 422)
# Each waking is a write to a pod, so one that is stuck for good is soon left to the kubelet.
_MAX_WAKINGS = 10
_LONGEST_PACE = 30.0  # from the start of one Prepare to the waking that brings the next
_MAX_WAITS, _FORGET_AFTER = 4096, 600.0


@dataclass(frozen=True)
class _Wait:
    claim: ObjectRef
    attempts: int
    pause: float


class Waker:
    def __init__(
        self, api: Api, store: ClaimStore, artifacts: NodeArtifacts, kubelet: PodResources
    ) -> None:
        self._api, self._store, self._kubelet = api, store, kubelet
        self._artifacts = artifacts
        self._waits: TTLCache[str, _Wait] = TTLCache(_MAX_WAITS, _FORGET_AFTER)
        self._waits_changed = Signal()

    async def devices(self) -> set[str]:
        """Those whose pods may be waiting."""
        claims = await on_disk(self._waiting)
        return {result.device for claim in claims for result in claim.results}

    async def annotate_pods(self) -> None:
        await self._annotate_pods_of([claim.ref for claim in await on_disk(self._waiting)])

    async def annotate_after_downloads(self) -> None:
        """A Prepare that ran out of time while a file was downloaded is retried as late."""
        ended: asyncio.Queue[str] = asyncio.Queue()
        self._artifacts.on_unattended_end = ended.put_nowait
        try:
            while True:
                with suppress(DriverError, OSError):  # The kubelet will come by itself.
                    if record := await on_disk(self._store.records.peek, await ended.get()):
                        await self._annotate_pods_of([record.claim.ref])
        finally:
            self._artifacts.on_unattended_end = lambda claim_uid: None

    async def annotate_after_corrections(self) -> None:
        """A refused Prepare is retried late too, however soon its Domain is put right."""
        async for claim in self._artifacts.corrected_claims():
            with suppress(DriverError, OSError):
                await self._annotate_pods_of([claim])

    def gave_up(self, claim: ObjectRef, after: float) -> None:
        """Note that a Prepare ended after this many seconds, with its wait not over."""
        attempts = self._waits[claim.uid].attempts + 1 if claim.uid in self._waits else 1
        pace = min(2 ** min(attempts, _MAX_WAKINGS), _LONGEST_PACE)
        self._waits[claim.uid] = _Wait(claim, attempts, max(pace - after, 0))
        self._waits_changed.notify()

    def forget(self, claim_uid: str) -> None:
        if self._waits.pop(claim_uid, None):
            self._waits_changed.notify()

    async def annotate_after_waits(self) -> None:
        """Bring the next Prepare soon, so that one is under way when the wait ends."""
        async with Tasks() as tasks:
            async for _ in ticks(self._waits_changed):
                await tasks.keep_only(
                    {
                        f"wake claim {uid}, attempt {wait.attempts}": partial(self._wake, wait)
                        for uid, wait in self._waits.items()
                        if wait.attempts <= _MAX_WAKINGS
                    }
                )

    async def _wake(self, wait: _Wait) -> None:
        """A download tells when it has ended, so its claims need no waking before that."""
        if not self._artifacts.is_waiting(wait.claim.uid):
            await asyncio.sleep(wait.pause)
            await self._annotate_pods_of([wait.claim])

    async def _annotate_pods_of(self, claims: list[ObjectRef]) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        pods: set[ObjectRef] = set()
        for claim in claims:
            for pod in await self._pods_of(claim) - pods:
                pods.add(pod)
                await self._annotate(pod, now)

    def _waiting(self) -> list[Claim]:
        """The claims that this kubelet has not asked for since it started."""
        if not (socket := identity(self._kubelet.socket)):  # It is made anew at each start.
            return []
        _, started = socket
        claims = []
        for uid in sorted(self._store.claim_uids()):
            with suppress(DriverError, OSError):  # the rebuild reports a record that it can't use
                snapshot = self._store.snapshot(uid)
                if snapshot.record and snapshot.modified_at and snapshot.modified_at <= started:
                    claims.append(snapshot.record.claim)
        return claims

    async def _pods_of(self, claim: ObjectRef) -> set[ObjectRef]:
        """A record names only the pod that owns its claim, and a claim may serve several."""
        found = await retry_transient(
            lambda: self._api.get(ALLOCATED_CLAIMS, claim.namespace, claim.name)
        )
        if not (found and found.ref == claim):
            return set()
        pods = reserving_pods(found)
        return pods | await self._group_pods(claim) if reserving_groups(found) else pods

    async def _group_pods(self, claim: ObjectRef) -> set[ObjectRef]:
        """An agent may not list pods, so the kubelet names them. It does not give their UIDs."""
        try:
            names = (await self._kubelet.pods_by_claim()).get(str(claim), ())
        except DriverError as error:
            log.warning("can't wake the pods of claim %s: %s", claim, error)
            return set()
        return {ObjectRef(claim.namespace, name, "") for name in names}

    async def _annotate(self, pod: ObjectRef, now: str) -> None:
        # Through `status`, since the right to patch that does not reach a pod's images.
        same_pod = {"uid": pod.uid} if pod.uid else {}
        changes = {"metadata": {**same_pod, "annotations": {ANNOTATION: now}}}
        try:
            await retry_transient(
                lambda: self._api.patch(_PODS, pod.namespace, pod.name, changes, "status")
            )
        except ApiError as error:
            if error.status not in _GONE_OR_REPLACED:
                log.warning("can't wake pod %s, which waits for the kubelet: %s", pod, error)
        else:
            log.info("woke pod %s", pod)
