"""Leader election with a Kubernetes Lease."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import convert

from dra_driver.infra.signals import ticks
from dra_driver.infra.tasks import Loop, running
from dra_driver.kube.api import Api
from dra_driver.kube.objects.core import LeaseSpec
from dra_driver.kube.resources import LEASES
from dra_driver.kube.transport import ApiError
from dra_driver.model.names import Json

log = logging.getLogger(__name__)


class LeaderElection:
    """Elects one leader among the controller's replicas.

    A replica considers the Lease expired once it has seen no change for the Lease's duration, by
    its own clock. The leader steps down if it can't renew within two thirds of that duration, so
    the replicas' clocks need not agree.
    """

    def __init__(
        self, api: Api, namespace: str, name: str, identity: str, lease_duration: float
    ) -> None:
        self.problem: str | None = "the Lease has not been read yet"
        self.is_leader = False
        self._api, self._namespace, self._name, self._identity = api, namespace, name, identity
        self._lease_duration, self._retry_period = lease_duration, lease_duration / 7.5
        self._observed: tuple[LeaseSpec | None, float] = None, 0.0

    async def run(self, work: Loop) -> None:
        """Run `work` while this process is the leader, and start it again for each new term."""
        async for _ in ticks(every=self._retry_period):
            if await self._try_acquire_or_renew():
                await self._lead(work)

    async def _lead(self, work: Loop) -> None:
        log.info("leading as %s", self._identity)
        self.is_leader, renew_deadline = True, self._lease_duration * 2 / 3
        try:
            async with (
                running("reconcile domains", work),
                asyncio.timeout(renew_deadline) as deadline,
            ):
                async for _ in ticks(every=self._retry_period):
                    attempted_at = asyncio.get_running_loop().time()
                    if await self._try_acquire_or_renew():
                        deadline.reschedule(attempted_at + renew_deadline)
                    elif self.problem is None:
                        break  # Another replica holds the Lease.
        except TimeoutError:
            pass
        finally:
            self.is_leader = False
        log.warning("no longer leading: the Lease could not be renewed")

    async def release(self) -> None:
        """Release the Lease, so that the next leader need not wait for it to expire."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._retry_period):
                lease = await self._api.get(LEASES, self._namespace, self._name)
                if lease and _spec_of(lease).holder_identity == self._identity:
                    await self._write(lease, {"holderIdentity": ""})

    async def _try_acquire_or_renew(self) -> bool:
        try:
            held = await self._acquire_or_renew()
        except ApiError as error:
            if error.status == 409:
                return False  # Another replica wrote the Lease first.
            if str(error) != self.problem:
                log.warning("can't use the Lease %s/%s: %s", self._namespace, self._name, error)
            self.problem = str(error)
            return False
        self.problem = None
        return held

    async def _acquire_or_renew(self) -> bool:
        lease = await self._api.get(LEASES, self._namespace, self._name)
        spec = _spec_of(lease or {})
        if spec != self._observed[0]:
            self._observed = spec, time.monotonic()
        unexpired = time.monotonic() - self._observed[1] < spec.lease_duration_seconds
        if spec.holder_identity not in ("", self._identity) and unexpired:
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        changes: Json = {"renewTime": now, "leaseDurationSeconds": math.ceil(self._lease_duration)}
        if spec.holder_identity != self._identity:
            transitions = 0 if spec.lease_transitions is None else spec.lease_transitions + 1
            changes |= {"holderIdentity": self._identity, "acquireTime": now}
            changes["leaseTransitions"] = transitions
        await self._write(lease, changes)
        return True

    async def _write(self, lease: Json | None, changes: Json) -> None:
        if lease:
            await self._api.update(LEASES, lease | {"spec": lease.get("spec", {}) | changes})
        else:
            metadata = {"namespace": self._namespace, "name": self._name}
            await self._api.create(LEASES, {"metadata": metadata, "spec": changes})


def _spec_of(lease: Json) -> LeaseSpec:
    return convert(lease.get("spec", {}), LeaseSpec)
