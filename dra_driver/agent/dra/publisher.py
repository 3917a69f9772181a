"""Keeps one driver's ResourceSlices for this node equal to its devices."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cachetools import TTLCache
from msgspec import Raw, to_builtins

from dra_driver.agent.dra.slices import (
    SliceFeatures,
    as_written,
    device_lists,
    fewer_slots_note,
    fields_of,
    within_limits,
)
from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.tasks import keep_trying, running
from dra_driver.kube.api import Api
from dra_driver.kube.informer import Informer
from dra_driver.kube.objects.dra import ResourcePool
from dra_driver.kube.objects.meta import ApiObject, Fields, decode
from dra_driver.kube.own_node import NodeFacts, OwnNode
from dra_driver.kube.resources import CONFIG_MAPS, DRA_GROUP, SLICES
from dra_driver.kube.transport import ApiError
from dra_driver.model.claims import Result
from dra_driver.model.devices import Device, Shared
from dra_driver.model.errors import DriverError, describe
from dra_driver.model.names import Json, shortened
from dra_driver.model.releases import AUTOSCALER_STATUS, scheduler_may_overrun_slices

log = logging.getLogger(__name__)

_NOT_PUBLISHED = "not published yet"
_RECHECK_INTERVAL = 30.0
_PROBE_TTL = 3600.0
_REFUSAL_STATUSES = (400, 403, 413, 422)


class _Spec(Fields, frozen=True):
    pool: ResourcePool
    devices: list[Json] | None = None  # whole, so that a field that we don't know is a change too


class _StoredSlice(ApiObject, frozen=True):
    spec: _Spec


class _WholeMetadata(Fields, frozen=True):
    metadata: Json  # An update writes it back, with whatever others have put there.


class _ServerVersion(Fields, frozen=True):
    git_version: str = ""


_SLICES = SLICES.read_as(_StoredSlice)


@dataclass(frozen=True)
class _Slice:
    """The fields that decide whether a slice must be written again."""

    name: str
    owners: tuple[str, ...]
    pool: ResourcePool
    devices: list[Json]

    @classmethod
    def of(cls, stored: _StoredSlice) -> "_Slice":
        owners = tuple(owner.uid for owner in stored.metadata.owners)
        return cls(stored.name, owners, stored.spec.pool, as_written(stored.spec.devices or []))


class Publisher:
    def __init__(
        self,
        api: Api,
        node: OwnNode,
        driver: str,
        devices: Callable[[], Sequence[Device]],
        allocated: Callable[[], Sequence[Result]],
        *,
        keep_slots: bool | None = None,
    ) -> None:
        self.features = SliceFeatures()
        self.changes = Signal()  # Notified when `features` changes.
        self.problem: str | None = _NOT_PUBLISHED
        self.refusal: str | None = None  # Set if the problem is one that retries won't fix.
        self._api, self._node, self._driver, self._devices = api, node, driver, devices
        self._allocated, self._keep_slots = allocated, keep_slots
        self.withheld: list[str] = []  # the devices that are published with fewer slots, or none
        self._slot_freed = Signal()
        self._selector = f"spec.nodeName={node.name},spec.driver={driver}"
        self._probes: TTLCache[object, tuple[SliceFeatures, str]] = TTLCache(1, _PROBE_TTL)
        self._autoscaled = False  # It stays set, because an autoscaler's restart leaves a gap.
        self._generation = 0
        # For each slice that the server altered, this holds what was sent and what was stored.
        self._altered: dict[str, tuple[_Slice, _Slice]] = {}

    async def run(self, *device_changes: Signal) -> None:
        slices = Informer(self._api, _SLICES, _Slice.of, fields=self._selector)
        self._probes.clear()
        self.problem = _NOT_PUBLISHED
        async with running("watch this node's slices", slices.run):
            signals = slices.changes, self._node.changes, self._slot_freed, *device_changes
            async for _ in ticks(*signals, every=_RECHECK_INTERVAL):
                if slices.synced and self._node.synced:
                    attempt = partial(self._attempt, lambda: self._reconcile(slices))
                    await keep_trying(f"publish {self._driver}", attempt)

    async def dry_run(self, *device_changes: Signal) -> None:
        """Check by a dry run that the slices would be accepted, while another agent publishes."""
        async for _ in ticks(self._node.changes, *device_changes):
            if self._node.synced:
                attempt = partial(self._attempt, self._create_as_dry_run)
                await keep_trying(f"check the slices of {self._driver} by a dry run", attempt)

    def claim_released(self) -> None:
        if self.withheld:
            self._slot_freed.notify()

    async def _attempt(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except DriverError as error:
            self.problem = describe(error)
            if isinstance(error, ApiError) and error.status in _REFUSAL_STATUSES:
                self.refusal = self.problem
            raise
        self.problem = self.refusal = None

    async def _plan(self, interruptions: int) -> tuple[list[list[Json]], NodeFacts]:
        node = self._node.facts
        if node is None:
            raise DriverError(f'there is no Node "{self._node.name}": check --node-name')
        features = await self._detect_features(node, interruptions)
        if features != self.features:
            self.features = features
            self.changes.notify()
        return device_lists(self._devices_within_limits(), features), node

    def _devices_within_limits(self) -> list[Device]:
        devices = self._devices()
        limited = within_limits(devices, self.features, self._allocated())
        sharing = {device.name: device.shared for device in limited}
        withheld = [device.name for device in devices if sharing.get(device.name) != device.shared]
        if withheld and withheld != self.withheld:
            log.warning("%s", fewer_slots_note(withheld))
        self.withheld = withheld
        return limited

    async def _create_as_dry_run(self) -> None:
        lists, node = await self._plan(interruptions=0)
        for wanted in self._wanted(lists, node, 1):
            trial = replace(wanted, name=self._slice_name("probe"))
            await self._api.create(_SLICES, self._body(trial, self.features.version), dry_run=True)

    async def _reconcile(self, slices: Informer[_Slice]) -> None:
        lists, node = await self._plan(slices.interruptions)
        if self._matches(list(slices.objects.values()), lists, node):
            return
        # The informer may not have seen our own last write yet, so only a live list leads to one.
        query = {"fieldSelector": self._selector}
        texts = [text async for text in self._api.items(SLICES.read_as(Raw), query=query)]
        live = [(_SLICES.parse(text), text) for text in texts]
        if not self._matches([_Slice.of(stored) for stored, _ in live], lists, node):
            await self._write({stored.name: text for stored, text in live}, lists, node)

    def _matches(self, existing: list[_Slice], lists: list[list[Json]], node: NodeFacts) -> bool:
        generation = max((item.pool.generation for item in existing), default=0)
        self._generation = max(self._generation, generation)
        found = {item.name: item for item in existing}
        wanted = self._wanted(lists, node, generation)
        return len(found) == len(wanted) and all(
            found.get(item.name) == item
            or self._altered.get(item.name) == (item, found.get(item.name))
            for item in wanted
        )

    async def _write(self, live: dict[str, Raw], lists: list[list[Json]], node: NodeFacts) -> None:
        self._generation += 1
        for wanted in self._wanted(lists, node, self._generation):
            body = self._body(wanted, self.features.version)
            if old := live.pop(wanted.name, None):
                body["metadata"] = decode(old, _WholeMetadata).metadata | body["metadata"]
            write = self._api.update if old else self._api.create
            stored = _Slice.of(await write(_SLICES, body))
            if stored != wanted:
                log.warning("the API server changed slice %s as it stored it", wanted.name)
                self._altered[wanted.name] = wanted, stored
                self._probes.clear()
        for obsolete in live.values():
            await self._api.delete(SLICES, _SLICES.parse(obsolete).ref)
        count = sum(map(len, lists))
        log.info("published %d devices of %s in %d slices", count, self._driver, len(lists))

    async def _detect_features(self, node: NodeFacts, interruptions: int) -> SliceFeatures:
        version = await self._api.dra_version()
        probed = self._probes.get((version, interruptions))
        if probed is None:
            probed = self._probes[version, interruptions] = await self._probe(version, node)
        features, release = probed
        fragile = features.shares and scheduler_may_overrun_slices(release, node.kubelet_version)
        keep_slots = fragile or self._autoscaled if self._keep_slots is None else self._keep_slots
        shares = features.shares and not keep_slots
        return replace(features, shares=shares, pods=node.pods, short_slices=not fragile)

    async def _probe(self, version: str, node: NodeFacts) -> tuple[SliceFeatures, str]:
        """Return what the API server keeps of a slice and, where it matters, the server's release.

        This takes a dry run, because the server silently drops a field whose feature gate is off.
        """
        sample = Device("probe", "probe", shared=Shared(1), problem="probe")
        lists = device_lists([sample], SliceFeatures(version, shares=True, taints=True))
        probe = replace(self._wanted(lists, node, 1)[0], name=self._slice_name("probe"))
        stored = await self._api.create(_SLICES, self._body(probe, version), dry_run=True)
        kept = fields_of(_Slice.of(stored).devices[0])
        shares = bool(kept.get("allowMultipleAllocations"))
        release = await self._server_release() if shares else ""
        if shares and self._keep_slots is None and not self._autoscaled:
            self._autoscaled = await self._finds_autoscaler()
        return SliceFeatures(version, shares, "taints" in kept), release

    async def _finds_autoscaler(self) -> bool:
        """It looks in kube-system alone, since a tenant could make that ConfigMap elsewhere."""
        named = {"fieldSelector": AUTOSCALER_STATUS}
        try:
            found = [one async for one in self._api.items(CONFIG_MAPS, "kube-system", named)]
        except ApiError as error:
            if error.transient:
                raise
            log.warning("can't look for cluster-autoscaler, so it counts as absent: %s", error)
            return False
        if found:
            log.info("cluster-autoscaler runs, so shared devices are published as slots")
        return bool(found)

    async def _server_release(self) -> str:
        """Return "" if the server won't say. An outage raises, so that it changes no slice."""
        try:
            return (await self._api.read_as(_ServerVersion, "/version")).git_version
        except ApiError as error:
            if error.transient:
                raise
            log.warning("can't read /version, so the scheduler counts as an old one: %s", error)
            return ""

    def _slice_name(self, suffix: object) -> str:
        return f"{shortened(self._node.name, 180)}-{self._driver}-{suffix}"

    def _wanted(self, lists: list[list[Json]], node: NodeFacts, generation: int) -> list[_Slice]:
        pool = ResourcePool(self._node.name, generation, len(lists))
        return [
            _Slice(self._slice_name(number), (node.uid,), pool, devices)
            for number, devices in enumerate(lists)
        ]

    def _body(self, wanted: _Slice, version: str) -> Json:
        node = self._node.name
        owner = {"apiVersion": "v1", "kind": "Node", "name": node, "controller": True}
        return {
            "apiVersion": f"{DRA_GROUP}/{version}",
            "kind": "ResourceSlice",
            "metadata": {
                "name": wanted.name,
                "ownerReferences": [{**owner, "uid": uid} for uid in wanted.owners],
            },
            "spec": {
                "driver": self._driver,
                "nodeName": node,
                "pool": to_builtins(wanted.pool),
                "devices": wanted.devices,
            },
        }
