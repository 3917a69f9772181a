"""What the NVIDIA driver says about this node's place in an NVLink fabric."""

import re
import uuid
from dataclasses import dataclass

from dra_driver.kinds.nvidia.driver_location import DRIVER_ROOT_ADVICE, find_roots
from dra_driver.kinds.nvidia.nvml import UNSUPPORTED, Nvml, OptionalReadings, nvml_session
from dra_driver.kinds.nvidia.roots import (
    CAPS_DRIVER,
    CHANNELS_DRIVER,
    capability_path,
    channel_path,
)
from dra_driver.sdk import ClaimError, DeviceNode, DriverError, Host

CHANNELS = 2048
_MANAGEMENT = "/proc/driver/nvidia/capabilities/fabric-imex-mgmt"

_readings = OptionalReadings()


@dataclass(frozen=True)
class Fabric:
    clique: str | None = None  # "<cluster uuid>.<clique>". Empty: no fabric. None: no NVML to ask.
    channels_major: int | None = None
    management: DeviceNode | None = None
    driver: str | None = None  # its version

    @property
    def summary(self) -> str:
        if self.clique is None:
            return f"NVML was not found, so CLIQUE_ID is empty: {DRIVER_ROOT_ADVICE}"
        return f"clique {self.clique}" if self.clique else "the GPUs are in no NVLink fabric"

    def channel_nodes(self, count: int) -> tuple[DeviceNode, ...]:
        if self.clique == "":
            return ()  # CUDA would use a channel that it saw, and no IMEX daemon runs here
        if self.channels_major is None:
            raise ClaimError(f"/proc/devices lacks {CHANNELS_DRIVER}: load the NVIDIA driver")
        return tuple(
            DeviceNode(channel_path(n), mode=0o666, numbers=(self.channels_major, n))
            for n in range(count)
        )

    def daemon_nodes(self) -> tuple[DeviceNode, ...]:
        if self.clique and self.management is None:
            raise ClaimError(f"{_MANAGEMENT} can't be read: load an NVIDIA driver that has IMEX")
        return (self.management,) if self.management and self.clique != "" else ()


def read_fabric(host: Host, driver_root: str) -> Fabric:
    clique = driver = None
    if library := find_roots(host, driver_root).library:
        with nvml_session(library) as nvml:
            clique = _clique(nvml)
            driver = _readings.read("the driver's version", nvml.nvmlSystemGetDriverVersion)
    return Fabric(clique, host.character_major(CHANNELS_DRIVER), _management_node(host), driver)


def _clique(nvml: Nvml) -> str:
    try:
        cliques = {_clique_of(nvml, index) for index in range(nvml.nvmlDeviceGetCount())} - {""}
    except nvml.NVMLError as error:
        raise DriverError(
            f"NVML can't describe the fabric ({error}): check nvidia-smi -q"
        ) from None
    if len(cliques) > 1:
        raise DriverError(
            f"the GPUs are in several cliques, {sorted(cliques)}: check the fabric manager"
        )
    return next(iter(cliques), "")


def _clique_of(nvml: Nvml, index: int) -> str:
    info = nvml.c_nvmlGpuFabricInfo_t()
    try:
        nvml.nvmlDeviceGetGpuFabricInfo(nvml.nvmlDeviceGetHandleByIndex(index), nvml.byref(info))
    except UNSUPPORTED:
        return ""
    if info.state == nvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return ""
    if (info.state, info.status) != (nvml.NVML_GPU_FABRIC_STATE_COMPLETED, nvml.NVML_SUCCESS):
        raise DriverError(
            f"GPU {index} has not joined the NVLink fabric (state {info.state}, "
            f"status {info.status}): check the fabric manager"
        )
    # The UUID comes first. Read as a field it may be text, which ends at its first zero byte.
    cluster = uuid.UUID(bytes=bytes(info)[:16])
    return f"{cluster}.{info.cliqueId}" if cluster.int else ""


def _management_node(host: Host) -> DeviceNode | None:
    fields = dict(re.findall(r"^(\w+):\s*([0-9]{1,7})\s*$", host.read(_MANAGEMENT) or "", re.M))
    major, minor = host.character_major(CAPS_DRIVER), fields.get("DeviceFileMinor")
    if major is None or minor is None:
        return None
    mode = int(fields.get("DeviceFileMode", 0o400)) & 0o777
    return DeviceNode(capability_path(minor), mode=mode, numbers=(major, int(minor)))
