"""When the cleanup of claims and domains runs."""

import asyncio
import logging
from collections.abc import Mapping

from dra_driver.agent.dra.driver import Driver
from dra_driver.domains.node.held import HeldDomains
from dra_driver.infra import metrics
from dra_driver.infra.concurrency.signals import Signal, ticks
from dra_driver.model.errors import DriverError

log = logging.getLogger(__name__)

# A cleanup reads every claim, so under a stream of deletions the pause after it caps the reads.
_PAUSE = 1.0
_PAUSE_PER_CLAIM = 0.25


class Cleanups:
    def __init__(self, drivers: Mapping[str, Driver], domains: HeldDomains) -> None:
        self.due = Signal()
        self._drivers, self._domains = drivers, domains
        self._interval = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def schedule(self, interval: float) -> None:
        """One is due now, and one after each interval."""
        if self._timer:
            self._timer.cancel()
        self._interval = interval
        self._timer = asyncio.get_running_loop().call_later(interval, self.schedule, interval)
        self.due.notify()

    async def run(self) -> None:
        async for _ in ticks(self.due, self._domains.deletions):
            metrics.CLEANUPS.labels("complete" if await self._sweep() else "postponed").inc()
            claims = sum(driver.claims_held for driver in self._drivers.values())
            await asyncio.sleep(min(_PAUSE + _PAUSE_PER_CLAIM * claims, self._interval))

    async def _sweep(self) -> bool:
        """Claims go first, since an orphan may be the last thing that holds a domain."""
        complete = True
        for sweep in [*(one.cleanup.sweep for one in self._drivers.values()), self._domains.clean]:
            try:
                await sweep()
            except (DriverError, OSError) as doubt:
                complete = False
                log.warning("cleanup will try again later: %s", doubt)
        return complete
