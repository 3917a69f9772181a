"""Unprepare: by UID alone, with no API server, and for claims never seen."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from dra_driver.claims.store import ClaimStore, Sighting
from dra_driver.concurrency.threads import on_disk
from dra_driver.inventory.inventory import Inventory
from dra_driver.model.names import is_uid

log = logging.getLogger(__name__)

_KIND_PATIENCE = 10.0


class Preparation:
    """A Prepare that is under way in this agent."""

    def __init__(self, deadline: asyncio.Timeout) -> None:
        self.interrupted = False
        self.ended = asyncio.Event()
        self._deadline = deadline

    def interrupt(self) -> None:
        self.interrupted = True
        with suppress(RuntimeError):  # its deadline has just passed anyway
            self._deadline.reschedule(0)


class Unpreparer:
    def __init__(self, driver: str, store: ClaimStore, inventory: Inventory) -> None:
        self._driver, self._store, self._inventory = driver, store, inventory
        self._under_way: dict[str, set[Preparation]] = {}

    @contextmanager
    def may_interrupt(self, uid: str, preparation: Preparation) -> Iterator[None]:
        self._under_way.setdefault(uid, set()).add(preparation)
        try:
            yield
        finally:
            self._under_way[uid].remove(preparation)
            if not self._under_way[uid]:
                del self._under_way[uid]
            preparation.ended.set()

    async def unprepare(self, uid: str) -> None:
        if not is_uid(uid):
            return  # Prepare refuses such a UID before it touches a file
        for preparation in list(self._under_way.get(uid, ())):
            preparation.interrupt()
            await preparation.ended.wait()
        removed = await self.release(uid)
        if removed and removed.record:
            log.info("unprepared claim %s (%s)", removed.record.claim.ref, uid)

    async def release(
        self, uid: str, only_if: Callable[[Sighting], bool] = lambda _: True
    ) -> Sighting | None:
        """Remove the claim's files and holds, then tell its kinds."""
        removed = await on_disk(self._store.remove, uid, only_if)
        kinds = self._inventory.catalog.kinds(self._driver)
        for key in removed.record.kinds if removed and removed.record else ():
            if key in kinds:
                async with asyncio.timeout(_KIND_PATIENCE):
                    await kinds[key].unprepare(uid)
        return removed
