"""Every kind, by its key under `kinds:` in the config. A kind that is off is never imported."""

from dataclasses import dataclass
from pkgutil import resolve_name

from dra_driver.kinds.interface import Kind
from dra_driver.kinds.settings import KindSettings

KINDS = {
    "hypervisor": "dra_driver.kinds.hypervisor.kind:HypervisorKind",
    "domain": "dra_driver.kinds.domain.kind:DomainKind",
    "computeDomain": "dra_driver.kinds.compute_domain.kind:ComputeDomainKind",
    "vm": "dra_driver.kinds.vm.kind:VmKind",
    "hostDevices": "dra_driver.kinds.host_devices.kind:HostDeviceKind",
    "nitroEnclave": "dra_driver.kinds.nitro.enclave:NitroEnclaveKind",
    "nitroCpu": "dra_driver.kinds.nitro.cpu:NitroCpuKind",
    "dpu": "dra_driver.kinds.dpu.kind:DpuKind",
    "nvidiaGpu": "dra_driver.kinds.nvidia_gpu.kind:NvidiaGpuKind",
}
ON_BY_DEFAULT = ("hypervisor", "domain")
# Variables of the replaced plugins that turn a kind on or off, whatever the file says.
SWITCHES = {"nitroCpu": "ENCLAVE_CPU_ADVERTISEMENT"}


@dataclass(frozen=True)
class KindConfig:
    """A kind that is on."""

    kind: type[Kind]
    settings: KindSettings


def load_kind(key: str) -> type[Kind]:
    kind: type[Kind] = resolve_name(KINDS[key])
    return kind
