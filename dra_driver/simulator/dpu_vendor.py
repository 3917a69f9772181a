"""A stand-in for a DPU vendor's plugin: a real gRPC server, with no DPU behind it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from dra_driver.agent.kubelet.rpc import handlers, target
from dra_driver.kinds.dpu.vendor import SERVICES
from dra_driver.kinds.dpu.wire import dpu_vendor_pb2 as wire


class VendorPlugin:
    def __init__(self, socket: Path, service_name: str = SERVICES[0]) -> None:
        self.answering = threading.Event()  # clear it, and calls hang
        self.error: grpc.StatusCode | None = None  # set it, and calls fail
        self._socket, self._service_name = socket, service_name
        self._devices: dict[str, wire.Device] = {}
        self._server: grpc.Server | None = None

    def offer(self, device_id: str, health: str = "Healthy", numa_node: str = "") -> None:
        topology = wire.TopologyInfo(node=numa_node)
        self._devices[device_id] = wire.Device(ID=device_id, health=health, topology=topology)

    def drop(self, device_id: str) -> None:
        del self._devices[device_id]

    def start(self) -> None:
        self._socket.parent.mkdir(parents=True, exist_ok=True)
        service = wire.DESCRIPTOR.services_by_name["DeviceService"]
        self.answering.set()
        handler = handlers(service, alias=self._service_name, GetDevices=self._get)
        self._server = grpc.server(ThreadPoolExecutor(4), [handler])
        self._server.add_insecure_port(target(self._socket))
        self._server.start()

    def stop(self) -> None:
        server, self._server = self._server, None
        self.answering.set()
        if server:
            server.stop(None).wait()

    def _get(self, request: wire.Empty, context: grpc.ServicerContext) -> wire.DeviceListResponse:
        self.answering.wait()
        if self.error:
            context.abort(self.error, "the device store is empty")
        return wire.DeviceListResponse(devices=self._devices.copy())
