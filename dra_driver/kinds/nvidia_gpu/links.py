"""How close GPUs are, on the scale of NVIDIA's allocator: one NVLink beats any PCIe path."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dra_driver.kinds.nvidia_gpu.hardware import Gpu
from dra_driver.sdk.nvidia.nvml import Handle, Nvml
from dra_driver.sdk.nvidia.readings import OptionalReadings

_PER_LINK = 100
_SAME_BOARD = 60  # NVML's levels go from 0 for one board to 50 for different CPUs


def pci_address(info: Any) -> str:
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
            return pci_address(nvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link))
    return None
