"""The kinds that are on, and what they offer now.

A kind's status passes three stages. It is *scanned* once its scanner has reported. It is *admitted*
at once, or by its route gate if it keeps to one route. The ledger then withholds any hardware that
is spoken for, and what comes out is in the catalog, which both routes read.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import dropwhile

from dra_driver.agent.inventory.catalog import Catalog
from dra_driver.agent.inventory.ledger import Ledger, yields
from dra_driver.agent.inventory.scanner import KindStatus, Scanner, Unstarted
from dra_driver.infra.signals import Signal, ticks, until
from dra_driver.infra.tasks import Tasks
from dra_driver.kinds.registry import KindConfig
from dra_driver.model.devices import Device, Route
from dra_driver.model.errors import describe
from dra_driver.sdk.interface import Kind, Node

log = logging.getLogger(__name__)

_FIRST_SCANS = 1.0  # how long a new device waits to learn whether a slower kind has its hardware


class Inventory:
    def __init__(self, make_node: Callable[[str, Callable[[], None]], Node]) -> None:
        self.catalog = Catalog()
        self.statuses: list[KindStatus] = []  # those that the catalog was made from
        self.ledger = Ledger()
        self.changes = Signal()
        self.rescans = Signal()  # each rescan interval, changes or not
        self.scans = Signal()  # a scan found something new, which may not be admitted yet
        self._make_node = make_node
        self._admitted: dict[str, KindStatus] = {}
        self._scanners: dict[str, Scanner] = {}
        self._interval = 0.0
        self._first_scans: asyncio.TimerHandle | None = None
        self._reconfigured = Signal()

    def configure(self, kinds: Mapping[str, KindConfig], rescan_interval: float) -> None:
        """A kind whose settings are the same keeps running, and scans again."""

        def scanner(key: str, config: KindConfig) -> Scanner:
            old = self._scanners.get(key)
            if old and old.config == config:
                return old
            earlier = old.status if old else None
            return Scanner(key, config, self._make_node, self._on_scan, earlier)

        self._scanners = {key: scanner(key, config) for key, config in kinds.items()}
        self._interval = rescan_interval
        if self._first_scans:
            self._first_scans.cancel()
        self._first_scans = asyncio.get_running_loop().call_later(_FIRST_SCANS, self._stop_waiting)
        self._on_scan()
        self._reconfigured.notify()

    def rescan(self) -> None:
        self._reconfigured.notify()

    async def run(self) -> None:
        started: dict[str, Scanner] = {}
        async with Tasks() as tasks:
            async for _ in ticks(self._reconfigured, every=lambda: self._interval):
                wanted = {f"scan {key}": scanner for key, scanner in self._scanners.items()}
                await tasks.stop(*(what for what in started if started[what] != wanted.get(what)))
                started = wanted
                for what, scanner in wanted.items():
                    tasks.start(what, scanner.run)
                    scanner.wake.notify()
                self.rescans.notify()

    def start_failures(self) -> dict[str, str]:
        """For a command: make each kind's instance, and return why any can't be made."""
        failures = {}
        for key, scanner in self._scanners.items():
            try:
                scanner.start_kind()
            except Exception as error:
                failures[key] = describe(error)
        return failures

    async def scan_once(self) -> None:
        """For a command, in place of `run`. It returns once each scan has ended or timed out."""
        await asyncio.gather(*(scanner.scan_once() for scanner in self._scanners.values()))

    @property
    def unscanned(self) -> list[str]:
        """The kinds that are not in the catalog yet."""
        shown = {status.key for status in self.statuses}
        return [key for key in self._scanners if key not in shown]

    @property
    def unheard(self) -> list[str]:
        """The kinds that have not yet got as far as the ledger."""
        return [key for key in self._scanners if key not in self._admitted]

    @property
    def gated(self) -> dict[str, str]:
        """The kinds that keep to one route, each with its driver's name."""
        configs = {key: scanner.config for key, scanner in self._scanners.items()}
        return {key: one.kind.driver for key, one in configs.items() if one.settings.one_route}

    @property
    def drivers(self) -> set[str]:
        """The driver names under which some kind is offered to claims."""
        configs = [scanner.config for scanner in self._scanners.values()]
        return {config.kind.driver for config in configs if config.settings.serves(Route.DRA)}

    def scanned(self, key: str) -> KindStatus | None:
        return self._scanners[key].status if key in self._scanners else None

    def needs_unprepare(self, key: str) -> bool:
        """Whether the kind is on, and does more for a claim than give edits."""
        scanner = self._scanners.get(key)
        return scanner is not None and not scanner.config.kind.edits_only

    async def find_kind(self, key: str) -> Kind | None:
        """Return the kind once it has made its first scan, or None if it is not running."""
        await until(lambda: key not in self._scanners or self.scanned(key), self.scans)
        status = self.scanned(key)
        return status.kind if status and not isinstance(status.kind, Unstarted) else None

    async def devices_of_other_kinds(self, key: str) -> dict[str, tuple[Device, ...]]:
        """Return them by their kinds' keys, once each of those kinds has made its first scan."""

        def others() -> dict[str, KindStatus | None]:
            return {other: self.scanned(other) for other in self._scanners if other != key}

        await until(lambda: all(others().values()), self.scans)
        return {other: status.offer.devices for other, status in others().items() if status}

    def admit(self, status: KindStatus) -> None:
        """The status of a kind that keeps to one route reaches the catalog only through this."""
        latest = self.scanned(status.key)
        if latest and latest.settings.one_route and status != self._admitted.get(status.key):
            self._admitted[status.key] = status
            self.rebuild()

    def rebuild(self) -> None:
        admitted = [self._admitted[key] for key in self._scanners if key in self._admitted]
        statuses, before = self.ledger.apply(admitted, self._too_early()), self.statuses
        self.catalog = Catalog(statuses, self.ledger.emptied)
        self.statuses = [_noted(one, self.catalog.clashes.get(one.key)) for one in statuses]
        self._log_changes(before)
        self.changes.notify()

    def _on_scan(self) -> None:
        self._admitted = {key: old for key, old in self._admitted.items() if key in self._scanners}
        for key, scanner in self._scanners.items():
            if scanner.status and not scanner.status.settings.one_route:
                self._admitted[key] = scanner.status
        self.rebuild()
        self.scans.notify()

    def _log_changes(self, before: list[KindStatus]) -> None:
        """Log what was decided here. A scanner logs what its kind says."""
        notes = {status.key: status.offer.note for status in before}
        withheld = {(status.key, name) for status in before for name in status.offer.withheld}
        for status in self.statuses:
            key, by_kind = status.key, self._admitted.get(status.key, status).offer.withheld
            if key in self.catalog.clashes and status.offer.note != notes.get(key):
                log.error("%s: %s", key, "; ".join(self.catalog.clashes[key]))
            for name, reason in status.offer.withheld.items():
                if name not in by_kind and (key, name) not in withheld:
                    log.warning("%s: %s is withheld: %s", key, name, reason)

    def _too_early(self) -> set[str]:
        """The kinds that yield to one that has not been heard yet."""
        if not self._first_scans:
            return set()
        yielding = {key: yields(one.config.settings) for key, one in self._scanners.items()}
        ranked = sorted(yielding, key=yielding.__getitem__)
        return {key for key in dropwhile(self._admitted.__contains__, ranked) if yielding[key]}

    def _stop_waiting(self) -> None:
        self._first_scans = None
        if self.unscanned:
            self.rebuild()


def _noted(status: KindStatus, clashes: list[str] | None) -> KindStatus:
    if not clashes:
        return status
    note = "; ".join(filter(None, [status.offer.note, *clashes]))
    return replace(status, offer=replace(status.offer, note=note))
