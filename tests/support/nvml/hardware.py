"""GPUs as the stand-in library describes them."""

import uuid
from dataclasses import dataclass, field

import pynvml

MIB = 2**20
GIB = 2**30
SWITCH = "FFFFFFFF:FF:FF.0"  # what NVML gives as the far end of a link to an NVSwitch


@dataclass
class Fabric:
    cluster: str = "11111111-2222-3333-4444-555555555555"
    clique: int = 7
    state: int = pynvml.NVML_GPU_FABRIC_STATE_COMPLETED
    status: int = pynvml.NVML_SUCCESS


@dataclass
class Mig:
    gi: int
    slices: int = 1
    mebibytes: int = 4864
    ci: int = 0
    compute_slices: int | None = None  # None: all of the GPU instance's
    profile: int = pynvml.NVML_GPU_INSTANCE_PROFILE_1_SLICE


@dataclass
class Gpu:
    """An A100 by default. `number` gives it its UUID, its minor and its PCI address."""

    number: int
    name: str = "NVIDIA A100-SXM4-40GB"
    memory: int | None = 40 * GIB
    architecture: int = pynvml.NVML_DEVICE_ARCH_AMPERE
    capability: str = "8.0"
    migs: list[Mig] | None = None  # None: MIG is off
    numa: int = 0
    switch: int | None = None  # GPUs with the same number are under one PCIe switch
    links: list[str] = field(default_factory=list)  # the PCI address at each NVLink's far end
    fabric: Fabric | None = None  # None: not supported
    energy: int | None = 5_000_000
    recovery_action: int | None = pynvml.NVML_GPU_RECOVERY_ACTION_NONE
    events: int | None = pynvml.nvmlEventTypeXidCriticalError | pynvml.nvmlEventTypePState
    error: int | None = None  # what every call about this GPU returns

    @property
    def uuid(self):
        return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(self.number))}"

    @property
    def bus(self):
        return f"00000000:{0x1A + self.number:02X}:00.0"

    def mig_uuid(self, index):
        mig = self.migs[index]
        return f"MIG-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.number}/{mig.gi}/{mig.ci}')}"

    def ancestor(self, other):
        if self.switch is not None and self.switch == other.switch:
            return pynvml.NVML_TOPOLOGY_SINGLE
        return pynvml.NVML_TOPOLOGY_NODE if self.numa == other.numa else pynvml.NVML_TOPOLOGY_SYSTEM

    def description(self, gpus):
        keys = {
            "uuid": self.uuid,
            "name": self.name,
            "minor": self.number,
            "bus": self.bus,
            "memory": self.memory,
            "architecture": self.architecture,
            "capability": self.capability,
            "energy": self.energy,
            f"field{pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION}": self.recovery_action,
            "events": self.events,
            "fail": self.error,
            "mig": None if self.migs is None else 1,
        }
        if fabric := self.fabric:
            cluster = uuid.UUID(fabric.cluster).hex
            keys["fabric"] = f"{fabric.state} {fabric.status} {fabric.clique} {cluster}"
        keys |= {f"link{link}": bus for link, bus in enumerate(self.links)}
        keys |= {f"ancestor{index}": self.ancestor(other) for index, other in enumerate(gpus)}
        for index, mig in enumerate(self.migs or []):
            own = {
                "uuid": self.mig_uuid(index),
                "gi": mig.gi,
                "ci": mig.ci,
                "profile": mig.profile,
                "memory": mig.mebibytes * MIB,
                "shape": f"{mig.slices} {mig.compute_slices or mig.slices} {mig.mebibytes}",
            }
            keys |= {f"mig{index}.{key}": value for key, value in own.items()}
        return keys
