"""Keeps one driver's ResourceSlices for this node equal to its devices."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cachetools import TTLCache

from dra_driver.cluster.api import Api
from dra_driver.cluster.informer import Informer
from dra_driver.cluster.own_node import NodeFacts, OwnNode
from dra_driver.cluster.resources import DRA_GROUP, SLICES
from dra_driver.cluster.slices import Form, as_written, device_lists, fields_of
from dra_driver.cluster.transport import ApiError
from dra_driver.concurrency.retries import keep_trying
from dra_driver.concurrency.signals import Signal, ticks
from dra_driver.concurrency.tasks import running
from dra_driver.model.devices import Device, Shared
from dra_driver.model.errors import DriverError, describe
from dra_driver.model.names import Json, shortened

log = logging.getLogger(__name__)

_NOT_YET = "not published yet"
_RECHECK = 30.0
_PROBE_LASTS = 3600.0
_REFUSALS = (400, 403, 413, 422)


@dataclass(frozen=True)
class _Slice:
    """What decides whether a slice must be written again."""

    name: str
    owners: tuple[str, ...]
    pool: Json
    devices: list[Json]

    @classmethod
    def of(cls, stored: Json) -> "_Slice":
        metadata = stored["metadata"]
        owners = tuple(owner["uid"] for owner in metadata.get("ownerReferences", []))
        return cls(metadata["name"], owners, stored["spec"]["pool"], as_written(stored))


class Publisher:
    def __init__(
        self,
        api: Api,
        node: OwnNode,
        driver: str,
        devices: Callable[[], Sequence[Device]],
        *,
        keep_slots: bool = False,
    ) -> None:
        self.form = Form()
        self.changes = Signal()  # of the form
        self.problem: str | None = _NOT_YET
        self.refusal: str | None = None  # a problem that waiting will not mend
        self._api, self._node, self._driver, self._devices = api, node, driver, devices
        self._keep_slots = keep_slots
        self._selector = f"spec.nodeName={node.name},spec.driver={driver}"
        self._probes: TTLCache[object, Form] = TTLCache(1, _PROBE_LASTS)
        self._generation = 0
        # Slices that the server stored differently from how they were sent: sent, and stored.
        self._altered: dict[str, tuple[_Slice, _Slice]] = {}

    async def run(self, *device_changes: Signal) -> None:
        slices = Informer(self._api, SLICES, _Slice.of, fields=self._selector)
        self._probes.clear()
        self.problem = _NOT_YET
        async with running("watch this node's slices", slices.run):
            wakers = slices.changes, self._node.changes, *device_changes
            async for _ in ticks(*wakers, every=_RECHECK):
                if slices.synced and self._node.synced:
                    attempt = partial(self._attempt, lambda: self._reconcile(slices))
                    await keep_trying(f"publish {self._driver}", attempt)

    async def rehearse(self, *device_changes: Signal) -> None:
        """Put the slices to the API server as a dry run, while another agent's are in place."""
        async for _ in ticks(self._node.changes, *device_changes):
            if self._node.synced:
                attempt = partial(self._attempt, self._dry_run)
                await keep_trying(f"rehearse the slices of {self._driver}", attempt)

    async def _attempt(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except DriverError as error:
            self.problem = describe(error)
            if isinstance(error, ApiError) and error.status in _REFUSALS:
                self.refusal = self.problem
            raise
        self.problem = self.refusal = None

    async def _plan(self, interruptions: int) -> tuple[list[list[Json]], NodeFacts]:
        node = self._node.facts
        if node is None:
            raise DriverError(f'there is no Node "{self._node.name}": check --node-name')
        form = await self._find_form(node, interruptions)
        if form != self.form:
            self.form = form
            self.changes.notify()
        return device_lists(self._devices(), form), node

    async def _dry_run(self) -> None:
        lists, node = await self._plan(interruptions=0)
        for wanted in self._wanted(lists, node, 1):
            trial = replace(wanted, name=self._slice_name("probe"))
            await self._api.create(SLICES, self._body(trial, self.form.version), dry_run=True)

    async def _reconcile(self, slices: Informer[_Slice]) -> None:
        lists, node = await self._plan(slices.interruptions)
        if self._matches(list(slices.objects.values()), lists, node):
            return
        # The informer may not have seen our own last write yet, so only a live list leads to one.
        query = {"fieldSelector": self._selector}
        live = [item async for item in self._api.items(SLICES, query=query)]
        if not self._matches([_Slice.of(item) for item in live], lists, node):
            await self._write({item["metadata"]["name"]: item for item in live}, lists, node)

    def _matches(self, have: list[_Slice], lists: list[list[Json]], node: NodeFacts) -> bool:
        generation = max((one.pool["generation"] for one in have), default=0)
        self._generation = max(self._generation, generation)
        found = {one.name: one for one in have}
        wanted = self._wanted(lists, node, generation)
        return len(found) == len(wanted) and all(
            found.get(one.name) == one or self._altered.get(one.name) == (one, found.get(one.name))
            for one in wanted
        )

    async def _write(self, live: dict[str, Json], lists: list[list[Json]], node: NodeFacts) -> None:
        self._generation += 1
        for wanted in self._wanted(lists, node, self._generation):
            body = self._body(wanted, self.form.version)
            if old := live.pop(wanted.name, None):
                body["metadata"] = old["metadata"] | body["metadata"]
            write = self._api.update if old else self._api.create
            stored = _Slice.of(await write(SLICES, body))
            if stored != wanted:
                log.warning("the API server changed slice %s as it stored it", wanted.name)
                self._altered[wanted.name] = wanted, stored
                self._probes.clear()
        for spare in live.values():
            await self._api.delete(SLICES, spare)
        count = sum(map(len, lists))
        log.info("published %d devices of %s in %d slices", count, self._driver, len(lists))

    async def _find_form(self, node: NodeFacts, interruptions: int) -> Form:
        """Ask by a dry run: a field whose feature gate is off is dropped without an error."""
        version = await self._api.dra_version()
        form = self._probes.get((version, interruptions))
        if form is None:
            sample = Device("probe", "probe", shared=Shared(1), problem="probe")
            lists = device_lists([sample], Form(version, shares=True, taints=True))
            probe = replace(self._wanted(lists, node, 1)[0], name=self._slice_name("probe"))
            stored = await self._api.create(SLICES, self._body(probe, version), dry_run=True)
            kept = fields_of(as_written(stored)[0])
            form = Form(version, bool(kept.get("allowMultipleAllocations")), "taints" in kept)
            self._probes[version, interruptions] = form
        return replace(form, shares=form.shares and not self._keep_slots, pods=node.pods)

    def _slice_name(self, suffix: object) -> str:
        return f"{shortened(self._node.name, 180)}-{self._driver}-{suffix}"

    def _wanted(self, lists: list[list[Json]], node: NodeFacts, generation: int) -> list[_Slice]:
        pool = {"name": self._node.name, "generation": generation, "resourceSliceCount": len(lists)}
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
                "pool": wanted.pool,
                "devices": wanted.devices,
            },
        }
