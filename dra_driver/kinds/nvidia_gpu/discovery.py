"""Finds the GPUs. Every function here may hang."""

import os
from dataclasses import replace
from pathlib import Path

from dra_driver.kinds.nvidia.nvml import (
    Handle,
    Nvml,
    NvmlMissingError,
    NvmlUnavailableError,
    find_library,
    if_supported,
    nvml_session,
)
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.kinds.nvidia_gpu.hardware import Gpu, Hardware
from dra_driver.kinds.nvidia_gpu.links import closeness, pci_address
from dra_driver.kinds.nvidia_gpu.mig import read_migs
from dra_driver.kinds.nvidia_gpu.options import Options
from dra_driver.kinds.pci import numa_node_of, pcie_root_of
from dra_driver.model.devices import Version
from dra_driver.model.errors import InputError
from dra_driver.model.host import Host

_TEGRA = Hardware((Gpu(0, "tegra", "Tegra"),))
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


def discover(options: Options, roots: Roots, last: Hardware) -> Hardware:
    strategy = options.device_discovery_strategy
    try:
        find_library(roots.driver_seen)
    except NvmlMissingError as missing:
        tegra = strategy == "tegra" or (strategy == "auto" and _has_tegra_files(roots))
        if not tegra:
            raise
        if options.lists_by_cdi:
            fault = f"deviceListStrategy: a CDI strategy needs NVML, or else use envvar: {missing}"
            raise InputError([fault]) from None
        return _TEGRA
    if strategy == "tegra":
        return _TEGRA
    with nvml_session(roots.driver_seen) as nvml:
        try:
            return _read_all(nvml, roots.sysfs_seen, last, may_be_tegra=strategy == "auto")
        except nvml.NVMLError as error:
            raise NvmlUnavailableError(
                f"NVML can't list the GPUs ({error}): check that nvidia-smi works on the node"
            ) from None


def _has_tegra_files(roots: Roots) -> bool:
    family = Host(roots.sysfs_seen).read("/devices/soc0/family") or ""
    release = roots.driver_seen / "etc/nv_tegra_release"
    return os.path.isfile(release) or family.lower().startswith("tegra")


def _read_all(nvml: Nvml, sysfs: Path, last: Hardware, *, may_be_tegra: bool) -> Hardware:
    found: list[tuple[Gpu, Handle]] = []
    errors: dict[int, str] = {}
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            product = nvml.nvmlDeviceGetName(handle)
            if may_be_tegra and any(mark in product for mark in _INTEGRATED):
                return _TEGRA
            if product not in _FOR_DISPLAY:
                found.append((_read(nvml, handle, index, product, sysfs), handle))
        except nvml.NVMLError as error:
            errors[index] = f"GPU {index} does not answer ({error})"
    gpus = {gpu.uuid: replace(gpu, closeness=closeness(nvml, h, found)) for gpu, h in found}
    for gpu in last.gpus:
        if gpu.uuid not in gpus and gpu.index in errors:
            gpus[gpu.uuid] = replace(gpu, error=errors.pop(gpu.index))
    cuda = if_supported(nvml.nvmlSystemGetCudaDriverVersion)
    return Hardware(
        gpus=tuple(sorted(gpus.values(), key=lambda gpu: gpu.index)),
        driver=nvml.nvmlSystemGetDriverVersion(),
        cuda=Version(cuda // 1000, cuda % 1000 // 10) if cuda else None,
        unknown=tuple(errors.values()),
    )


def _read(nvml: Nvml, handle: Handle, index: int, product: str, sysfs: Path) -> Gpu:
    address = pci_address(nvml.nvmlDeviceGetPciInfo(handle))
    place = sysfs / "bus/pci/devices" / address
    memory = if_supported(nvml.nvmlDeviceGetMemoryInfo, handle)  # not where it is the system's
    capability = if_supported(nvml.nvmlDeviceGetCudaComputeCapability, handle)
    return Gpu(
        index=index,
        uuid=nvml.nvmlDeviceGetUUID(handle),
        product=product,
        minor=nvml.nvmlDeviceGetMinorNumber(handle),
        address=address,
        architecture=_ARCHITECTURES.get(if_supported(nvml.nvmlDeviceGetArchitecture, handle)),
        capability=Version(*capability) if capability else None,
        memory=memory.total if memory else None,
        numa_node=numa_node_of(place),
        pcie_root=pcie_root_of(place),
        migs=read_migs(nvml, handle),
        energy=if_supported(nvml.nvmlDeviceGetTotalEnergyConsumption, handle),
        needs=_recovery(nvml, handle),
    )


def _recovery(nvml: Nvml, handle: Handle) -> str | None:
    try:
        [field] = nvml.nvmlDeviceGetFieldValues(handle, [nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    except nvml.NVMLError:  # a driver older than the field
        return None
    return None if field.nvmlReturn else _RECOVERIES.get(field.value.uiVal)
