"""`demo --kind`: one kind on simulated hardware, on the classic route and then through DRA."""

import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import grpc

from dra_driver.agent.kubelet.rpc import handlers, target
from dra_driver.infra.schema import suggestion
from dra_driver.kinds.dpu.kind import DPU, SERVICES, VENDOR_SOCKET
from dra_driver.kinds.dpu.wire import dpu_vendor_pb2 as wire
from dra_driver.kinds.nitro import CPUS, ENCLAVES
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import DRIVER, Json
from dra_driver.testing.api_client import ApiClient
from dra_driver.testing.demo import (
    Say,
    devices_of,
    running_agent,
    show,
    start_stand_ins,
    whole_pool,
)
from dra_driver.testing.host import (
    SerialAdapter,
    SimulatedHost,
    add_pci_function,
    add_vm_devices,
    set_nitro_pool,
)
from dra_driver.testing.node import Process, SimulatedNode, wait_for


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


@dataclass(frozen=True)
class KindDemo:
    hardware: str  # for people
    build: Callable[[SimulatedHost, ExitStack], object]
    settings: Callable[[str], object]  # the kind's part of the config, given its `serve`
    resource: str  # the classic pod asks for this
    amount: int = 1


def _serve(route: str) -> Json:
    return {"serve": route}


def _adapters(host: SimulatedHost, stack: ExitStack) -> None:
    SerialAdapter(host, 0, port=1, serial="A50285BI").plug()
    SerialAdapter(host, 1, port=2).plug()


def _serial(route: str) -> list[Json]:
    entry = {"name": "serial", "paths": ["/dev/ttyUSB*"], "classicName": "example.com/serial"}
    return [entry | _serve(route)]


def _nitro(host: SimulatedHost, stack: ExitStack) -> None:
    set_nitro_pool(host, {2, 3, 10, 11})


def _dpu(host: SimulatedHost, stack: ExitStack) -> None:
    vendor = VendorPlugin(host.path(VENDOR_SOCKET.removeprefix("/var")))
    for address in ("0000:3b:00.2", "0000:3b:00.3"):
        add_pci_function(host, address, "pci0000:3a")
        vendor.offer(address, numa_node="0")
    vendor.start()
    stack.callback(vendor.stop)


def _jetson(host: SimulatedHost, stack: ExitStack) -> None:
    """Tegra, because any other GPU is found through NVIDIA's own library."""
    library = "/usr/lib/aarch64-linux-gnu/nvidia/libcuda.so.1.1"
    host.write("/etc/nv_tegra_release", "# R36 (release)\n")
    host.write(library, "")
    host.add_node("/dev/nvmap")
    edits = {
        "deviceNodes": [{"path": "/dev/nvmap"}],
        "mounts": [{"hostPath": library, "containerPath": library}],
    }
    spec = {"kind": "nvidia.com/gpu", "devices": [{"name": "0", "containerEdits": edits}]}
    host.write("/etc/cdi/nvidia.json", json.dumps(spec))


def _time_sliced(route: str) -> Json:
    resources = [{"name": "nvidia.com/gpu", "replicas": 4}]
    return _serve(route) | {"sharing": {"timeSlicing": {"resources": resources}}}


KIND_DEMOS = {
    "vm": KindDemo(
        "tun, vhost-net and vhost-vsock",
        lambda host, _: add_vm_devices(host),
        lambda route: _serve(route) | {"vsock": True},
        f"{DRIVER}/vsock",
    ),
    "hostDevices": KindDemo("two USB serial adapters", _adapters, _serial, "example.com/serial"),
    "nitroEnclave": KindDemo("an instance with enclaves", _nitro, _serve, ENCLAVES),
    "nitroCpu": KindDemo("an enclave pool of two cores", _nitro, _serve, CPUS, amount=2),
    "dpu": KindDemo("a vendor plugin with two functions", _dpu, _serve, DPU, amount=2),
    "nvidiaGpu": KindDemo("a Jetson board, time-sliced", _jetson, _time_sliced, "nvidia.com/gpu"),
}


def run_tour(key: str, say: Say) -> None:
    if key not in KIND_DEMOS:
        raise InputError([f"--kind: {quoted(key)} has no demo: {suggestion(key, KIND_DEMOS)}"])
    with ExitStack() as stack:
        node, api = start_stand_ins(stack, say)
        tour = Tour(key, KIND_DEMOS[key], node, api, say)
        say(f"The hardware is simulated: {tour.demo.hardware}.")
        tour.demo.build(node.host, stack)
        tour.configure("classic")
        with running_agent(node, say) as agent:
            tour.play(agent)


@dataclass(frozen=True)
class Tour:
    key: str
    demo: KindDemo
    node: SimulatedNode
    api: ApiClient
    say: Say

    def configure(self, route: str) -> None:
        off = {"enabled": False}
        kinds = {"hypervisor": off, "domain": off, self.key: self.demo.settings(route)}
        self.node.configure(kinds=kinds)

    def play(self, agent: Process) -> None:
        self._allocate_classic()
        self._change_route(agent)
        self._prepare()

    def _allocate_classic(self) -> None:
        resource, amount = self.demo.resource, self.demo.amount
        plugin = self.node.classic(resource)
        healthy = wait_for("healthy ids", lambda: plugin.healthy)
        prefers = plugin.request.options.get_preferred_allocation_available
        ids = plugin.prefer(healthy, amount) if prefers else healthy[:amount]
        [reply] = plugin.allocate(ids)
        self.node.kubelet.admit("classic", resource, ids)
        nodes = [device.container_path for device in reply.devices]
        show(
            self.say,
            f"A classic pod asks for {resource}: {amount}, of {len(healthy)}",
            {"ids": ids, "devices": nodes, "env": dict(sorted(reply.envs.items()))},
        )

    def _change_route(self, agent: Process) -> None:
        def withheld() -> list[str]:
            lines = agent.log.splitlines()
            return [line.split(maxsplit=2)[2] for line in lines if "withheld" in line]

        self.configure("dra")
        agent.reload()
        wait_for("the new route", lambda: withheld() or whole_pool(self.api, self.node.name))
        outcome = withheld() or ["Its devices can be shared, so nothing has to wait."]
        show(self.say, "The kind is changed to `serve: dra` while that pod runs", outcome[-1])
        self.node.kubelet.end("classic")

    def _prepare(self) -> None:
        devices = devices_of(wait_for("the slices", lambda: whole_pool(self.api, self.node.name)))
        title = f"The pod has ended, and {len(devices)} devices are published. The first"
        show(self.say, title, devices[0])
        # One request for each kind of device, which gets the first of them.
        requests = {
            device["attributes"]["kind"]["string"]: device["name"] for device in reversed(devices)
        }
        claim = self.api.create_claim({"namespace": "ci", "name": "demo"}, list(requests))
        self.api.allocate(claim, self.node.name, requests)
        container = self.node.container(self.node.prepare(claim))
        show(
            self.say,
            f"A claim for {', '.join(sorted(requests.values()))} is prepared. Its container gets",
            {"devices": sorted(container.nodes), "env": container.env},
        )
        self.node.unprepare(claim)
