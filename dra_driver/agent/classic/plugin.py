"""The classic shim: one device plugin for each classic resource, kept registered."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import grpc

from dra_driver.agent.classic.answers import ClassicAnswers, device_list
from dra_driver.agent.inventory.catalog import ServedResource
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.agent.kubelet import rpc
from dra_driver.agent.kubelet.rpc import Calls, Context, RpcError, call, handlers
from dra_driver.agent.kubelet.wire import classic_pb2 as wire
from dra_driver.infra import metrics
from dra_driver.infra.files import first_listening
from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.tasks import Tasks, keep_trying, running
from dra_driver.infra.threads import on_disk
from dra_driver.model.devices import ClassicResource, Route
from dra_driver.model.errors import DriverError, describe

log = logging.getLogger(__name__)

_REGISTER_DEADLINE = 10.0
_REPEAT_EMPTY_LIST = 2.0  # each list makes the kubelet write its checkpoint
# The kubelet admits a batch of pods back to back, and rejects for good those that meet no plugin.
_BATCH_ENDED = 0.25
_MAX_BATCH_SECONDS = 3.0
_CONNECT_DEADLINE = 5.0


class ClassicPlugin:
    def __init__(
        self,
        served: ServedResource,
        directory: Path,
        answers: ClassicAnswers,
        instance: int,
        calls: Calls,
    ) -> None:
        self.name = served.resource.name
        self.standing_by = False
        self._served, self._answers, self._calls = served, answers, calls
        self._kubelet = directory / "kubelet.sock"
        self._registered_with: object = None  # the identity of the kubelet's socket
        self._streams = self._updates = 0
        self._writing = asyncio.Lock()
        self._changes, self._stream_ended = Signal(), Signal()
        service = handlers(
            wire.DESCRIPTOR.services_by_name["DevicePlugin"],
            GetDevicePluginOptions=self._get_options,
            ListAndWatch=self._list_and_watch,
            GetPreferredAllocation=self._prefer,
            Allocate=self._allocate,
        )
        self._socket = rpc.ServedSocket(directory / served.resource.socket, instance, [service])

    @property
    def registered(self) -> bool:
        return self._registered_with is not None

    def update(self, served: ServedResource) -> None:
        self._served = served
        self._updates += 1
        self._changes.notify()

    async def run(self) -> None:
        try:
            async with running(f"write the CDI spec of {self.name}", self._keep_spec):
                async for _ in ticks(self._stream_ended, every=self._until_next_poll):
                    await keep_trying(f"register {self.name}", self._reconcile, longest=0.5)
        finally:
            await self._socket.close()

    def _until_next_poll(self) -> float:
        """A kubelet that goes ends its stream, so only a plugin without one has to hurry."""
        return rpc.until_next_poll(eager=not self._streams)

    async def _reconcile(self) -> None:
        if not self._socket.intact:
            self._registered_with = None
            await self._socket.close()
        was_standing_by = self.standing_by
        if self._stand_by():
            return
        if was_standing_by or not self._socket.intact:
            await self._socket.open()
            with suppress(OSError, DriverError):  # `_keep_spec` reports it and tries again
                await self._write_spec()
            self._changes.notify()
        kubelet = rpc.identity(self._kubelet)
        if kubelet is None or kubelet != self._registered_with:
            await self._register(kubelet)

    def _stand_by(self) -> bool:
        """Whether another plugin has the name.

        Many kubelets drop both plugins of a name when the stream of either ends. So if one arrives
        on a socket of its own, our stream stays open, and silent, until that plugin has gone.
        """
        rival = rival_of(
            self._served.resource, self._socket.path.parent, serving=self._socket.intact
        )
        if rival and not self.standing_by:
            log.warning("standing by for %s: another plugin answers on %s", self.name, rival)
            self._registered_with = None
        self.standing_by = rival is not None
        return self.standing_by

    async def _register(self, kubelet: object) -> None:
        request = wire.RegisterRequest(
            version="v1beta1",
            endpoint=self._socket.path.name,
            resource_name=self.name,
            options=self._options(),
        )
        service = wire.DESCRIPTOR.services_by_name["Registration"]
        self._registered_with = kubelet  # first, so that a stream which ends meanwhile undoes it
        try:
            await call(self._kubelet, service, "Register", request, _REGISTER_DEADLINE)
        except RpcError:
            self._registered_with = None
            raise
        log.info("registered %s with %d ids", self.name, len(self._served.resource.ids))

    async def _keep_spec(self) -> None:
        async for _ in ticks(self._changes):
            if self._socket.intact:  # until then, the file may be the other plugin's
                await self._write_spec()

    async def _write_spec(self) -> None:
        async with self._writing:
            await on_disk(self._answers.write_specs, self._served)

    def _options(self) -> wire.DevicePluginOptions:
        prefers = self._served.resource.has_preference
        return wire.DevicePluginOptions(get_preferred_allocation_available=prefers)

    async def _get_options(self, request: wire.Empty, context: Context) -> wire.DevicePluginOptions:
        return self._options()

    async def _list_and_watch(
        self, request: wire.Empty, context: Context
    ) -> AsyncIterator[wire.ListAndWatchResponse]:
        self._streams += 1
        context.add_done_callback(self._on_stream_end)
        sent = None
        async for _ in ticks(self._changes, every=self._until_repeat):
            # A device may be waiting for an ended pod to leave the checkpoint, so a list with an
            # unhealthy one is repeated at each rescan.
            ailing = any(device.problem for device in self._served.devices.values())
            current = self._served.resource, self._served.devices, ailing and self._updates
            if (current != sent or self._served.emptied) and not self.standing_by:
                sent = current
                yield device_list(self._served)

    def _until_repeat(self) -> float | None:
        return _REPEAT_EMPTY_LIST if self._served.emptied else None

    def _on_stream_end(self, context: Context) -> None:
        self._streams -= 1
        if not self._streams:
            self._registered_with = None
            self._stream_ended.notify()

    async def _prefer(
        self, request: wire.PreferredAllocationRequest, context: Context
    ) -> wire.PreferredAllocationResponse:
        served, response = self._served, wire.PreferredAllocationResponse()
        for container in request.container_requests:
            available = [*container.available_deviceIDs]
            required, size = [*container.must_include_deviceIDs], container.allocation_size
            ids = served.kind.prefer(served.resource, available, required, size)
            response.container_responses.add(deviceIDs=ids)
        return response

    async def _allocate(
        self, request: wire.AllocateRequest, context: Context
    ) -> wire.AllocateResponse:
        served = self._served
        try:
            with self._calls.answering(), metrics.preparing(Route.CLASSIC) as kinds:
                kinds.add(served.key)
                replies = [
                    await on_disk(self._answers.allocate, served, [*container.devices_ids])
                    for container in request.container_requests
                ]
                await self._write_spec()
        except (DriverError, OSError) as error:
            log.warning("can't allocate %s: %s", self.name, describe(error))
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, describe(error))
        return wire.AllocateResponse(container_responses=replies)


class ClassicShim:
    def __init__(
        self, inventory: Inventory, directory: Path, answers: ClassicAnswers, instance: int
    ) -> None:
        self.plugins: dict[str, ClassicPlugin] = {}
        self._inventory = inventory
        self._calls = Calls(lull=_BATCH_ENDED)
        self._directory, self._answers, self._instance = directory, answers, instance

    async def run(self, recheck: Signal) -> None:
        async with Tasks() as tasks:
            try:
                async for _ in ticks(self._inventory.changes, recheck):
                    wanted = self._inventory.catalog.classic
                    self.plugins = {name: self._plugin(served) for name, served in wanted.items()}
                    await tasks.keep_only({f"serve {n}": p.run for n, p in self.plugins.items()})
            finally:
                await self._calls.pause(at_most=_MAX_BATCH_SECONDS)

    def _plugin(self, served: ServedResource) -> ClassicPlugin:
        if plugin := self.plugins.get(served.resource.name):
            plugin.update(served)
            return plugin
        return ClassicPlugin(served, self._directory, self._answers, self._instance, self._calls)


def rival_of(
    resource: ClassicResource, directory: Path, *, serving: bool | None = None
) -> Path | None:
    """Return the socket on which it answers. A command leaves out whether the agent is serving."""
    if serving is None:
        serving = listener(directory / resource.socket) == "ours"
    taken = () if serving else (resource.socket,)
    return first_listening(directory, (*taken, *resource.rival_sockets))


def listener(path: Path) -> Literal["ours", "other", "none"]:
    """A socket keeps the name that it was bound to, and ours are renamed into place.

    Unlike the peer's process id, that can be read from another pod.
    """
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(_CONNECT_DEADLINE)
        try:
            probe.connect(str(path))
        except PermissionError:
            raise PermissionError(f"can't connect to {path}: run as root") from None
        except OSError:
            return "none"
        return "ours" if rpc.PRIVATE_NAME.fullmatch(Path(probe.getpeername()).name) else "other"
