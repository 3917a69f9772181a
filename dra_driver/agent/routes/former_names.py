"""Devices that pods still hold under a classic name that their kind no longer serves.

The kubelet counts each name apart, so it would hand out a held id again under the new one.
"""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.model.devices import Offer
from dra_driver.model.errors import DriverError

log = logging.getLogger(__name__)


class FormerHolds:
    def __init__(self, key: str, holders: ClassicHolders) -> None:
        self._key, self._holders = key, holders
        self._problems: dict[str, str] = {}  # by device name

    async def mark_held(self, offer: Offer, former: Collection[str]) -> Offer:
        """The offer, with each exclusive device that is held under a former name unhealthy."""
        before = self._problems
        with suppress(DriverError, OSError):  # doubt changes nothing: the route needs no kubelet
            self._problems = await self._find(offer, former) if former else {}
            if self._problems:
                await self._holders.listed(former)  # so that the kubelet forgets ended pods
        for name in sorted(self._problems.keys() - before.keys()):
            log.warning("%s: %s", self._key, self._problems[name])
        devices = tuple(
            replace(device, problem=device.problem or self._problems.get(device.name))
            for device in offer.devices
        )
        return replace(offer, devices=devices)

    async def _find(self, offer: Offer, former: Collection[str]) -> dict[str, str]:
        exclusive = {device.name for device in offer.devices if not device.shared}
        names = {
            device_id: name
            for resource in offer.classic
            for device_id, name in resource.ids.items()
        }
        return {
            names[device_id]: f"{device_id} is still held as {holder.resource} by pod {holder.pod}"
            for holder in await self._holders.checkpointed(former)
            for device_id in holder.ids
            if names.get(device_id) in exclusive
        }
