"""The GPUs, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dra_driver.model.devices import Version


@dataclass(frozen=True)
class Mig:
    index: int
    uuid: str
    gpu_instance: int
    compute_instance: int
    profile: str | None  # such as 1g.5gb or 1c.2g.10gb+me; None if it can't be read
    memory: int | None
    error: str | None = None  # why it does not answer; the rest is then as it was last seen


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    product: str | None
    minor: int | None = None  # None: Tegra or WSL, which have no node for each GPU
    address: str | None = None  # on the PCI bus, as sysfs spells it
    architecture: str | None = None
    capability: Version | None = None
    memory: int | None = None
    numa_node: int | None = None
    pcie_root: str | None = None
    migs: tuple[Mig, ...] | None = None  # None: MIG is off
    unknown_migs: tuple[str, ...] = ()  # errors from instances that have never answered
    closeness: Mapping[str, int] = field(default_factory=dict)  # to the others, by UUID

    energy: int | None = None  # used since it was last reset
    error: str | None = None  # why it does not answer; the rest is then as it was last seen
    needs: str | None = None  # what the driver says it takes to recover


@dataclass(frozen=True)
class Hardware:
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None  # its version; None if NVML does not tell it
    cuda: Version | None = None
    unknown: tuple[str, ...] = ()  # errors from GPUs that have never answered
    platform: str | None = None  # "Tegra" or "WSL", whose one device is not probed


TEGRA = Hardware((Gpu(0, "tegra", "Tegra"),), platform="Tegra")
# WSL reaches every GPU through one node, so NVIDIA's plugin offers them as one device.
WSL = Hardware((Gpu(0, "all", "WSL"),), platform="WSL")
WSL_NODE = "/dev/dxg"
