"""Stores the ledger in `ledger.json`, and takes a closed listing out once no pod holds it.

A listing is closed in the catalog before its holders are read, and Prepare reads the catalog after
it has recorded its claim. So however the two interleave, one of them sees the other.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from dra_driver.agent.classic.holders import SETTLE, ClassicHolders, Holder
from dra_driver.agent.inventory.catalog import KnownDevice
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.agent.inventory.ledger import Listing, emptied
from dra_driver.agent.routes.gate import RouteRecords
from dra_driver.infra import files
from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.state import DriverState
from dra_driver.infra.threads import on_disk
from dra_driver.model.devices import ClassicResource, device_of_slot
from dra_driver.model.errors import DriverError, describe
from dra_driver.model.host import Host
from dra_driver.model.names import DRIVER, label_for

log = logging.getLogger(__name__)

ANY = "*"  # in place of a classic name that is not known
# Takes a driver's name, and returns a claim that holds each of its devices. None stands for a
# device that is not known, because the claim's record can't be read. It blocks.
ClaimedDevices = Callable[[str], Mapping[str | None, str]]

_WHILE_WAITING = 1.0
_BOOT_ID = "/proc/sys/kernel/random/boot_id"


class _Stored(BaseModel):
    boot: str | None = None
    listings: list[Listing] = []


def stored_listings(state: DriverState) -> list[Listing]:
    """For a command. Return none if the ledger can't be read."""
    with suppress(OSError, ValueError):
        return _Stored.model_validate_json(_path(state).read_bytes()).listings
    return []


class LedgerKeeper:
    """Only the leader writes. Another agent takes every stored listing to be held."""

    def __init__(
        self,
        inventory: Inventory,
        state: DriverState,
        host: Host,
        holders: ClassicHolders,
        claimed: ClaimedDevices,
        leads: Callable[[], bool],
    ) -> None:
        self.inventory, self._ledger, self._state = inventory, inventory.ledger, state
        self._host, self._holders, self._claimed, self._leads = host, holders, claimed, leads
        self._boot = host.read(_BOOT_ID) or Host(Path("/")).read(_BOOT_ID)
        self._before_boot: set[Listing] = set()
        self._announced: set[Listing] = set()
        self._following = not leads()
        self._turn = asyncio.Lock()
        self._ledger.add_closed(self._load())

    async def run(self, leadership: Signal) -> None:
        wakers = self.inventory.changes, self.inventory.rescans, leadership
        async for _ in ticks(*wakers, every=self._interval):
            await self.review()
            if not self._following:
                await self.save()

    async def save(self) -> None:
        listings = sorted(self._ledger.open | self._ledger.closed.keys(), key=repr)
        content = _Stored(boot=self._boot, listings=listings).model_dump_json().encode()
        await on_disk(self._state.notes.write, _path(self._state), content)

    async def review(self) -> None:
        """Look at who holds the closed listings. On doubt, a listing is held."""
        async with self._turn:
            ledger = self._ledger
            before = set(ledger.closed), set(ledger.examined), ledger.emptied
            if self._following:
                await self._follow()
            if not self._following:
                await self._examine()
            if before != (set(ledger.closed), ledger.examined, ledger.emptied):
                self.inventory.rebuild()

    async def review_for(self, devices: Iterable[KnownDevice]) -> None:
        """Look again at who holds the hardware that any of these devices is waiting for."""
        if any(known.withheld and known.key in self._ledger.blocking.values() for known in devices):
            await self.review()

    async def settle(self) -> None:
        """Review until every closed listing that is in some device's way has been examined."""
        await self.review()
        while self._ledger.blocking.keys() - self._ledger.examined:
            await self.review()

    def _interval(self) -> float | None:
        return _WHILE_WAITING if self._following or self._ledger.blocking else None

    async def _follow(self) -> None:
        leads = self._leads()  # first, so that a new leader has read the old one's last word
        listings = await on_disk(self._load)
        self._following, self._ledger.closed = not leads, {}
        self._ledger.add_closed(listings)
        self._ledger.examined = set(self._ledger.closed)
        if leads:  # the old leader has only just stopped answering
            self._ledger.closed = dict.fromkeys(self._ledger.closed, time.monotonic())

    async def _examine(self) -> None:
        ledger = self._ledger
        self._before_boot -= ledger.open
        latest = max((ledger.closed.get(listing, 0.0) for listing in ledger.blocking), default=0.0)
        await asyncio.sleep(latest + SETTLE - time.monotonic())
        # A kind that has yet to report keeps its hardware, so that a restart changes no winner.
        unheard = set(self.inventory.unheard)
        ledger.examined |= {listing for listing in ledger.blocking if listing.key in unheard}
        due = {
            listing: closed_at
            for listing, closed_at in ledger.closed.items()
            if listing.key not in unheard and closed_at + SETTLE <= time.monotonic()
        }
        held = await self._held_by_claims([listing for listing in due if not listing.resource])
        held |= await self._held_by_pods([listing for listing in due if listing.resource])
        for listing, closed_at in due.items():
            if ledger.closed.get(listing) != closed_at:
                continue  # it has been open meanwhile
            if listing not in held:
                del ledger.closed[listing]
            elif today := self._since_boot(listing):
                del ledger.closed[listing]
                ledger.add_closed([today])
            else:
                ledger.examined.add(listing)
        if ledger.blocking.keys() - ledger.closed.keys():
            self.inventory.rescan()  # a kind may be waiting for the same pod
        blocking = held.keys() & ledger.blocking.keys() & ledger.closed.keys()
        for listing in blocking - self._announced:
            key, holder = ledger.blocking[listing], held[listing]
            log.warning("%s: waiting for %s, held by %s", key, listing.device, holder)
        self._announced = blocking

    def _since_boot(self, listing: Listing) -> Listing | None:
        """No container outlives a reboot, so a pod from before one has what its device is today."""
        today = self._ledger.by_slot.get(listing.slot)
        return today if listing in self._before_boot and today != listing else None

    async def _held_by_claims(self, listings: Collection[Listing]) -> dict[Listing, str]:
        try:
            claimed = {d: await on_disk(self._claimed, d) for d in {one.driver for one in listings}}
        except (DriverError, OSError) as doubt:
            return _in_doubt(listings, doubt)
        by_slot = {
            (driver, device_of_slot(name) if name else None): claim
            for driver, names in claimed.items()
            for name, claim in names.items()
            if name is None or device_of_slot(name)
        }
        held = {}
        for listing in listings:
            claim = claimed[listing.driver].get(listing.device)
            if listing.shared and not claim:
                driver = listing.driver
                claim = by_slot.get((driver, listing.device)) or by_slot.get((driver, None))
            if claim:
                held[listing] = f"claim {claim}"
        return held

    async def _held_by_pods(self, listings: Collection[Listing]) -> dict[Listing, str]:
        """Also choose the names to serve empty, for a checkpoint that may list ended pods."""
        listed: list[Holder] = []
        try:
            with suppress(DriverError):  # the checkpoint is complete without it
                listed = await self._holders.listed() if listings else []
            checkpointed = await self._holders.checkpointed() if listings else []
        except (DriverError, OSError) as doubt:
            return _in_doubt(listings, doubt)
        live, recorded = _matches(listings, listed), _matches(listings, checkpointed)
        stale: dict[str, dict[str, ClassicResource]] = defaultdict(dict)
        for listing in (recorded.keys() - live.keys()) & self._ledger.blocking.keys():
            name = recorded[listing].resource
            sockets = listing.sockets or (f"{label_for('dra', name, 36)}.sock",)
            stale[self._ledger.blocking[listing]][name] = emptied(name, sockets)
        self._ledger.emptied = dict(stale)
        return {listing: f"pod {holder.pod}" for listing, holder in (recorded | live).items()}

    def _load(self) -> list[Listing]:
        try:
            stored = _Stored.model_validate_json(_path(self._state).read_bytes())
        except (OSError, ValueError) as error:
            if not isinstance(error, FileNotFoundError):
                log.error("%s is unreadable: rebuilding it from the rosters", _path(self._state))
            return self._recover()
        if stored.boot != self._boot:
            self._before_boot = set(stored.listings)
        return stored.listings

    def _recover(self) -> list[Listing]:
        """Work out what was offered from the other state, which release 0.1.0 has too."""
        routes, listings = RouteRecords(self._state), []
        with suppress(OSError):
            self._ledger.earlier_names = {
                key: routes.load(key).classic for key in routes.kind_keys()
            }
            if not any(name.startswith("host.") for name in files.names_in(self._state.rosters)):
                return []
            from dra_driver.kinds.host_devices.kind import last_seen  # only where it has run

            for key, device, ids in last_seen(self._state, self._host):
                record, alone = routes.load(key), device.shared is None
                listing = Listing.for_claims(key, DRIVER, device, one_route=alone)
                listings.append(listing)
                for name, socket in record.classic.items() if alone else [(ANY, "")]:
                    listings.append(listing.as_classic(name, filter(None, [socket]), ids))
        return listings


def _path(state: DriverState) -> Path:
    return state.root / "ledger.json"


def _matches(listings: Iterable[Listing], holders: Collection[Holder]) -> dict[Listing, Holder]:
    return {
        listing: holder
        for listing in listings
        for holder in holders
        if listing.resource == holder.resource or ANY in (listing.resource, holder.resource)
        if any(map(listing.has_id, holder.ids))
    }


def _in_doubt(listings: Iterable[Listing], doubt: Exception) -> dict[Listing, str]:
    return dict.fromkeys(listings, f"a pod, for all that can be told ({describe(doubt)})")
