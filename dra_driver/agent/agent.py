"""The node agent: which parts run, and when."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from dra_driver import metrics
from dra_driver.agent.driver import Cluster, Driver
from dra_driver.agent.gauges import Condition
from dra_driver.agent.notices import ill_health
from dra_driver.agent.route_gate import RouteGate
from dra_driver.cluster.api import Api
from dra_driver.cluster.dra_support import DraSupport
from dra_driver.cluster.events import NodeEvents, Notice
from dra_driver.cluster.own_node import OwnNode
from dra_driver.concurrency.signals import Signal, ticks, until
from dra_driver.concurrency.tasks import Loop, Tasks, running
from dra_driver.config.loading import Config
from dra_driver.domains.directories import DomainDirectories
from dra_driver.domains.held import HeldDomains
from dra_driver.inventory.inventory import Inventory
from dra_driver.inventory.scanner import Findings
from dra_driver.kinds.interface import Node
from dra_driver.kubelet.classic import ClassicPlugin, ClassicShim
from dra_driver.kubelet.classic_holders import ClassicHolders
from dra_driver.model.devices import Route
from dra_driver.model.errors import DriverError
from dra_driver.model.host import Host
from dra_driver.model.names import DRIVER
from dra_driver.model.trouble import Trouble
from dra_driver.probes import Check
from dra_driver.storage.leadership import Instance
from dra_driver.storage.state import DriverState

log = logging.getLogger(__name__)

# A cleanup reads every claim, so under a stream of deletions the pause after it caps the reads.
_PAUSE = 1.0
_PAUSE_PER_CLAIM = 0.25


class Agent:
    def __init__(
        self, config: Config, environ: Mapping[str, str], api: Api | None, instance: Instance
    ) -> None:
        self._fixed = fixed = config.agent
        self._environ, self._instance = environ, instance
        self._cluster = api and Cluster(api, OwnNode(api, fixed.node_name), DraSupport(api))
        directories = DomainDirectories(DriverState(fixed.kubelet_dir))
        self._domains = HeldDomains(api, directories, lambda: instance.leads)
        self._holders = ClassicHolders(fixed.kubelet_dir, fixed.classic_dir)
        self._inventory = Inventory(self._node)
        self._classic = ClassicShim(
            self._inventory, fixed.classic_dir, fixed.cdi_dir, instance.number
        )
        self._drivers: dict[str, Driver] = {}
        self._reconfigured, self._cleanup_due = Signal(), Signal()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config_rejected = False
        metrics.start_at_zero(config.kinds)
        self._cleanup_interval = config.agent.cleanup_interval
        self._inventory.configure(config.kinds, config.agent.rescan_interval)
        self._gated = {
            key: c.kind.driver for key, c in config.kinds.items() if c.settings.one_route
        }
        # The claims of a kind that has been turned off must still be unprepared.
        with_claims = DriverState(self._fixed.kubelet_dir).other_drivers()
        for name in sorted({DRIVER, *self._inventory.drivers, *with_claims} - self._drivers.keys()):
            if self._cluster:
                parts = self._fixed, self._cluster, self._inventory, self._instance
                self._drivers[name] = Driver(name, *parts)
        self._reconfigured.notify()

    async def run(self) -> None:
        # The classic route can't overlap with the next agent's, so it is the last thing to stop.
        async with running("serve classic resources", self._serve_classic), Tasks() as tasks:
            async for _ in ticks(self._instance.settled, self._reconfigured):
                await tasks.keep_only(self._loops())

    async def finish_calls(self) -> None:
        """Before a stop, while all that a Prepare may be waiting for still runs."""
        await asyncio.gather(*(driver.finish_calls() for driver in self._drivers.values()))

    def checks(self) -> list[Check]:
        """A node with no hardware is ready: it must not hold up a roll-out."""
        inventory = self._inventory
        return [
            *(Check(key, "not scanned yet", ok=False) for key in inventory.unscanned),
            *(_kind_check(found) for found in inventory.findings),
            *(driver.check() for driver in self._drivers.values()),
            *(_classic_check(plugin) for plugin in self._classic.plugins.values()),
        ]

    @property
    def condition(self) -> Condition:
        drivers, classic = self._drivers.values(), self._classic.plugins.values()
        on_dra = {(Route.DRA, d.name): d.registered for d in drivers if d.registered is not None}
        on_classic = {(Route.CLASSIC, p.name): p.registered for p in classic if not p.standing_by}
        return Condition(
            findings=self._inventory.findings,
            claims={driver.name: driver.claims_held for driver in drivers},
            domains=self._domains.watched,
            registered={**on_dra, **on_classic},
            published={d.name: d.published for d in drivers if d.published is not None},
            leads=self._instance.leads,
            config_rejected=self.config_rejected,
        )

    def _notices(self) -> Iterator[Notice]:
        for driver in self._drivers.values():
            yield from driver.notices()
        for found in self._inventory.findings:
            yield from ill_health(found)

    def _loops(self) -> dict[str, Loop]:
        rescans, cleanups = self._inventory.rescans, self._cleanup_due
        loops: dict[str, Loop] = {
            "scan for devices": self._inventory.run,
            "take the lead on this node": self._take_the_lead,
            "keep the cleanup interval": self._time_cleanups,
        }
        for key, driver in self._gated.items():
            loops[f"keep {key} to one route"] = partial(self._keep_to_one_route, key, driver)
        if self._cluster:
            loops["find the cluster's DRA version"] = partial(self._cluster.dra.run, rescans)
            loops["watch this Node"] = self._cluster.node.run
            loops["follow domains"] = self._domains.run
            loops |= {f"run {name}": partial(d.run, cleanups) for name, d in self._drivers.items()}
        if self._cluster and self._instance.leads:
            loops["clean up"] = self._clean_up
            events = NodeEvents(self._cluster.api, self._cluster.node, self._notices)
            loops["record Events"] = partial(events.run, self._inventory.changes, rescans)
        return loops

    async def _take_the_lead(self) -> None:
        if not self._instance.leads:
            await self._instance.seek_leadership()
            self._inventory.rescan()

    async def _serve_classic(self) -> None:
        await until(lambda: self._instance.leads, self._instance.changes)
        await self._classic.run(self._inventory.rescans)

    async def _keep_to_one_route(self, key: str, driver: str) -> None:
        state = DriverState(self._fixed.kubelet_dir, driver)
        parts = self._inventory, self._instance, state, self._holders, self._fixed.classic_dir
        await RouteGate(key, *parts).run()

    async def _time_cleanups(self) -> None:
        async for _ in ticks(self._reconfigured, every=lambda: self._cleanup_interval):
            self._cleanup_due.notify()

    async def _clean_up(self) -> None:
        """Claims go first, since an orphan may be the last thing that holds a domain."""
        async for _ in ticks(self._cleanup_due, self._domains.deletions):
            sweeps = [driver.cleanup.sweep for driver in self._drivers.values()]
            result = "complete"
            for sweep in (*sweeps, self._domains.clean):
                try:
                    await sweep()
                except (DriverError, OSError) as doubt:
                    result = "postponed"
                    log.warning("cleanup will try again later: %s", doubt)
            metrics.CLEANUPS.labels(result).inc()
            claims = sum(driver.claims_held for driver in self._drivers.values())
            await asyncio.sleep(min(_PAUSE + _PAUSE_PER_CLAIM * claims, self._cleanup_interval))

    def _node(self, driver: str, rescan: Callable[[], None]) -> Node:
        loop = asyncio.get_running_loop()

        def classic_ids_held(resource: str) -> set[str]:
            return asyncio.run_coroutine_threadsafe(self._holders.ids(resource), loop).result()

        return Node(
            name=self._fixed.node_name,
            host=Host(self._fixed.host_root),
            environ=self._environ,
            state=DriverState(self._fixed.kubelet_dir, driver),
            classic_dir=self._fixed.classic_dir,
            domains=self._domains,
            api=self._cluster.api if self._cluster else None,
            own=self._cluster.node if self._cluster else None,
            rescan=rescan,
            classic_ids_held=classic_ids_held,
            leads=lambda: self._instance.leads,
        )


def _kind_check(found: Findings) -> Check:
    detail = found.offer.note or "scanned"
    if found.withheld:
        detail = f"withheld from the {found.settings.serve} route: {found.withheld.reason}"
    return Check(found.key, detail, found.offer.ready, found.trouble)


def _classic_check(plugin: ClassicPlugin) -> Check:
    if plugin.standing_by:
        detail = "standing by while another plugin serves it"
        return Check(plugin.name, detail, trouble=Trouble("displaced", detail))
    detail = "registered" if plugin.registered else "not registered with the kubelet"
    return Check(plugin.name, detail, plugin.registered)
