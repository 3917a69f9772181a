"""The kinds that are on, and what they offer now."""

from collections.abc import Callable, Mapping

from dra_driver.agent.inventory.catalog import Catalog
from dra_driver.agent.inventory.scanner import KindStatus, Scanner
from dra_driver.infra.concurrency.signals import Signal, ticks, until
from dra_driver.infra.concurrency.tasks import Tasks
from dra_driver.kinds.registry import KindConfig
from dra_driver.model.devices import Device, Route
from dra_driver.sdk.interface import Kind, Node


class Inventory:
    def __init__(self, make_node: Callable[[str, Callable[[], None]], Node]) -> None:
        self.catalog = Catalog()
        self.changes = Signal()
        self.rescans = Signal()  # each rescan interval, changes or not
        self.scans = Signal()  # a scan found something new, which may not be admitted yet
        self._make_node = make_node
        self._admitted: dict[str, KindStatus] = {}
        self._scanners: dict[str, Scanner] = {}
        self._interval = 0.0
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

    @property
    def statuses(self) -> list[KindStatus]:
        return [self._admitted[key] for key in self._scanners if key in self._admitted]

    @property
    def unscanned(self) -> list[str]:
        return [key for key in self._scanners if key not in self._admitted]

    def scanned(self, key: str) -> KindStatus | None:
        return self._scanners[key].status if key in self._scanners else None

    def needs_unprepare(self, key: str) -> bool:
        """Whether the kind is on, and does more for a claim than give edits."""
        scanner = self._scanners.get(key)
        return scanner is not None and not scanner.config.kind.edits_only

    async def find_kind(self, key: str) -> Kind | None:
        """Return the kind once it has made its first scan, or None if it is off."""
        await until(lambda: key not in self._scanners or self.scanned(key), self.scans)
        return status.kind if (status := self.scanned(key)) else None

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
            self._rebuild()

    @property
    def drivers(self) -> set[str]:
        """The driver names under which some kind is offered to claims."""
        configs = [scanner.config for scanner in self._scanners.values()]
        return {config.kind.driver for config in configs if config.settings.serves(Route.DRA)}

    def _on_scan(self) -> None:
        self._admitted = {key: old for key, old in self._admitted.items() if key in self._scanners}
        for key, scanner in self._scanners.items():
            if scanner.status and not scanner.status.settings.one_route:
                self._admitted[key] = scanner.status
        self._rebuild()
        self.scans.notify()

    def _rebuild(self) -> None:
        self.catalog = Catalog(self.statuses)
        self.changes.notify()
