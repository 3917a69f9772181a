"""When the cleanup of claims and domains runs."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress

from dra_driver.agent.dra.driver import Driver
from dra_driver.domains.node.held import HeldDomains
from dra_driver.infra import metrics
from dra_driver.infra.concurrency.priority import in_background
from dra_driver.infra.concurrency.signals import Signal, ticks
from dra_driver.model.errors import DriverError

log = logging.getLogger(__name__)

# A cleanup reads every claim, so under a stream of deletions the pause after it caps the reads.
_PAUSE = 1.0
_PAUSE_PER_CLAIM = 0.25
_REBUILD_TIMEOUT = 30.0  # A kind whose first scan hangs must not stop the cleanup for good.


class Cleanups:
    def __init__(self, drivers: Mapping[str, Driver], domains: HeldDomains) -> None:
        self.due = Signal()
        self._drivers, self._domains = drivers, domains
        self._interval = 0.0
        self._has_waited_for_rebuild = False
        self._timer: asyncio.TimerHandle | None = None

    def schedule(self, interval: float) -> None:
        """Make a cleanup due now, and another after each interval."""
        if self._timer:
            self._timer.cancel()
        self._interval = interval
        self._timer = asyncio.get_running_loop().call_later(interval, self.schedule, interval)
        self.due.notify()

    async def run(self) -> None:
        async for _ in ticks(self.due, self._domains.deletions):
            with in_background():
                complete = await self._sweep()
            metrics.CLEANUPS.labels("complete" if complete else "postponed").inc()
            claims = sum(driver.claims_held for driver in self._drivers.values())
            await asyncio.sleep(min(_PAUSE + _PAUSE_PER_CLAIM * claims, self._interval))

    async def _sweep(self) -> bool:
        """Claims go first, since an orphan may be the last thing that holds a domain."""
        complete = True
        claim_sweeps = [driver.cleanup.sweep for driver in self._drivers.values()]
        for sweep in [*claim_sweeps, self._clean_domains]:
            try:
                await sweep()
            except (DriverError, OSError) as error:
                complete = False
                log.warning("cleanup will try again later: %s", error)
        return complete

    async def _clean_domains(self) -> None:
        """A power cut can take the holds on a domain, so this waits until they are rebuilt."""
        if not self._has_waited_for_rebuild:
            with suppress(TimeoutError):
                async with asyncio.timeout(_REBUILD_TIMEOUT):
                    for driver in [*self._drivers.values()]:
                        await driver.rebuilt.wait()
            self._has_waited_for_rebuild = True
        await self._domains.clean()
