"""The kubelet's end of each call to a plugin."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from dra_driver.agent.kubelet.rpc import target
from dra_driver.agent.kubelet.wire import (
    classic_pb2,
    dra_pb2,
    health_pb2,
    registration_pb2,
)
from dra_driver.model.names import Json

_DEADLINE = 45.0


class PluginClient:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._channel = grpc.insecure_channel(target(path), [("grpc.use_local_subchannel_pool", 1)])

    def close(self) -> None:
        self._channel.close()

    def call(
        self,
        service: ServiceDescriptor,
        method: str,
        request: Message,
        alias: str = "",
        seconds: float = _DEADLINE,
    ) -> Any:
        described = service.methods_by_name[method]
        streams = described.server_streaming
        make: Any = self._channel.unary_stream if streams else self._channel.unary_unary
        parse = GetMessageClass(described.output_type).FromString
        name = f"/{alias or service.full_name}/{method}"
        stub = make(name, type(request).SerializeToString, parse)
        return stub(request, timeout=None if streams else seconds)


class DraClient(PluginClient):
    """A registered DRA plugin. Claims are given as the API server has them."""

    def __init__(self, info: registration_pb2.PluginInfo) -> None:
        super().__init__(Path(info.endpoint))
        self.info = info

    def prepare(self, *claims: Json, version: str = "v1", seconds: float = _DEADLINE) -> Any:
        request = dra_pb2.NodePrepareResourcesRequest(claims=map(_claim, claims))
        return self._dra("NodePrepareResources", request, version, seconds)

    def unprepare(self, *claims: Json, version: str = "v1") -> Any:
        request = dra_pb2.NodeUnprepareResourcesRequest(claims=map(_claim, claims))
        return self._dra("NodeUnprepareResources", request, version, _DEADLINE)

    def health(self, version: str = "v1alpha1") -> Any:
        service = health_pb2.DESCRIPTOR.services_by_name["DRAResourceHealth"]
        request, alias = health_pb2.NodeWatchResourcesRequest(), f"{version}.DRAResourceHealth"
        return self.call(service, "NodeWatchResources", request, alias)

    def _dra(self, method: str, request: Message, version: str, seconds: float) -> Any:
        service = dra_pb2.DESCRIPTOR.services_by_name["DRAPlugin"]
        alias = f"k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin"
        return self.call(service, method, request, alias, seconds).claims


def _claim(claim: Json) -> dra_pb2.Claim:
    return dra_pb2.Claim(**{key: claim["metadata"][key] for key in ("namespace", "name", "uid")})


class ClassicClient(PluginClient):
    """A registered device plugin, and the list that it last sent."""

    _SERVICE = classic_pb2.DESCRIPTOR.services_by_name["DevicePlugin"]

    def __init__(
        self, directory: Path, request: classic_pb2.RegisterRequest, on_list: Callable[[], None]
    ) -> None:
        super().__init__(directory / request.endpoint)
        self.request = request
        self._on_list = on_list
        self.devices: list[classic_pb2.Device] | None = None  # None: no stream
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def healthy(self) -> list[str]:
        return [device.ID for device in self.devices or [] if device.health == "Healthy"]

    def allocate(self, *containers: Sequence[str]) -> list[classic_pb2.ContainerAllocateResponse]:
        asked = [classic_pb2.ContainerAllocateRequest(devices_ids=ids) for ids in containers]
        request = classic_pb2.AllocateRequest(container_requests=asked)
        return list(self.call(self._SERVICE, "Allocate", request).container_responses)

    def prefer(
        self, available: Sequence[str], size: int, required: Sequence[str] = ()
    ) -> list[str]:
        request = classic_pb2.PreferredAllocationRequest()
        request.container_requests.add(
            available_deviceIDs=available, must_include_deviceIDs=required, allocation_size=size
        )
        answer = self.call(self._SERVICE, "GetPreferredAllocation", request)
        return list(answer.container_responses[0].deviceIDs)

    def _follow(self) -> None:
        with suppress(grpc.RpcError, ValueError):  # ValueError: the channel was closed first
            for message in self.call(self._SERVICE, "ListAndWatch", classic_pb2.Empty()):
                self.devices = list(message.devices)
                self._on_list()
        self.devices = None
