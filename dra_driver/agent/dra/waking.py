"""Gets the kubelet to try again for pods whose Prepare came before the driver was registered.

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
from pathlib import Path

from dra_driver.agent.claims.store import ClaimStore
from dra_driver.agent.kubelet.sockets import identity
from dra_driver.domains.artifacts.cache import HOLD_PREFIX
from dra_driver.infra.cluster.api import Api, retry_transient
from dra_driver.infra.cluster.claims import reserving_pods
from dra_driver.infra.cluster.resources import CLAIMS, PODS
from dra_driver.infra.cluster.transport import ApiError
from dra_driver.infra.concurrency.signals import Signal, ticks
from dra_driver.infra.concurrency.threads import on_disk
from dra_driver.model.claims import Claim, ObjectRef
from dra_driver.model.errors import DriverError
from dra_driver.model.names import DRIVER

log = logging.getLogger(__name__)

ANNOTATION = f"{DRIVER}/woken-at"
_FINISH_TIME = 1.0  # for a Prepare that is still waiting, whose pod needs no waking
_GONE_OR_REPLACED = (404, 409, 422)


@dataclass(frozen=True)
class Waker:
    api: Api
    store: ClaimStore
    kubelet_socket: Path  # one that the kubelet makes anew at each start

    async def devices(self) -> set[str]:
        """Those whose pods may be waiting."""
        claims = await on_disk(self._waiting)
        return {result.device for claim in claims for result in claim.results}

    async def annotate_pods(self) -> None:
        await self._annotate_pods_of(await on_disk(self._waiting))

    async def annotate_after(self, ended_downloads: Signal) -> None:
        """A Prepare that ran out of time while a file was downloaded is retried as late."""
        async for _ in ticks(ended_downloads):
            await asyncio.sleep(_FINISH_TIME)
            await self._annotate_pods_of(await on_disk(self._waiting_for_artifacts))

    def _waiting_for_artifacts(self) -> list[Claim]:
        holds, claims = self.store.holds, []
        for uid in {uid for key in holds.keys(HOLD_PREFIX) for uid in holds.holders(key)}:
            with suppress(DriverError, OSError):
                if (record := self.store.records.peek(uid)) and not record.prepared:
                    claims.append(record.claim)
        return claims

    async def _annotate_pods_of(self, claims: list[Claim]) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        pods: set[ObjectRef] = set()
        for claim in claims:
            for pod in await self._pods_of(claim.ref) - pods:
                pods.add(pod)
                await self._annotate(pod, now)

    def _waiting(self) -> list[Claim]:
        """The claims that this kubelet has not asked for since it started."""
        if not (socket := identity(self.kubelet_socket)):
            return []
        _, started = socket
        claims = []
        for uid in sorted(self.store.claim_uids()):
            with suppress(DriverError, OSError):  # the rebuild reports a record that it can't use
                snapshot = self.store.snapshot(uid)
                if snapshot.record and snapshot.modified_at and snapshot.modified_at <= started:
                    claims.append(snapshot.record.claim)
        return claims

    async def _pods_of(self, claim: ObjectRef) -> set[ObjectRef]:
        """A record names only the pod that owns its claim, and a claim may serve several."""
        found = await retry_transient(lambda: self.api.get(CLAIMS, claim.namespace, claim.name))
        return reserving_pods(found) if found and ObjectRef.of(found) == claim else set()

    async def _annotate(self, pod: ObjectRef, now: str) -> None:
        # Through `status`, since the right to patch that does not reach a pod's images.
        changes = {"metadata": {"uid": pod.uid, "annotations": {ANNOTATION: now}}}
        try:
            await retry_transient(
                lambda: self.api.patch(PODS, pod.namespace, pod.name, changes, "status")
            )
        except ApiError as error:
            if error.status not in _GONE_OR_REPLACED:
                log.warning("can't wake pod %s, which waits for the kubelet: %s", pod, error)
        else:
            log.info("woke pod %s", pod)
