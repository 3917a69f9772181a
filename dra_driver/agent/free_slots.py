"""How many more uses each of the node's devices has room for, on either route."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from cachetools import TTLCache

from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.agent.classic.plugin import ClassicShim
from dra_driver.agent.dra.driver import Driver
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.infra.signals import at_most
from dra_driver.model.devices import Route
from dra_driver.model.errors import DriverError

_KUBELET_TIMEOUT = 2.0  # A scrape must not fail because the kubelet hangs.
_ANSWER_TTL = 1.0  # Any pod can scrape, and the kubelet limits the rate of its callers together.

# By the kind's key, the route, and the classic name or the device's `kind` attribute.
Counts = Counter[tuple[str, Route, str]]


class FreeSlots:
    """A name that this agent does not offer is left out, and so is one whose use is unknown."""

    def __init__(
        self,
        inventory: Inventory,
        drivers: Mapping[str, Driver],
        classic: ClassicShim,
        holders: ClassicHolders,
    ) -> None:
        self._inventory, self._drivers = inventory, drivers
        self._classic, self._holders = classic, holders
        self._answers: TTLCache[None, asyncio.Task[Counts]] = TTLCache(1, _ANSWER_TTL)

    async def count(self) -> Counts:
        if not (answer := self._answers.get(None)):
            answer = self._answers[None] = asyncio.create_task(self._on_classic_route())
        free = (await asyncio.shield(answer)).copy()
        for driver in self._drivers.values():
            for known, slots in driver.free_slots():
                free[known.key, Route.DRA, known.device.kind] += slots
        return free

    async def _on_classic_route(self) -> Counts:
        """The kubelet's checkpoint would add ordinary init containers, but also ended pods."""
        free = Counts()
        names = {name for name, plugin in self._classic.plugins.items() if plugin.registered}
        with suppress(DriverError, OSError):
            async with at_most(_KUBELET_TIMEOUT):
                holders = await self._holders.listed(names) if names else []
                held = {(holder.resource, one) for holder in holders for one in holder.ids}
                for name, served in self._inventory.catalog.classic.items():
                    if name in names:
                        free[served.key, Route.CLASSIC, name] = sum(
                            (name, one) not in held and not served.devices[device].problem
                            for one, device in served.resource.ids.items()
                        )
        return free
