"""A GPU's MIG instances, under the profile names that NVIDIA's tools give them."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

from dra_driver.kinds.nvidia_gpu.hardware import Gpu, Mig
from dra_driver.sdk.nvidia.nvml import Handle, Nvml
from dra_driver.sdk.nvidia.readings import UNSUPPORTED, OptionalReadings

_MAX_INSTANCES = 7  # on every GPU so far

# By NVML_GPU_INSTANCE_PROFILE_*.
_SUFFIXES = {
    **dict.fromkeys((0x7, 0x8), "+me"),
    **dict.fromkeys((0xA, 0xB, 0xC, 0x11), "+gfx"),
    **dict.fromkeys((0xD, 0xE), "-me"),
    **dict.fromkeys((0xF, 0x10), "+me.all"),
}


def with_migs(nvml: Nvml, gpu: Gpu, handle: Handle, last: Gpu, readings: OptionalReadings) -> Gpu:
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
