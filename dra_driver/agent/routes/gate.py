"""The one-route rule: an exclusive kind is offered on its route once the other holds none of it.

`routes/<kind>.json` tells every agent whether the kind is open to claims. A claim takes its hold
and then reads that. The leader closes it and then reads the holds. So however the two interleave,
one of them sees the other.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from dra_driver.agent.classic.holders import SETTLE, ClassicHolders
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.agent.inventory.ledger import emptied
from dra_driver.agent.inventory.scanner import KindStatus, Withheld
from dra_driver.infra import files
from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.state import DriverState
from dra_driver.infra.threads import on_disk
from dra_driver.model.devices import Route
from dra_driver.model.errors import DriverError, describe, first_few

log = logging.getLogger(__name__)

_WHILE_WITHHELD = 1.0
_WHILE_OFFERED = 5.0
_MAX_HOLDERS_SHOWN = 3


class RouteRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    open_to_claims: bool = False
    # Each classic name that pods may still hold, with its socket. Today's config may have others.
    classic: dict[str, str] = {}


class RouteRecords:
    """Only the leader writes."""

    def __init__(self, state: DriverState) -> None:
        self._directory = state.root / "routes"
        self._notes = state.notes

    def kind_keys(self) -> list[str]:
        return [path.stem for path in self._directory.glob("*.json")]

    def load(self, kind_key: str) -> RouteRecord:
        try:
            return RouteRecord.model_validate_json(self._path(kind_key).read_bytes())
        except (FileNotFoundError, ValueError):
            return RouteRecord()

    def save(self, kind_key: str, record: RouteRecord) -> None:
        self._notes.write(self._path(kind_key), files.as_json(record.model_dump()))

    def _path(self, kind_key: str) -> Path:
        return self._directory / f"{kind_key}.json"


class RouteGate:
    """Stands between one kind's scans and the catalog. The leader decides, and others follow."""

    def __init__(
        self,
        key: str,
        inventory: Inventory,
        leads: Callable[[], bool],
        state: DriverState,
        holders: ClassicHolders,
        classic_dir: Path,
    ) -> None:
        self._key, self._inventory, self._leads = key, inventory, leads
        self._state, self._holders, self._classic_dir = state, holders, classic_dir
        self._records = RouteRecords(state)
        self._withheld: Withheld | None = None
        self._proved_free: Mapping[str, str] | None = None  # classic names, to their sockets
        self._rival_sockets: dict[str, tuple[str, ...]] = {}  # by classic name

    async def run(self, leadership: Signal) -> None:
        wakers = self._inventory.scans, self._inventory.rescans, leadership
        async for _ in ticks(*wakers, every=self._interval):
            await self._admit()

    async def look(self) -> None:
        """Decide once, for a command. What a running agent has proved free counts as proved."""
        with suppress(OSError):
            record = self._records.load(self._key)
            if record.open_to_claims and self._state.locks.any_held():
                self._proved_free = record.classic
        await self._admit()

    async def _admit(self) -> None:
        found = self._inventory.scanned(self._key)
        if found and found.settings.one_route:
            withheld = await self._decide(found)
            self._announce(found, withheld)
            self._inventory.admit(replace(found, withheld=withheld))

    def _interval(self) -> float:
        return _WHILE_WITHHELD if self._withheld else _WHILE_OFFERED

    async def _decide(self, found: KindStatus) -> Withheld | None:
        for_claims = found.settings.serves(Route.DRA)
        try:
            record = await on_disk(self._records.load, self._key)
            if not self._leads():
                agreed = for_claims and record.open_to_claims
                return None if agreed else Withheld("another agent leads on this node")
            today = {resource.name: resource.socket for resource in found.offer.classic}
            self._rival_sockets = {r.name: r.rival_sockets for r in found.offer.classic}
            if for_claims:
                return await self._open_to_claims(record.classic, today)
            return await on_disk(self._open_to_classic, record.classic | today)
        except (DriverError, OSError) as doubt:
            return _in_doubt(doubt)

    def _open_to_classic(self, names: dict[str, str]) -> Withheld | None:
        """Shut claims out first and then read their holds, so that none slips in between."""
        self._proved_free = None
        self._records.save(self._key, RouteRecord(classic=names))
        holds, key = self._state.holds, self._state.kind_key(self._key)
        if claims := [holds.note(key, uid) or uid for uid in holds.holders(key)]:
            return Withheld(f"held through DRA by {_a_few('claim', claims)}")
        return None

    async def _open_to_claims(
        self, earlier: dict[str, str], today: dict[str, str]
    ) -> Withheld | None:
        """Both map classic names to their sockets: those on record, and those of this config."""
        names = earlier | today
        # Once proved free, the kind is withdrawn only on evidence: not by a kubelet's restart.
        free = self._proved_free
        proved = free is not None and names.items() <= free.items()
        try:
            withheld = await self._classic_use(names)
            if not (withheld or proved):
                await asyncio.sleep(SETTLE)
                withheld = await self._classic_use(names)
        except (DriverError, OSError) as doubt:
            withheld = self._rival(names)
            if not (withheld or proved):
                withheld = _in_doubt(doubt)
        self._proved_free = None if withheld else names
        record = RouteRecord(open_to_claims=not withheld, classic=names if withheld else today)
        await on_disk(self._records.save, self._key, record)
        return withheld

    async def _classic_use(self, names: Mapping[str, str]) -> Withheld | None:
        if not names:
            return None
        listed = await self._holders.listed(names)
        if holders := listed or await self._holders.checkpointed(names):
            held = sorted({holder.resource for holder in holders})
            pods = _a_few("pod", (holder.pod for holder in holders))
            # If only the checkpoint says so, it may be stale: an empty list has it written again.
            stale = () if listed else held
            empty = tuple(emptied(name, self._sockets(name, names)) for name in stale)
            return Withheld(f"held as {', '.join(held)} by {pods}", empty)
        return self._rival(names)

    def _sockets(self, name: str, names: Mapping[str, str]) -> tuple[str, ...]:
        return names[name], *self._rival_sockets.get(name, ())

    def _rival(self, names: Mapping[str, str]) -> Withheld | None:
        for name in names:
            if path := files.first_listening(self._classic_dir, self._sockets(name, names)):
                return Withheld(f"a plugin for {name} still answers on {path}", rival=name)
        return None

    def _announce(self, found: KindStatus, withheld: Withheld | None) -> None:
        before, self._withheld = self._withheld, withheld
        route = found.settings.serve
        if withheld and withheld != before:
            log.warning("%s: withheld from the %s route: %s", self._key, route, withheld.reason)
        elif before and not withheld:
            log.info("%s: now offered on the %s route", self._key, route)


def _in_doubt(error: Exception) -> Withheld:
    return Withheld(f"can't tell who holds it: {describe(error)}")


def _a_few(noun: str, names: Iterable[str]) -> str:
    distinct = set(names)
    return f"{noun}{'s' if len(distinct) > 1 else ''} {first_few(distinct, _MAX_HOLDERS_SHOWN)}"
