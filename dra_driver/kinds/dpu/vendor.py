"""Asks the vendor's plugin for its devices. Setting the DPU up stays the operator's job."""

import time
from pathlib import Path
from urllib.parse import quote

import grpc

from dra_driver.kinds.dpu.wire import dpu_vendor_pb2 as wire
from dra_driver.model.errors import DriverError, quoted
from dra_driver.model.host import Host

# Release 4.22 of the operator renamed the service, and kept its messages.
SERVICES = ("opi_api.lifecycle.v1alpha1.DeviceService", "Vendor.DeviceService")
_OPTIONS = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]


def locate(host: Host, socket: str) -> Path:
    """A socket under /run is the host's. Another may be the agent's own, as a sidecar's is."""
    in_run = socket.removeprefix("/var")
    if not in_run.startswith("/run/"):
        return host.path(socket) if host.exists(socket) else Path(socket)
    # The host's /var/run is a link to /run, and inside a container that leads elsewhere.
    return host.path(in_run if host.exists(in_run) else socket)


def get_devices(socket: Path, seconds: float) -> dict[str, wire.Device]:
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
