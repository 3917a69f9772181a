"""A stand-in kubelet that speaks the real protocols over real sockets."""

import json
import stat
import threading
from base64 import b64encode
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from dra_driver.agent.classic.holders import CHECKPOINT
from dra_driver.agent.kubelet.rpc import Context, handlers, identity, target
from dra_driver.agent.kubelet.wire import (
    classic_pb2,
    dra_pb2,
    health_pb2,
    pod_resources_pb2,
    registration_pb2,
)
from dra_driver.infra import files
from dra_driver.model.names import DRIVER, Json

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


_Socket = tuple[Path, object]  # with its identity, since a later one may have the same path


class Kubelet:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.classic: dict[str, ClassicClient] = {}
        self.registrations: list[str] = []  # each classic Register, by resource name
        self.pods: list[pod_resources_pb2.PodResources] = []  # what the pod-resources API lists
        self.dra_refusal = ""  # if set, DRA plugins are refused with this
        self._plugins: dict[_Socket, DraClient] = {}  # by registration socket
        self._allocations: dict[str, Json] = {}  # classic, by pod
        self._checkpoint_lock = threading.Lock()
        self._has_checkpoint = False  # there is none until a pod is admitted
        self._servers: list[grpc.Server] = []
        self._stopping = threading.Event()
        self._watcher: threading.Thread | None = None

    def plugins(self, driver: str = DRIVER) -> list[DraClient]:
        """Oldest first. Two are registered while agents overlap."""
        return [
            plugin
            for (path, registered), plugin in list(self._plugins.items())
            if plugin.info.name == driver and identity(path) == registered
        ]

    def start(self) -> None:
        """Like the real one, it first deletes the sockets of the classic plugins."""
        for directory in ("device-plugins", "plugins_registry", "pod-resources"):
            (self.root / directory).mkdir(parents=True, exist_ok=True)
        for path in (self.root / "device-plugins").iterdir():
            with suppress(FileNotFoundError):
                if stat.S_ISSOCK(path.stat().st_mode):
                    path.unlink()
        registration = classic_pb2.DESCRIPTOR.services_by_name["Registration"]
        lister = pod_resources_pb2.DESCRIPTOR.services_by_name["PodResourcesLister"]
        self._serve("pod-resources", handlers(lister, List=self._list))
        self._serve("device-plugins", handlers(registration, Register=self._register))
        self._stopping.clear()
        self._watcher = threading.Thread(target=self._watch_registry, daemon=True)
        self._watcher.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._watcher:
            self._watcher.join()
        for server in self._servers:
            server.stop(None).wait()
        for client in (*self.classic.values(), *self._plugins.values()):
            client.close()
        self._servers, self.classic, self._plugins = [], {}, {}

    def admit(
        self, pod: str, resource: str, ids: Sequence[str], *, init: bool = False, reply: bytes = b""
    ) -> None:
        """Note that a pod holds classic ids. The pod-resources API leaves out init containers."""
        entry = {"PodUID": f"uid-of-{pod}", "ResourceName": resource, "DeviceIDs": {"-1": ids}}
        self._allocations[pod] = entry | {"AllocResp": b64encode(reply).decode()}
        self._has_checkpoint = True
        self._write_checkpoint()
        listed = pod_resources_pb2.PodResources(namespace="default", name=pod)
        if not init:
            listed.containers.add().devices.add(resource_name=resource, device_ids=ids)
        self.pods.append(listed)

    def end(self, pod: str) -> None:
        """Like the real one, it leaves the pod in its checkpoint until a plugin sends a list."""
        del self._allocations[pod]
        self.pods = [listed for listed in self.pods if listed.name != pod]

    def _write_checkpoint(self) -> None:
        with self._checkpoint_lock:
            if self._has_checkpoint:
                content = {"Data": {"PodDeviceEntries": [*self._allocations.values()] or None}}
                path = self.root / "device-plugins" / CHECKPOINT
                files.replace(path, json.dumps(content).encode())

    def _serve(self, directory: str, service: grpc.GenericRpcHandler) -> None:
        server = grpc.server(ThreadPoolExecutor(2), [service])
        server.add_insecure_port(target(self.root / directory / "kubelet.sock"))
        server.start()
        self._servers.append(server)

    def _register(self, request: classic_pb2.RegisterRequest, context: Context) -> Message:
        self.registrations.append(request.resource_name)
        old = self.classic.get(request.resource_name)
        self.classic[request.resource_name] = ClassicClient(
            self.root / "device-plugins", request, self._write_checkpoint
        )
        if old and old.devices is None:
            old.close()
        return classic_pb2.Empty()

    def _list(self, request: Message, context: Context) -> Message:
        return pod_resources_pb2.ListPodResourcesResponse(pod_resources=self.pods)

    def _watch_registry(self) -> None:
        while not self._stopping.wait(0.02):
            for path in sorted((self.root / "plugins_registry").glob("[!.]*")):
                if (key := (path, identity(path))) not in self._plugins:
                    with suppress(grpc.RpcError):
                        self._handshake(key)

    def _handshake(self, key: _Socket) -> None:
        service = registration_pb2.DESCRIPTOR.services_by_name["Registration"]
        client, refusal = PluginClient(key[0]), self.dra_refusal
        try:
            info = client.call(service, "GetInfo", registration_pb2.InfoRequest(), seconds=1)
            status = registration_pb2.RegistrationStatus(
                plugin_registered=not refusal, error=refusal
            )
            client.call(service, "NotifyRegistrationStatus", status, seconds=1)
        finally:
            client.close()
        if not refusal:
            self._plugins[key] = DraClient(info)
