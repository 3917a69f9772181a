"""A stand-in kubelet that speaks the real protocols over real sockets."""

import json
import stat
import threading
from base64 import b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc
from google.protobuf.message import Message

from dra_driver.agent.classic.holders import CHECKPOINT
from dra_driver.agent.kubelet.rpc import Context, handlers, target
from dra_driver.agent.kubelet.sockets import identity
from dra_driver.agent.kubelet.wire import (
    classic_pb2,
    pod_resources_pb2,
    registration_pb2,
)
from dra_driver.infra.storage import files
from dra_driver.model.names import DRIVER, Json
from dra_driver.simulator.plugin_clients import ClassicClient, DraClient, PluginClient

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
