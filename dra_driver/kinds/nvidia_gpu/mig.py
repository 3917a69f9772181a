"""A GPU's MIG instances, under the profile names that NVIDIA's tools give them."""

import math
from contextlib import suppress

from dra_driver.kinds.nvidia.nvml import Handle, Nvml, if_supported
from dra_driver.kinds.nvidia_gpu.hardware import Mig

# By NVML_GPU_INSTANCE_PROFILE_*.
_SUFFIXES = {
    **dict.fromkeys((0x7, 0x8), "+me"),
    **dict.fromkeys((0xA, 0xB, 0xC, 0x11), "+gfx"),
    **dict.fromkeys((0xD, 0xE), "-me"),
    **dict.fromkeys((0xF, 0x10), "+me.all"),
}


def read_migs(nvml: Nvml, gpu: Handle) -> tuple[Mig, ...] | None:
    mode = if_supported(nvml.nvmlDeviceGetMigMode, gpu)
    if not mode or mode[0] != nvml.NVML_DEVICE_MIG_ENABLE:
        return None
    suffixes, migs = _suffixes_by_id(nvml, gpu), []
    total = nvml.nvmlDeviceGetMemoryInfo(gpu).total
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with suppress(nvml.NVMLError_NotFound):  # an empty place, or one emptied just now
            handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)
            number = nvml.nvmlDeviceGetGpuInstanceId(handle)
            instance = nvml.nvmlGpuInstanceGetInfo(nvml.nvmlDeviceGetGpuInstanceById(gpu, number))
            shape = nvml.nvmlDeviceGetAttributes(handle)
            slices, memory = shape.gpuInstanceSliceCount, shape.memorySizeMB * 2**20
            name = profile_name(shape.computeInstanceSliceCount, slices, memory, total)
            mig = Mig(
                index=index,
                uuid=nvml.nvmlDeviceGetUUID(handle),
                gpu_instance=number,
                compute_instance=nvml.nvmlDeviceGetComputeInstanceId(handle),
                profile=name + suffixes.get(instance.profileId, ""),
                memory=memory,
            )
            migs.append(mig)
    return tuple(migs)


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
