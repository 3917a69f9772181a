"""Tracks whether the cluster serves DRA, which an upgrade can change while the agent runs."""

import asyncio
import logging

from dra_driver.infra.cluster.api import Api, NoDraError
from dra_driver.infra.concurrency.signals import Signal, ticks

log = logging.getLogger(__name__)

_DISCOVERY_TIMEOUT = 2.0


class DraSupport:
    def __init__(self, api: Api) -> None:
        # DRA is assumed if the API server does not answer, because Unprepare must work without it.
        self.likely = False
        self.absent = False
        self.changes = Signal()
        self._api = api

    async def run(self, recheck: Signal) -> None:
        timer = asyncio.get_running_loop().call_later(_DISCOVERY_TIMEOUT, self._assume_dra)
        try:
            async for _ in ticks(recheck):
                await self._discover()
        finally:
            timer.cancel()
            self._assume_dra()

    def _assume_dra(self) -> None:
        if not self.absent:
            self.likely = True
            self.changes.notify()

    async def _discover(self) -> None:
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
