"""Leader election on a Lease."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from datetime import UTC, datetime

from dra_driver.cluster.api import Api
from dra_driver.cluster.resources import LEASES
from dra_driver.cluster.transport import ApiError
from dra_driver.concurrency.signals import ticks
from dra_driver.concurrency.tasks import Loop, running
from dra_driver.model.names import Json

log = logging.getLogger(__name__)


class Election:
    """A lease has run out once it has gone unchanged for its duration, by the watcher's own clock.

    The leader gives up at two thirds of that, so clocks need not agree.
    """

    def __init__(self, api: Api, namespace: str, name: str, identity: str, seconds: float) -> None:
        self.problem: str | None = "the Lease has not been read yet"
        self.leads = False
        self._api, self._namespace, self._name, self._identity = api, namespace, name, identity
        self._seconds, self._period = seconds, seconds / 7.5
        self._seen: tuple[Json | None, float] = None, 0.0

    async def run(self, work: Loop) -> None:
        """Do the work whenever this process leads, afresh each time."""
        async for _ in ticks(every=self._period):
            if await self._try():
                await self._lead(work)

    async def _lead(self, work: Loop) -> None:
        log.info("leading as %s", self._identity)
        self.leads, patience = True, self._seconds * 2 / 3
        try:
            async with running("reconcile domains", work), asyncio.timeout(patience) as deadline:
                async for _ in ticks(every=self._period):
                    asked = asyncio.get_running_loop().time()
                    if await self._try():
                        deadline.reschedule(asked + patience)
                    elif self.problem is None:
                        break  # another has it
        except TimeoutError:
            pass
        finally:
            self.leads = False
        log.warning("no longer leading: the Lease could not be renewed")

    async def resign(self) -> None:
        """So that a successor need not wait for the lease to run out."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._period):
                lease = await self._api.get(LEASES, self._namespace, self._name)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    lease["spec"]["holderIdentity"] = ""
                    await self._api.update(LEASES, lease)

    async def _try(self) -> bool:
        try:
            held = await self._acquire_or_renew()
        except ApiError as error:
            if error.status == 409:
                return False  # another was quicker
            if str(error) != self.problem:
                log.warning("can't use the Lease %s/%s: %s", self._namespace, self._name, error)
            self.problem = str(error)
            return False
        self.problem = None
        return held

    async def _acquire_or_renew(self) -> bool:
        lease = await self._api.get(LEASES, self._namespace, self._name)
        spec = (lease or {}).get("spec") or {}
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        holder = spec.get("holderIdentity")
        fresh = time.monotonic() - self._seen[1] < spec.get("leaseDurationSeconds", 0)
        if holder and holder != self._identity and fresh:
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        ours = spec | {"renewTime": now, "leaseDurationSeconds": math.ceil(self._seconds)}
        if holder != self._identity:
            turns = spec.get("leaseTransitions", -1) + 1
            ours |= {
                "holderIdentity": self._identity,
                "acquireTime": now,
                "leaseTransitions": turns,
            }
        if lease:
            await self._api.update(LEASES, lease | {"spec": ours})
        else:
            metadata = {"namespace": self._namespace, "name": self._name}
            await self._api.create(LEASES, {"metadata": metadata, "spec": ours})
        return True
