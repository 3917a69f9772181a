"""A DPU's network functions, as the vendor plugin of OpenShift's DPU operator lists them.

The vendor plugin is asked over gRPC at each scan. A container gets only variables: Multus moves the
function's interface into the pod.
"""

import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import quote

import grpc
from pydantic import Field

from dra_driver.kinds.dpu.wire import dpu_vendor_pb2 as wire
from dra_driver.sdk import (
    DRIVER,
    HOST_SYS,
    AbsolutePath,
    Attribute,
    ClassicResource,
    Device,
    DeviceType,
    DriverError,
    Edits,
    ExclusiveSettings,
    Grant,
    Host,
    HostPath,
    Kind,
    KindDescription,
    Node,
    Offer,
    Roster,
    Seconds,
    Seen,
    as_variable,
    classic_ids,
    label_for,
    pci_identity,
    quoted,
)
from dra_driver.sdk.diagnosis import Diagnostics
from dra_driver.sdk.hardware import (
    PCI_BUS_ID,
    is_missing,
    is_pci_address,
    numa_number,
    pci_address_of,
    pci_attributes,
    pci_numa_node,
)
from dra_driver.sdk.runtime import ticks
from dra_driver.sdk.settings import is_dns_label

DPU = "openshift.io/dpu"
CLASSIC_SOCKET = "sriovNet.sock"
_DAEMON_DIRECTORY = "/var/run/dpu-daemon"
VENDOR_SOCKET = f"{_DAEMON_DIRECTORY}/vendor-plugin/vendor-plugin.sock"

# Release 4.22 of the operator renamed the service, and kept its messages.
SERVICES = ("opi_api.lifecycle.v1alpha1.DeviceService", "Vendor.DeviceService")
_OPTIONS = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]

_VENDOR_VERDICT = "the vendor plugin calls it"
_VENDOR_VERDICT_CODE = "VendorVerdict"
_MULTUS_ID = "k8s.cni.cncf.io/deviceID"
_MULTUS_RESOURCE = "k8s.cni.cncf.io/resourceName"
_ID = re.compile(r"\w[-.:@\w]{0,62}", re.ASCII)  # it goes into a path and a list with commas

DESCRIPTION = KindDescription(
    device_types=[DeviceType({"kind": "dpu"}, device_class=f"dpu.{DRIVER}", classic_name=DPU)],
    host_paths=[
        HOST_SYS,
        # Not the socket's own directory, which the vendor plugin replaces as it starts.
        HostPath("dpu", _DAEMON_DIRECTORY, "DirectoryOrCreate", follows_setting="socket"),
    ],
    classic_sockets=[CLASSIC_SOCKET],
)


class DpuSettings(ExclusiveSettings):
    socket: AbsolutePath = VENDOR_SOCKET
    """The vendor's socket. The chart mounts its directory, which must not be replaced."""
    poll_interval: Seconds = 5.0
    """How often the vendor is asked."""
    timeout: Annotated[Seconds, Field(le=9)] = 5.0
    """How long it may take: at most 9s, since a scan has 10."""
    trust_vendor_health: bool = True
    """`false` counts every function that the vendor lists as healthy, as the DPU operator does.
    Marvell's plugin needs that."""


class Function(Seen):
    pci: dict[str, str] = Field(default_factory=dict)  # as attributes
    numa_node: int | None = None
    problem: str | None = None


class DpuDiagnostics(Diagnostics):
    problem_fixes: ClassVar = {
        _VENDOR_VERDICT_CODE: "if the functions work, set kinds.dpu.trustVendorHealth to false: "
        "the DPU operator ignores the vendor's verdict too. Otherwise see the vendor plugin's pod"
    }
    takeover_fixes: ClassVar = {
        DPU: "keep the DPU operator's daemon, which sets the DPU up. Its device plugin has no "
        'switch, so turn kinds.dpu off on this node, or see "Taking over from the operator" in '
        "docs/kinds/dpu.md"
    }


class DpuKind(Kind):
    description = DESCRIPTION
    diagnostics = DpuDiagnostics()
    settings_schema = DpuSettings
    edits_only = True

    def __init__(self, settings: DpuSettings, node: Node) -> None:
        self._settings, self._host, self._rescan = settings, node.host, node.rescan
        self._roster = Roster(node, "dpu", Function, DPU)

    def scan(self) -> Offer:
        try:
            listed = _get_devices(locate(self._host, self._settings.socket), self._settings.timeout)
        except DriverError as error:
            known, problem = self._roster.recall(), str(error)
            return _offer(
                {name: _unhealthy(function, problem) for name, function in known.items()}, problem
            )
        earlier = self._roster.recall()
        present = {
            _name(device_id): self._describe(device_id, device, earlier.get(_name(device_id)))
            for device_id, device in listed.items()
            if _ID.fullmatch(device_id)
        }
        unlisted = self._roster.update(present)
        every = present | {
            name: self._judge_unlisted(function) for name, function in unlisted.items()
        }
        if bad_ids := [device_id for device_id in listed if not _ID.fullmatch(device_id)]:
            rule = "an id is a PCI address or an interface's name"
            return _offer(every, f"left out {quoted(bad_ids)}: {rule}")
        return _offer(every)

    def edits(self, device: Device, grant: Grant) -> Edits:
        own = {f"NF_DEV_{as_variable(device.name)}": str(device.attributes[_MULTUS_ID])}
        return Edits(env=own if grant.claim else {})

    def variables(self, grant: Grant) -> Mapping[str, str]:
        return {"NF-DEV": "".join(f"{device.attributes[_MULTUS_ID]}," for device in grant.devices)}

    async def watch(self) -> None:
        async for _ in ticks(every=self._settings.poll_interval):
            self._rescan()

    def _describe(self, device_id: str, device: wire.Device, earlier: Function | None) -> Function:
        address = self._pci_address(device_id, earlier)
        numa_node = numa_number(device.topology.node)
        if numa_node is None and address:
            numa_node = pci_numa_node(self._host, address)
        healthy = device.health.lower() in ("healthy", "") or not self._settings.trust_vendor_health
        return Function(
            ids=(device_id,),
            pci=pci_attributes(self._host, address) if address else {},
            numa_node=numa_node,
            problem=None if healthy else f"{_VENDOR_VERDICT} {quoted(device.health)}",
        )

    def _pci_address(self, device_id: str, earlier: Function | None) -> str | None:
        if is_pci_address(device_id.lower()):
            return device_id.lower()
        interface = f"/sys/class/net/{device_id}"
        address = pci_address_of(self._host.path(f"{interface}/device"))
        if address or self._host.exists(interface):
            return address
        return earlier.pci.get(PCI_BUS_ID) if earlier else None  # it is in a pod's namespace

    def _judge_unlisted(self, held: Function) -> Function:
        """A vendor stops listing an interface that has moved into its pod. That is not a fault."""
        address = held.pci.get(PCI_BUS_ID)
        unplugged = address and is_missing(self._host.path(f"/sys/bus/pci/devices/{address}"))
        if unplugged or self._host.exists(f"/sys/class/net/{held.ids[0]}"):
            return _unhealthy(held, "the vendor plugin no longer lists it")
        if self._settings.trust_vendor_health:
            return held
        return held.model_copy(update={"problem": None})


def locate(host: Host, socket: str) -> Path:
    """A socket under /run is the host's. Another may be the agent's own, as a sidecar's is."""
    in_run = socket.removeprefix("/var")
    if not in_run.startswith("/run/"):
        return host.path(socket) if host.exists(socket) else Path(socket)
    # The host's /var/run is a link to /run, and inside a container that leads elsewhere.
    return host.path(in_run if host.exists(in_run) else socket)


def _get_devices(socket: Path, seconds: float) -> dict[str, wire.Device]:
    """By id. Each call has a connection of its own, so no backoff outlasts the vendor's restart."""
    deadline = time.monotonic() + seconds
    with grpc.insecure_channel(f"unix:{quote(str(socket))}", _OPTIONS) as channel:
        for service in SERVICES:
            try:
                return _list_devices(channel, service, deadline - time.monotonic())
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                    continue
                what = {
                    grpc.StatusCode.UNAVAILABLE: "is not there",
                    grpc.StatusCode.DEADLINE_EXCEEDED: f"did not answer in {seconds:g} s",
                }.get(error.code(), f"said {quoted(error.details())}")
                raise DriverError(f"the vendor plugin at {socket} {what}: see its pod") from None
    raise DriverError(
        f"the server at {socket} has neither {' nor '.join(SERVICES)}: "
        "set kinds.dpu.socket to the vendor plugin's socket"
    )


def _list_devices(channel: grpc.Channel, service: str, timeout: float) -> dict[str, wire.Device]:
    call = channel.unary_unary(
        f"/{service}/GetDevices", wire.Empty.SerializeToString, wire.DeviceListResponse.FromString
    )
    answer = call(wire.Empty(), timeout=timeout)
    return {device.ID or key: device for key, device in sorted(answer.devices.items())}


def _name(device_id: str) -> str:
    plain = re.sub("[:.]", "-", device_id) if is_pci_address(device_id) else device_id
    return f"dpu-{plain}" if is_dns_label(f"dpu-{plain}") else label_for("dpu", device_id, 63)


def _unhealthy(function: Function, problem: str) -> Function:
    return function.model_copy(update={"problem": problem})


def _offer(functions: Mapping[str, Function], note: str = "") -> Offer:
    ordered = dict(sorted(functions.items()))
    devices = tuple(_device(name, function) for name, function in ordered.items())
    # The operator's own plugin had our socket in release 4.16, and has had dpuNet.sock since.
    resource = ClassicResource(
        DPU, CLASSIC_SOCKET, classic_ids(ordered), rival_sockets=("dpuNet.sock",)
    )
    return Offer(devices, (resource,), note)


def _device(name: str, function: Function) -> Device:
    attributes: dict[str, Attribute] = {_MULTUS_ID: function.ids[0], _MULTUS_RESOURCE: DPU}
    attributes |= function.pci
    if function.numa_node is not None:
        attributes["numaNode"] = function.numa_node
    by_vendor = (function.problem or "").startswith(_VENDOR_VERDICT)  # a roster has only the words
    return Device(
        name,
        "dpu",
        attributes,
        problem=function.problem,
        problem_code=_VENDOR_VERDICT_CODE if by_vendor else None,
        numa_node=function.numa_node,
        hardware=_hardware(function),
    )


def _hardware(function: Function) -> tuple[str, ...]:
    """One PCI function may have several interfaces, each of which goes to a pod of its own."""
    address, device_id = function.pci.get(PCI_BUS_ID), function.ids[0]
    if address is None:
        return ()
    return (pci_identity(address) + ("" if address == device_id.lower() else f"/net/{device_id}"),)
