"""Whether the cluster has DRA. An upgrade can change the answer under a running agent."""

import asyncio
import logging

from dra_driver.cluster.api import Api, NoDraError
from dra_driver.concurrency.signals import Signal, ticks

log = logging.getLogger(__name__)

_FIRST_ANSWER = 2.0


class DraSupport:
    def __init__(self, api: Api) -> None:
        # If the API server can't say, DRA is likely: Unprepare must work while the server is down.
        self.likely = False
        self.absent = False
        self.changes = Signal()
        self._api = api

    async def run(self, recheck: Signal) -> None:
        timer = asyncio.get_running_loop().call_later(_FIRST_ANSWER, self._assume)
        try:
            async for _ in ticks(recheck):
                await self._ask()
        finally:
            timer.cancel()
            self._assume()

    def _assume(self) -> None:
        if not self.absent:
            self.likely = True
            self.changes.notify()

    async def _ask(self) -> None:
        try:
            await self._api.dra_version()
        except NoDraError as absence:
            if not self.absent:
                log.info("%s: serving classic resources only", absence)
            self.absent = True
        else:
            self.absent = False
        self.likely = not self.absent
        self.changes.notify()
