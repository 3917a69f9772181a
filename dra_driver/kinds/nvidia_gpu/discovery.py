"""Finds the GPUs. Every function here may hang.

A GPU can't be served without its handle, UUID, minor number and MIG mode. The rest is optional.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from dra_driver.kinds.nvidia_gpu.hardware import TEGRA, WSL, WSL_NODE, Gpu, Hardware
from dra_driver.kinds.nvidia_gpu.links import closeness, pci_address
from dra_driver.kinds.nvidia_gpu.mig import with_migs
from dra_driver.kinds.nvidia_gpu.options import Options
from dra_driver.model.devices import Version
from dra_driver.model.errors import InputError
from dra_driver.model.host import Host
from dra_driver.sdk.nvidia.driver_location import require_library
from dra_driver.sdk.nvidia.nvml import (
    Handle,
    Nvml,
    NvmlMissingError,
    NvmlUnavailableError,
    nvml_session,
)
from dra_driver.sdk.nvidia.readings import OptionalReadings
from dra_driver.sdk.nvidia.roots import Roots
from dra_driver.sdk.pci import numa_node_of, pcie_root_of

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
            address=pci_address(pci) if pci else None,
            architecture=_ARCHITECTURES.get(read("architecture", nvml.nvmlDeviceGetArchitecture)),
            capability=Version(*capability) if capability else None,
            memory=memory.total if memory else None,
            energy=read("energy counter", nvml.nvmlDeviceGetTotalEnergyConsumption),
            # A reading that fails does not show that a GPU which needed a reset has had one.
            needs=last.needs if recovery is None else _RECOVERIES.get(recovery),
        )
        return with_migs(nvml, self._with_topology(gpu), handle, last, self._readings)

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
