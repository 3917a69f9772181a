"""Every kind, by its key under `kinds:` in the config. The agent imports only those that are on."""

import logging
from dataclasses import dataclass
from pkgutil import resolve_name

from dra_driver.infra.parsing.schema import key_path, suggestion
from dra_driver.kinds.switches import ON_BY_DEFAULT as ON_BY_DEFAULT
from dra_driver.kinds.switches import SWITCHES as SWITCHES
from dra_driver.model.errors import InputError
from dra_driver.sdk.description import KindDescription
from dra_driver.sdk.interface import Kind
from dra_driver.sdk.settings import KindSettings

log = logging.getLogger(__name__)

KINDS = {
    "hypervisor": "dra_driver.kinds.hypervisor.kind:HypervisorKind",
    "domain": "dra_driver.kinds.domain.kind:DomainKind",
    "computeDomain": "dra_driver.kinds.compute_domain.kind:ComputeDomainKind",
    "vm": "dra_driver.kinds.vm.kind:VmKind",
    "tap": "dra_driver.kinds.tap.kind:TapKind",
    "vfio": "dra_driver.kinds.vfio.kind:VfioKind",
    "hostDevices": "dra_driver.kinds.host_devices.kind:HostDeviceKind",
    "nitroEnclave": "dra_driver.kinds.nitro.enclave:NitroEnclaveKind",
    "nitroCpu": "dra_driver.kinds.nitro.cpu:NitroCpuKind",
    "dpu": "dra_driver.kinds.dpu.kind:DpuKind",
    "nvidiaGpu": "dra_driver.kinds.nvidia_gpu.kind:NvidiaGpuKind",
}


@dataclass(frozen=True)
class KindConfig:
    """A kind that is on."""

    kind: type[Kind]
    settings: KindSettings


def kind_keys() -> list[str]:
    """Return the keys of the built-in kinds, and then those of the installed packages' kinds."""
    # Imported here, because an agent that runs only built-in kinds never looks at packages.
    from dra_driver.kinds.entry_points import installed_kinds

    return [*KINDS, *installed_kinds(reserved=frozenset(KINDS))]


def check_key(key: str) -> None:
    """Raise InputError unless the key names a kind. This imports no kind."""
    if key not in KINDS and key not in kind_keys():
        fault = f"unknown kind: {suggestion(str(key), kind_keys())}"
        raise InputError([f"{key_path(['kinds', key])}: {fault}"])


def load_kind(key: str) -> type[Kind]:
    """Import a kind. Raises InputError if there is none with this key, or its package is broken."""
    if key in KINDS:
        kind: type[Kind] = resolve_name(KINDS[key])
        return kind
    from dra_driver.kinds.entry_points import installed_kinds, load_installed_kind

    check_key(key)
    return load_installed_kind(key, installed_kinds(reserved=frozenset(KINDS))[key])


def load_all_kinds() -> dict[str, type[Kind]]:
    """Import every kind, for commands that also deal with kinds that are off."""
    kinds = {}
    for key in kind_keys():
        try:
            kinds[key] = load_kind(key)
        except InputError as error:
            log.warning("leaving out %s", error)
    return kinds


def description_of(kind: type[Kind]) -> KindDescription:
    return kind.description or KindDescription()
