"""The node agent: which parts run, and when."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from pydantic.alias_generators import to_camel

from dra_driver.agent.classic.answers import ClassicAnswers
from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.agent.classic.plugin import ClassicShim
from dra_driver.agent.config import FIXED_AT_START, Config
from dra_driver.agent.dra.driver import ControlPlane, DraSupport, Driver
from dra_driver.agent.dra.registration import socket_paths
from dra_driver.agent.events import NodeEvents
from dra_driver.agent.free_slots import FreeSlots
from dra_driver.agent.instance import Instance
from dra_driver.agent.kubelet.rpc import check_length
from dra_driver.agent.offering import Offering
from dra_driver.agent.reports import Components, checks, gauges, notices, slow_gauges
from dra_driver.domains.held import HeldDomains
from dra_driver.infra import metrics
from dra_driver.infra.probes import KEY_VARIABLE, serving_probes
from dra_driver.infra.signals import Signal, at_most, ticks, until
from dra_driver.infra.state import DriverState
from dra_driver.infra.tasks import Loop, Tasks, in_background, running
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import Api
from dra_driver.kube.connection import connect
from dra_driver.model.errors import DriverError, InputError
from dra_driver.model.names import DRIVER

log = logging.getLogger(__name__)

_REGISTRATION_TIMEOUT = 1.0
# A cleanup reads every claim, so under a stream of deletions the pause after it caps the reads.
_PAUSE = 1.0
_PAUSE_PER_CLAIM = 0.25
_REBUILD_TIMEOUT = 30.0  # A kind whose first scan hangs must not stop the cleanup for good.


@asynccontextmanager
async def running_agent(config: Config, environ: Mapping[str, str]) -> AsyncIterator["Agent"]:
    """Run an agent on this loop for the length of the block. Prepared claims stay as they are.

    The end of the block waits for the calls under way, unless it is an error or a cancellation.
    Signals, logging and whatever else belongs to the whole process are left to the caller.
    """
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(connect(config.agent.kubeconfig, environ))
        if api is None:
            log.warning("no kubeconfig and no service account: serving classic resources only")
        else:
            _check_socket_paths(config)
        instance = _new_instance(config.agent.kubelet_dir)
        stack.callback(instance.close)
        agent = Agent(config, environ, api, instance)
        reports = partial(checks, agent.components), partial(gauges, agent.components)
        key, slow = environ.get(KEY_VARIABLE, ""), partial(slow_gauges, agent.components)
        probes = serving_probes(config.agent.http_address, *reports, key, slow)
        await stack.enter_async_context(probes)
        log.info("starting on node %s with %s", config.agent.node_name, ", ".join(config.kinds))
        async with running("run the agent", agent.run):
            yield agent
            log.info("stopping once the calls under way are answered")
            await agent.finish_calls()
        instance.resign()  # at once: the classic route is down until the next agent leads
    log.info("stopped")


def _check_socket_paths(config: Config) -> None:
    try:
        for driver in {kind.kind.driver for kind in config.kinds.values()}:
            for path in socket_paths(config.agent.kubelet_dir, driver, 0):
                check_length(path)
    except DriverError as error:
        raise InputError([str(error)]) from None


def _new_instance(kubelet_dir: Path) -> Instance:
    try:
        return Instance(DriverState(kubelet_dir).locks)
    except OSError as error:
        raise DriverError(
            f"can't keep state in {error.filename} ({error.strerror}): "
            "run as root, or name a writable --kubelet-dir"
        ) from None


class Agent:
    def __init__(
        self, config: Config, environ: Mapping[str, str], api: Api | None, instance: Instance
    ) -> None:
        self._fixed = fixed = config.agent
        self._instance = instance
        holders = ClassicHolders(fixed.kubelet_dir, fixed.classic_dir)
        self._offering = Offering(fixed, environ, api, instance, holders)
        own, self._domains = self._offering.own, self._offering.domains
        self._control_plane = ControlPlane(api, own, DraSupport(api)) if api and own else None
        self._inventory = self._offering.inventory
        answers = ClassicAnswers(
            fixed.cdi_dir, self._offering.host_paths, self._offering.device_hook
        )
        self._classic = ClassicShim(self._inventory, fixed.classic_dir, answers, instance.number)
        self._drivers: dict[str, Driver] = {}
        self._cleanups = _Cleanups(self._drivers, self._domains)
        self._reconfigured = Signal()
        free_slots = FreeSlots(self._inventory, self._drivers, self._classic, holders)
        self.components = Components(
            self._inventory, self._drivers, self._classic, self._domains, instance, free_slots
        )
        self._configure(config)

    def reload(self, load: Callable[[], Config]) -> None:
        try:
            config = load()
        except InputError as error:
            self.components.config_rejected = True
            log.error("keeping the old config, because the new one is bad: %s", error)
            return
        self.components.config_rejected = False
        for name in FIXED_AT_START:
            if getattr(config.agent, name) != getattr(self._fixed, name):
                log.warning("%s changes only at a restart", to_camel(name))
        self._configure(config)
        log.info("reloaded the config, with %s", ", ".join(config.kinds))

    def _configure(self, config: Config) -> None:
        metrics.start_at_zero(config.kinds)
        self._cleanups.schedule(config.agent.cleanup_interval)
        self._inventory.configure(config.kinds, config.agent.rescan_interval)
        # The claims of a kind that has been turned off must still be unprepared.
        with_claims = DriverState(self._fixed.kubelet_dir).other_drivers()
        for name in sorted({DRIVER, *self._inventory.drivers, *with_claims} - self._drivers.keys()):
            if plane := self._control_plane:
                self._drivers[name] = Driver(name, self._offering, plane, self._instance)
        self._reconfigured.notify()

    async def run(self) -> None:
        with suppress(OSError):  # the leader's loop reports it
            await on_disk(self._offering.device_hook.install)  # before the first spec is written
        # The classic route can't overlap with the next agent's, so it is the last thing to stop.
        async with running("serve classic resources", self._serve_classic), Tasks() as tasks:
            async for _ in ticks(self._instance.settled, self._reconfigured):
                await tasks.keep_only(self._loops())

    async def finish_calls(self) -> None:
        """Call this before a stop, while all that a Prepare may be waiting for still runs."""
        await asyncio.gather(*(driver.finish_calls() for driver in self._drivers.values()))

    def _loops(self) -> dict[str, Loop]:
        rescans, cleanups = self._inventory.rescans, self._cleanups.due
        loops: dict[str, Loop] = {
            "offer devices": self._offering.run,
            "take the lead on this node": self._take_the_lead,
            "install the device hook": partial(
                self._offering.device_hook.keep_installed,
                lambda: self._instance.leads,
                self._inventory.changes.notify,
            ),
        }
        if plane := self._control_plane:
            loops["find the cluster's DRA version"] = partial(plane.dra.run, rescans)
            loops["watch this Node"] = plane.node.run
            loops["follow domains"] = partial(self._domains.run, self._wait_for_registration)
            loops |= {f"run {name}": partial(d.run, cleanups) for name, d in self._drivers.items()}
        if plane and self._instance.leads:
            events = NodeEvents(plane.api, plane.node, lambda: notices(self.components))
            loops["clean up"] = self._cleanups.run
            loops["record Events"] = partial(events.run, self._inventory.changes, rescans)
        return loops

    async def _wait_for_registration(self) -> None:
        """Pods wait for the registration, so it goes before a full node's many watches."""
        async with at_most(_REGISTRATION_TIMEOUT):
            async for _ in ticks(every=_REGISTRATION_TIMEOUT / 50):
                if self._drivers[DRIVER].registered:
                    return

    async def _take_the_lead(self) -> None:
        if not self._instance.leads:
            await self._instance.seek_leadership()
            self._inventory.rescan()

    async def _serve_classic(self) -> None:
        await until(lambda: self._instance.leads, self._instance.changes)
        await self._classic.run(self._inventory.rescans)


class _Cleanups:
    """Sweeps claims and Domains at each interval, and when a Domain is deleted."""

    def __init__(self, drivers: Mapping[str, Driver], domains: HeldDomains) -> None:
        self.due = Signal()
        self._drivers, self._domains = drivers, domains
        self._interval = 0.0
        self._has_waited_for_rebuild = False
        self._timer: asyncio.TimerHandle | None = None

    def schedule(self, interval: float) -> None:
        """Make a cleanup due now, and another after each interval."""
        if self._timer:
            self._timer.cancel()
        self._interval = interval
        self._timer = asyncio.get_running_loop().call_later(interval, self.schedule, interval)
        self.due.notify()

    async def run(self) -> None:
        async for _ in ticks(self.due, self._domains.deletions):
            with in_background():
                complete = await self._sweep()
            metrics.CLEANUPS.labels("complete" if complete else "postponed").inc()
            claims = sum(driver.claims_held for driver in self._drivers.values())
            await asyncio.sleep(min(_PAUSE + _PAUSE_PER_CLAIM * claims, self._interval))

    async def _sweep(self) -> bool:
        """Claims go first, since an orphan may be the last thing that holds a domain."""
        complete = True
        claim_sweeps = [driver.claims.cleanup.sweep for driver in self._drivers.values()]
        for sweep in [*claim_sweeps, self._clean_domains]:
            try:
                await sweep()
            except (DriverError, OSError) as error:
                complete = False
                log.warning("cleanup will try again later: %s", error)
        return complete

    async def _clean_domains(self) -> None:
        """A power cut can take the holds on a domain, so this waits until they are rebuilt."""
        if not self._has_waited_for_rebuild:
            async with at_most(_REBUILD_TIMEOUT):
                for driver in [*self._drivers.values()]:
                    await driver.rebuilt.wait()
            self._has_waited_for_rebuild = True
        await self._domains.clean()
