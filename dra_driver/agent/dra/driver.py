"""The DRA route for one driver name: its plugin, its slices and the upkeep of its claims."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from dra_driver.agent.claims.node_claims import NodeClaims
from dra_driver.agent.dra.health import HealthService
from dra_driver.agent.dra.publisher import Publisher
from dra_driver.agent.dra.registration import DraPlugin
from dra_driver.agent.dra.service import DraService
from dra_driver.agent.dra.waking import Waker
from dra_driver.agent.events import Notice
from dra_driver.agent.instance import Instance
from dra_driver.agent.inventory.catalog import KnownDevice
from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.agent.offering import Offering
from dra_driver.infra.signals import Signal, at_most, ticks, until
from dra_driver.infra.tasks import Loop, Tasks, in_background
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import Api, NoDraError
from dra_driver.kube.own_node import OwnNode
from dra_driver.model.checks import Check
from dra_driver.model.names import DRIVER
from dra_driver.model.reasons import Reason

log = logging.getLogger(__name__)

_DISCOVERY_TIMEOUT = 2.0
_FIRST_SCANS = 1.0  # how long the first publication waits for a slow kind
_LAST_CALLS = 20.0  # a pod has 30 s to stop


class DraSupport:
    """Whether the cluster has DRA, which it may gain or lose while the agent runs."""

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


@dataclass(frozen=True)
class ControlPlane:
    """What an agent has only if it has credentials."""

    api: Api
    node: OwnNode
    dra: DraSupport


class Driver:
    def __init__(
        self, name: str, offering: Offering, control_plane: ControlPlane, instance: Instance
    ) -> None:
        config, inventory, api = offering.config, offering.inventory, control_plane.api
        self.name = name
        self.rebuilt = asyncio.Event()  # set once every claim has been rebuilt after the start
        self._control_plane, self._inventory, self._instance = control_plane, inventory, instance
        self._has_leftover_claims = False  # if so, it is served though it offers nothing
        self._after_gap = instance.leads  # no pod has waited for an agent that overlaps another
        self._annotates = config.wake_pods
        self.claims = claims = NodeClaims(
            name,
            config,
            api,
            offering.keeper,
            offering.host_paths,
            self._on_release,
            offering.device_hook,
        )
        self._store = store = claims.store
        self._publisher = Publisher(
            api,
            control_plane.node,
            name,
            lambda: inventory.catalog.published(name),
            store.allocated_results,
            keep_slots=config.keep_slots,
        )
        kubelet = PodResources(config.kubelet_dir)
        self._waker = Waker(api, store, offering.domains.artifacts, kubelet)
        changes = inventory.changes, self._publisher.changes
        health = HealthService(config.node_name, self._problems, changes, self._devices_to_wake)
        self._service = DraService(claims.preparer, claims.unpreparer, self._waker)
        self._plugin = DraPlugin(config.kubelet_dir, name, instance, self._service, health)

    async def run(self, recheck: Signal) -> None:
        async with Tasks() as tasks:
            wakers = self._instance.settled, self._plugin.changes, self._control_plane.dra.changes
            async for _ in ticks(*wakers, self._inventory.changes, self._inventory.rescans):
                loops: dict[str, Loop] = {
                    f"retry the Unprepares of {self.name}": self.claims.unpreparer.retry_pending
                }
                if await self._is_needed():
                    loops[f"serve {self.name}"] = self._plugin.run
                if self._instance.leads:
                    loops[f"rebuild the claims of {self.name}"] = lambda: self._rebuild(recheck)
                if self._publishes:
                    loops[f"publish the slices of {self.name}"] = self._publish
                elif self._plugin.registered:
                    loops[f"check the slices of {self.name} by a dry run"] = self._dry_run
                if self._annotates:
                    loops |= self._waking_loops()
                await tasks.keep_only(loops)

    def _waking_loops(self) -> dict[str, Loop]:
        waker = self._waker
        loops: dict[str, Loop] = {f"wake pods that wait in {self.name}": waker.annotate_after_waits}
        if self._after_gap and self._plugin.registered:
            loops[f"wake the pods of {self.name}"] = waker.annotate_pods
        if self.name == DRIVER:
            loops["wake pods after downloads"] = waker.annotate_after_downloads
            loops["wake pods after corrections"] = waker.annotate_after_corrections
        return loops

    async def finish_calls(self) -> None:
        """The kubelet hangs up on a plugin that has left, and retries a minute or more later."""
        await self._service.calls.pause(at_most=_LAST_CALLS)

    @property
    def claims_held(self) -> int:
        return len(self._store.allocated)

    @property
    def registered(self) -> bool | None:
        """None where there is no reason that it should be."""
        served = self._control_plane.dra.likely and self._has_work
        return self._plugin.registered if served and not self._plugin.kubelet_lacks_dra else None

    @property
    def published(self) -> bool | None:
        """None while that is not this agent's job."""
        return self._publisher.problem is None if self._publishes else None

    @property
    def _publishes(self) -> bool:
        return self._instance.leads and self._plugin.registered

    def notices(self) -> list[Notice]:
        refusal = self._publisher.refusal if self._publishes else None
        message = f"the devices of {self.name} can't be published: {refusal}"
        return [Notice(Reason.SLICES_REFUSED, message)] if refusal else []

    def check(self) -> Check:
        plugin, problem = self._plugin, self._publisher.problem
        if self._control_plane.dra.absent:
            return Check(self.name, "the cluster has no DRA")
        if not self._has_work:
            return Check(self.name, "not served while it has no devices")
        if self.name not in (DRIVER, *self._inventory.drivers):
            return Check(self.name, "its kind is off: served only to unprepare its claims")
        if plugin.kubelet_lacks_dra:
            return Check(self.name, "this node's kubelet has no DRA")
        if not plugin.registered:
            reason = plugin.refusal or "is it running, and is --kubelet-dir its root?"
            return Check(self.name, f"the kubelet has not registered it: {reason}", ok=False)
        slices = " and published" if self._publishes else "; another agent publishes"
        detail = problem or f"registered{slices}"
        return Check(self.name, detail, ok=problem is None, unhealthy=self._count_unhealthy())

    def _count_unhealthy(self) -> dict[str, int]:
        """In a cluster without device taints, the slices don't show these."""
        counts = Counter[str]()
        for device in self._inventory.catalog.published(self.name):
            if device.problem:
                slots = self._publisher.features.slots(device.shared) if device.shared else 1
                counts[device.kind] += slots
        return dict(counts)

    def free_slots(self) -> Iterator[tuple[KnownDevice, int]]:
        """What prepared claims leave of each published device, in whichever form they hold it."""
        catalog = self._inventory.catalog
        results = (one for one in self._store.allocated_results() if not one.admin_access)
        found = (catalog.find(self.name, result.device) for result in results)
        held = Counter(known.device.name for known in found if known)
        for device in catalog.published(self.name) if self.published else ():
            if known := catalog.find(self.name, device.name):
                slots = self._publisher.features.slots(device.shared) if device.shared else 1
                yield known, 0 if device.problem else max(slots - held[device.name], 0)

    @property
    def devices_with_fewer_slots(self) -> list[str]:
        return self._publisher.withheld

    @property
    def _has_work(self) -> bool:
        return self._offers_devices or self._has_leftover_claims

    @property
    def _offers_devices(self) -> bool:
        """Another driver's name is taken only when needed, since its own plugin may still run."""
        return self.name == DRIVER or bool(self._inventory.catalog.published(self.name))

    async def _is_needed(self) -> bool:
        """A proxy's 404 looks like a cluster without DRA, and must not stop an Unprepare."""
        wanted = self._control_plane.dra.likely and self._offers_devices
        self._has_leftover_claims = not wanted and bool(await on_disk(self._store.claim_uids))
        return wanted or self._has_leftover_claims

    async def _publish(self) -> None:
        # Without this wait, a restart would take devices out of the slices and put them back.
        async with at_most(_FIRST_SCANS):
            await until(lambda: not self._inventory.unscanned, self._inventory.changes)
        await on_disk(self._store.read_allocations)
        await self._publisher.run(self._inventory.changes)

    async def _dry_run(self) -> None:
        """A roll-out moves on once this agent is ready, so its slices must be known to be good."""
        await until(lambda: not self._inventory.unscanned, self._inventory.changes)
        await self._publisher.dry_run(self._inventory.changes)

    def _on_release(self) -> None:
        self._publisher.claim_released()

    async def _devices_to_wake(self) -> set[str]:
        return await self._waker.devices() if self._after_gap else set()

    async def _rebuild(self, recheck: Signal) -> None:
        async for _ in ticks(self._inventory.changes, recheck):
            scanned = not self._inventory.unscanned
            with in_background():
                await self.claims.rebuild()
            if scanned:
                self.rebuilt.set()

    def _problems(self) -> dict[str, str | None]:
        """For each published name, and each allocated one: that may be in the other form."""
        catalog, features = self._inventory.catalog, self._publisher.features
        problems = {
            name: device.problem
            for device in catalog.published(self.name)
            for name in features.names(device)
        }
        for name in {result.device for result in self._store.allocated_results()}:
            if known := catalog.find(self.name, name):
                problems[name] = known.device.problem
            elif not self._inventory.unscanned:
                problems[name] = "the device is gone"
        return problems
