"""What can be handed out, which is a GPU or one of its MIG instances, and in what mode."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dra_driver.sdk import Attribute, Device, Shared, Version, pci_identity
from dra_driver.sdk.hardware import PCI_BUS_ID, PCIE_ROOT

WSL_NODE = "/dev/dxg"
CONTROL_NODES = (
    "/dev/nvidiactl",
    "/dev/nvidia-uvm",
    "/dev/nvidia-uvm-tools",
    "/dev/nvidia-modeset",
)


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


class SharingMode(StrEnum):
    WHOLE = "whole"
    TIME_SLICED = "shared"
    MPS = "mps"


@dataclass(frozen=True)
class Unit:
    gpu: Gpu
    mig: Mig | None = None

    @property
    def uuid(self) -> str:
        return (self.mig or self.gpu).uuid

    @property
    def index(self) -> str:
        if self.gpu in WSL.gpus:
            return self.uuid
        return f"{self.gpu.index}:{self.mig.index}" if self.mig else str(self.gpu.index)

    def name(self, mode: SharingMode = SharingMode.WHOLE) -> str:
        """From the UUID, since an index passes to another GPU when one drops off the bus."""
        name = re.sub(r"[^a-z0-9]+", "-", self.uuid.lower())
        return name if mode is SharingMode.WHOLE else f"{name}-{mode}"


def units_of(hardware: Hardware) -> list[Unit]:
    return [Unit(gpu, mig) for gpu in hardware.gpus for mig in (None, *(gpu.migs or ()))]


@dataclass(frozen=True)
class Placement:
    """One unit in one mode."""

    unit: Unit
    mode: SharingMode = SharingMode.WHOLE
    replicas: int = 1
    resource: str | None = None  # None: it is not on the classic route
    claimable: bool = False

    @property
    def name(self) -> str:
        return self.unit.name(self.mode)

    @property
    def other_forms(self) -> list[str]:
        """The device names of the same unit in the other modes."""
        return [self.unit.name(mode) for mode in SharingMode if mode is not self.mode]

    @property
    def ids(self) -> list[str]:
        uuid = self.unit.uuid
        return (
            [uuid]
            if self.mode is SharingMode.WHOLE
            else [f"{uuid}::{n}" for n in range(self.replicas)]
        )

    @property
    def memory(self) -> int | None:
        """What a container may use. MPS alone divides it, in whole MiB."""
        whole = (self.unit.mig or self.unit.gpu).memory
        return (
            whole // self.replicas // 2**20 * 2**20
            if whole and self.mode is SharingMode.MPS
            else whole
        )

    def device(self, hardware: Hardware, problem: str | None) -> Device:
        gpu, mig, whole = self.unit.gpu, self.unit.mig, self.mode is SharingMode.WHOLE
        numbers = [int(number) for number in re.findall(r"[0-9]+", hardware.driver or "")]
        attributes: dict[str, Attribute | None] = {
            "uuid": self.unit.uuid,
            "index": gpu.index,
            "productName": gpu.product and gpu.product.encode()[:64].decode(errors="ignore"),
            "architecture": gpu.architecture,
            "cudaComputeCapability": gpu.capability,
            "driverVersion": Version(*numbers[:3]) if numbers else None,
            "cudaDriverVersion": hardware.cuda,
            "numaNode": gpu.numa_node,
            PCI_BUS_ID: gpu.address,
            PCIE_ROOT: gpu.pcie_root,
        }
        if mig:
            attributes |= {"profile": mig.profile, "parentUUID": gpu.uuid}
        if not whole:
            attributes["sharing"] = "mps" if self.mode is SharingMode.MPS else "time-slicing"
        # Replicas share a GPU with each other, but not with its other forms. So do MIG instances.
        own = f"gpu/{gpu.uuid}/{mig.uuid}" if mig else f"gpu/{gpu.uuid}"
        board = [pci_identity(gpu.address)] if gpu.address else []
        board += [] if gpu.minor is None else [f"/dev/nvidia{gpu.minor}"]
        alone = whole and not mig
        return Device(
            name=self.name,
            # A kind of its own keeps a replica from every claim for a whole GPU.
            kind=("" if whole else "shared-") + ("mig" if mig else "gpu"),
            attributes={key: value for key, value in attributes.items() if value is not None},
            capacity={"memory": self.memory} if self.memory else {},
            shared=None if whole else Shared(self.replicas),
            problem=problem,
            numa_node=gpu.numa_node,
            claimable=self.claimable,
            hardware=(own, *board) if alone else (own,),
            shares=(*CONTROL_NODES, *(() if alone else board)),
        )
