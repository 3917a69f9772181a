"""Finds the GPUs, their MIG instances and how close they are. Every function here may hang.

A GPU can't be served without its handle, UUID, minor number and MIG mode. The rest is optional.
"""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dra_driver.kinds.nvidia.driver_location import require_library
from dra_driver.kinds.nvidia.gpu.options import Options
from dra_driver.kinds.nvidia.gpu.units import TEGRA, WSL, WSL_NODE, Gpu, Hardware, Mig
from dra_driver.kinds.nvidia.nvml import (
    UNSUPPORTED,
    Handle,
    Nvml,
    NvmlMissingError,
    NvmlUnavailableError,
    OptionalReadings,
    nvml_session,
)
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.sdk import Host, InputError, Version
from dra_driver.sdk.hardware import numa_node_of, pcie_root_of

_INTEGRATED = ("(nvgpu)", "NVIDIA Thor")
_FOR_DISPLAY = ("DGX Display", "NVIDIA DGX Display")
_ARCHITECTURES = {
    **dict(enumerate(("Kepler", "Maxwell", "Pascal", "Volta", "Turing", "Ampere"), start=2)),
    8: "Ada Lovelace",
    9: "Hopper",
    10: "Blackwell",
    13: "Rubin",
}
# By nvmlDeviceGpuRecoveryAction_t. The one left out is about the IMEX domain, not the GPU.
_RECOVERIES = {
    **dict.fromkeys((1, 4, 6), "a reset"),
    **dict.fromkeys((2, 7), "a reboot"),
    3: "its peer-to-peer traffic stopped",
}

_MAX_INSTANCES = 7  # on every GPU so far
# By NVML_GPU_INSTANCE_PROFILE_*.
_SUFFIXES = {
    **dict.fromkeys((0x7, 0x8), "+me"),
    **dict.fromkeys((0xA, 0xB, 0xC, 0x11), "+gfx"),
    **dict.fromkeys((0xD, 0xE), "-me"),
    **dict.fromkeys((0xF, 0x10), "+me.all"),
}

_PER_LINK = 100
_SAME_BOARD = 60  # NVML's levels go from 0 for one board to 50 for different CPUs


def discover(
    options: Options, roots: Roots, last: Hardware, readings: OptionalReadings
) -> Hardware:
    strategy = options.device_discovery_strategy
    try:
        library = require_library(roots)
    except NvmlMissingError as missing:
        tegra = strategy == "tegra" or (strategy == "auto" and _has_tegra_files(roots))
        if not tegra:
            raise
        if options.lists_by_cdi:
            fault = f"deviceListStrategy: a CDI strategy needs NVML, or else use envvar: {missing}"
            raise InputError([fault]) from None
        return TEGRA
    if strategy == "tegra":
        return TEGRA
    if roots.nodes(WSL_NODE) and roots.has("/usr/lib/wsl/lib/libdxcore.so"):
        return WSL
    with nvml_session(library) as nvml:
        try:
            return _GpuReader(nvml, roots.sysfs_seen, last, readings).read_all(strategy)
        except nvml.NVMLError as error:
            raise NvmlUnavailableError(
                f"NVML can't list the GPUs ({error}): check that nvidia-smi works on the node"
            ) from None


def _has_tegra_files(roots: Roots) -> bool:
    family = Host(roots.sysfs_seen).read("/devices/soc0/family") or ""
    release = roots.driver_seen / "etc/nv_tegra_release"
    return os.path.isfile(release) or family.lower().startswith("tegra")


class _GpuReader:
    def __init__(self, nvml: Nvml, sysfs: Path, last: Hardware, readings: OptionalReadings) -> None:
        self._nvml, self._sysfs, self._readings = nvml, sysfs, readings
        self._last = {gpu.uuid: gpu for gpu in last.gpus}

    def read_all(self, strategy: str) -> Hardware:
        nvml, read = self._nvml, self._readings.read
        found: list[tuple[Gpu, Handle]] = []
        errors: dict[int, str] = {}
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                product = read(f"the name of GPU {index}", nvml.nvmlDeviceGetName, handle)
                if strategy == "auto" and any(mark in (product or "") for mark in _INTEGRATED):
                    return TEGRA
                if product not in _FOR_DISPLAY:
                    found.append((self._read_gpu(handle, index, product), handle))
            except nvml.NVMLError as error:
                errors[index] = f"GPU {index} does not answer ({error})"
        gpus = {
            gpu.uuid: replace(gpu, closeness=closeness(nvml, gpu, handle, found, self._readings))
            for gpu, handle in found
        }
        for gpu in self._last.values():
            if gpu.uuid not in gpus and gpu.index in errors:
                gpus[gpu.uuid] = replace(gpu, error=errors.pop(gpu.index))
        cuda = read("the CUDA version", nvml.nvmlSystemGetCudaDriverVersion)
        return Hardware(
            gpus=tuple(sorted(gpus.values(), key=lambda gpu: gpu.index)),
            driver=read("the driver's version", nvml.nvmlSystemGetDriverVersion),
            cuda=Version(cuda // 1000, cuda % 1000 // 10) if cuda else None,
            unknown=(*errors.values(), *(error for gpu, _ in found for error in gpu.unknown_migs)),
        )

    def _read_gpu(self, handle: Handle, index: int, product: str | None) -> Gpu:
        nvml = self._nvml

        def read(what: str, function: Callable[[Handle], Any]) -> Any:
            return self._readings.read(f"the {what} of GPU {index}", function, handle)

        uuid, minor = nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetMinorNumber(handle)
        last = self._last.get(uuid, Gpu(index, uuid, product))
        pci = read("PCI address", nvml.nvmlDeviceGetPciInfo)
        memory = read("memory size", nvml.nvmlDeviceGetMemoryInfo)
        capability = read("compute capability", nvml.nvmlDeviceGetCudaComputeCapability)
        recovery = read("recovery action", self._recovery_action)
        gpu = Gpu(
            index=index,
            uuid=uuid,
            product=product,
            minor=minor,
            address=_pci_address(pci) if pci else None,
            architecture=_ARCHITECTURES.get(read("architecture", nvml.nvmlDeviceGetArchitecture)),
            capability=Version(*capability) if capability else None,
            memory=memory.total if memory else None,
            energy=read("energy counter", nvml.nvmlDeviceGetTotalEnergyConsumption),
            # A reading that fails does not show that a GPU which needed a reset has had one.
            needs=last.needs if recovery is None else _RECOVERIES.get(recovery),
        )
        return _with_migs(nvml, self._with_topology(gpu), handle, last, self._readings)

    def _with_topology(self, gpu: Gpu) -> Gpu:
        if gpu.address is None:
            return gpu
        place = self._sysfs / "bus/pci/devices" / gpu.address
        if Host(place).read("numa_node") is None:
            what = f"the NUMA node of GPU {gpu.index}"
            self._readings.report(what, f"{place}/numa_node is absent or unreadable", expected=True)
        return replace(gpu, numa_node=numa_node_of(place), pcie_root=pcie_root_of(place))

    def _recovery_action(self, handle: Handle) -> int:
        nvml = self._nvml
        [field] = nvml.nvmlDeviceGetFieldValues(handle, [nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
        if field.nvmlReturn == nvml.NVML_ERROR_INVALID_ARGUMENT:  # a driver older than the field
            raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
        if field.nvmlReturn:
            raise nvml.NVMLError(field.nvmlReturn)
        return int(field.value.uiVal)


def _pci_address(info: Any) -> str:
    """NVML gives the domain eight digits, and sysfs at least four."""
    domain, _, rest = str(info.busId).lower().partition(":")
    return f"{domain.lstrip('0').zfill(4)}:{rest}"


def closeness(
    nvml: Nvml,
    gpu: Gpu,
    handle: Handle,
    gpus: Sequence[tuple[Gpu, Handle]],
    readings: OptionalReadings,
) -> dict[str, int]:
    """To each of the other GPUs. A link that ends at no GPU ends at a switch, which joins all."""
    what = f"the NVLinks of GPU {gpu.index}"
    links = range(nvml.NVML_NVLINK_MAX_LINKS)
    ends = [end for link in links if (end := readings.read(what, _link_end, nvml, handle, link))]
    addresses = {other.address for other, _ in gpus}
    switched = sum(end not in addresses for end in ends)
    what, ancestor = f"the PCIe paths of GPU {gpu.index}", nvml.nvmlDeviceGetTopologyCommonAncestor
    scores = {}
    for other, other_handle in gpus:
        if other_handle is not handle:
            scores[other.uuid] = _PER_LINK * (switched + ends.count(other.address))
            if (level := readings.read(what, ancestor, handle, other_handle)) is not None:
                scores[other.uuid] += _SAME_BOARD - level
    return scores


def _link_end(nvml: Nvml, handle: Handle, link: int) -> str | None:
    with suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_InvalidArgument):  # no such link
        if nvml.nvmlDeviceGetNvLinkState(handle, link) == nvml.NVML_FEATURE_ENABLED:
            return _pci_address(nvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link))
    return None


def _with_migs(nvml: Nvml, gpu: Gpu, handle: Handle, last: Gpu, readings: OptionalReadings) -> Gpu:
    """Return the GPU with its instances. One that does not answer takes no other with it."""
    if not _is_mig_enabled(nvml, handle):
        return gpu
    what = f"the MIG profiles of GPU {gpu.index}"
    reader = _MigReader(
        nvml, gpu, handle, readings, readings.read(what, _suffixes_by_id, nvml, handle)
    )
    what = f"the MIG instance limit of GPU {gpu.index}"
    count = readings.read(what, nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or _MAX_INSTANCES
    earlier = {mig.index: mig for mig in last.migs or ()}
    migs, unknown = [], []
    for index in range(count):
        try:
            migs.append(reader.read(index, earlier.get(index)))
        except nvml.NVMLError_NotFound:  # an empty place, or one emptied just now
            continue
        except nvml.NVMLError as error:
            problem = f"MIG instance {gpu.index}:{index} does not answer ({error})"
            if index in earlier:
                migs.append(replace(earlier[index], error=problem))
            else:
                unknown.append(problem)
    return replace(gpu, migs=tuple(migs), unknown_migs=tuple(unknown))


def _is_mig_enabled(nvml: Nvml, handle: Handle) -> bool:
    try:
        current, _ = nvml.nvmlDeviceGetMigMode(handle)
    except UNSUPPORTED:
        return False
    return bool(current == nvml.NVML_DEVICE_MIG_ENABLE)


@dataclass(frozen=True)
class _MigReader:
    nvml: Nvml
    gpu: Gpu
    handle: Handle
    readings: OptionalReadings
    suffixes: dict[int, str] | None  # by profile id

    def read(self, index: int, last: Mig | None) -> Mig:
        """An instance can't be served without its UUID and its two ids, which name its nodes."""
        nvml, read, name = self.nvml, self.readings.read, f"MIG instance {self.gpu.index}:{index}"
        handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(self.handle, index)
        uuid, number = nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetGpuInstanceId(handle)
        shape = read(f"the size of {name}", nvml.nvmlDeviceGetAttributes, handle)
        profile_id = read(f"the profile of {name}", self._profile_id, number)
        memory = shape.memorySizeMB * 2**20 if shape else None
        # The profile names the classic resource, which must not change when a reading fails.
        profile = last.profile if last and last.uuid == uuid else None
        if memory and self.gpu.memory and profile_id is not None and self.suffixes is not None:
            slices = shape.computeInstanceSliceCount, shape.gpuInstanceSliceCount
            profile = profile_name(*slices, memory, self.gpu.memory)
            profile += self.suffixes.get(profile_id, "")
        return Mig(
            index, uuid, number, nvml.nvmlDeviceGetComputeInstanceId(handle), profile, memory
        )

    def _profile_id(self, gpu_instance: int) -> int:
        instance = self.nvml.nvmlDeviceGetGpuInstanceById(self.handle, gpu_instance)
        return int(self.nvml.nvmlGpuInstanceGetInfo(instance).profileId)


def profile_name(compute_slices: int, slices: int, memory: int, gpu_memory: int) -> str:
    """The size in the name is nominal: whole eighths of the GPU's memory, itself rounded up."""
    eighths = math.ceil(8 * memory / gpu_memory)
    gigabytes = (eighths * math.ceil(gpu_memory / 2**30) + 4) // 8
    part = "" if compute_slices == slices else f"{compute_slices}c."
    return f"{part}{slices}g.{gigabytes}gb"


def _suffixes_by_id(nvml: Nvml, gpu: Handle) -> dict[int, str]:
    found = {}
    for profile, suffix in _SUFFIXES.items():
        with suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_InvalidArgument):
            found[nvml.nvmlDeviceGetGpuInstanceProfileInfo(gpu, profile, version=1).id] = suffix
    return found
