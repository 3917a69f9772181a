"""The DRA health stream, which puts a device's health into its pod's status."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Mapping, Sequence

import grpc

from dra_driver.agent.kubelet.rpc import Context, handlers
from dra_driver.agent.kubelet.wire import health_pb2 as wire
from dra_driver.infra.signals import Signal, ticks

VERSIONS = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
_HEARTBEAT = 10.0  # the kubelet calls a device's health unknown after 30 s without news


class HealthService:
    def __init__(
        self,
        pool: str,
        problems: Callable[[], Mapping[str, str | None]],
        changes: Sequence[Signal],
        to_wake: Callable[[], Awaitable[set[str]]],
    ) -> None:
        """`problems` gives every device name, with why it is unhealthy or None.

        A stream first calls the devices of `to_wake` unknown: the kubelet remembers them as healthy
        across a reboot, and syncs a device's pods when its health changes.
        """
        self._pool, self._problems, self._changes = pool, problems, changes
        self._to_wake = to_wake
        self._ending = Signal()
        self._endings = 0

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        service = wire.DESCRIPTOR.services_by_name["DRAResourceHealth"]
        return [handlers(service, alias=name, NodeWatchResources=self._watch) for name in VERSIONS]

    def end_streams(self) -> None:
        """Otherwise a graceful stop would wait for them."""
        self._endings += 1
        self._ending.notify()

    async def _watch(
        self, request: wire.NodeWatchResourcesRequest, context: Context
    ) -> AsyncIterator[wire.NodeWatchResourcesResponse]:
        endings = self._endings
        if waiting := await self._to_wake():
            yield self._report({**dict.fromkeys(waiting), **self._problems()}, unknown=waiting)
        async for _ in ticks(self._ending, *self._changes, every=_HEARTBEAT):
            if self._endings != endings:
                return
            yield self._report(self._problems())

    def _report(
        self, problems: Mapping[str, str | None], unknown: Container[str] = ()
    ) -> wire.NodeWatchResourcesResponse:
        report = wire.NodeWatchResourcesResponse()
        for name, problem in problems.items():
            otherwise = wire.UNKNOWN if name in unknown else wire.HEALTHY
            report.devices.add(
                device=wire.DeviceIdentifier(pool_name=self._pool, device_name=name),
                health=wire.UNHEALTHY if problem else otherwise,
                last_updated_time=int(time.time()),
                message=problem,
            )
        return report
