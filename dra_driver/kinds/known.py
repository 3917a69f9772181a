"""What ties a DeviceClass to a classic name, and both to a key in the config, for `explain`.

No slice can say that of a device that is unhealthy, or served on the other route. It is a table,
since `explain` runs away from any node, and also tells of kinds that are off.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dra_driver.model.names import DRIVER, Json


@dataclass(frozen=True)
class KnownKind:
    key: str  # under `kinds:` in the config
    kind: str  # the devices' `kind` attribute
    classic_names: Sequence[str] = ()
    # How a container's log would name the paths and variables that it always gets.
    log_patterns: Sequence[str] = ()
    more_attributes: Mapping[str, str] = field(default_factory=dict)
    device: str = ""  # its name in Events, where the key has devices of several kinds
    switch: str = ""  # if it is only a further classic name: the setting that turns that on

    @property
    def attributes(self) -> dict[str, str]:
        return {"kind": self.kind, **self.more_attributes}

    def is_on(self, settings: Mapping[str, Json]) -> bool:
        return self.key in settings and bool(not self.switch or settings[self.key].get(self.switch))


def _hypervisor(name: str) -> KnownKind:
    return KnownKind(
        key="hypervisor",
        kind="hypervisor",
        classic_names=["hyperlight.dev/hypervisor"],
        log_patterns=[f"/dev/{name}", "HYPERLIGHT_"],
        more_attributes={"type": name},
        device=name,
    )


def _vm_device(name: str, path: str) -> KnownKind:
    return KnownKind("vm", name, [f"{DRIVER}/{name}"], [path], device=name)


def _for_kubevirt(kind: KnownKind) -> KnownKind:
    names = [f"devices.kubevirt.io/{kind.device}"]
    return replace(kind, key="vm", classic_names=names, switch="kubevirt")


_KVM = _hypervisor("kvm")
_TUN = _vm_device("tun", "/dev/net/tun")
_VHOST_NET = _vm_device("vhost-net", "/dev/vhost-net")
_NVIDIA_PATTERNS = ["/dev/nvidia", r"libcuda\.so", r"libnvidia-ml\.so"]
# Whether `ready` and the files exist is up to the Domain.
_DOMAIN_PATTERNS = [r"/run/domains(?!/[^/\s]+/(?:ready|files))", "DRA_DOMAIN_"]

SHIPPED = (
    _KVM,
    _hypervisor("mshv"),
    KnownKind("domain", "domain", log_patterns=_DOMAIN_PATTERNS),
    _TUN,
    _VHOST_NET,
    _vm_device("vsock", "/dev/vhost-vsock"),
    *map(_for_kubevirt, [_KVM, _TUN, _VHOST_NET]),
    KnownKind("nitroEnclave", "nitro-enclave", ["aws.ec2.nitro/nitro_enclaves"], ["/dev/nitro_"]),
    KnownKind("nitroCpu", "nitro-core", ["aws.ec2.nitro/nitro_enclaves_cpus"]),
    KnownKind("dpu", "dpu", ["openshift.io/dpu"]),
    KnownKind("nvidiaGpu", "gpu", ["nvidia.com/gpu"], _NVIDIA_PATTERNS),
    KnownKind("nvidiaGpu", "shared-gpu", ["nvidia.com/gpu.shared"], _NVIDIA_PATTERNS),
    KnownKind("nvidiaGpu", "mig", log_patterns=_NVIDIA_PATTERNS),
    KnownKind("nvidiaGpu", "shared-mig", log_patterns=_NVIDIA_PATTERNS),
)


def known_kinds(settings: Mapping[str, Json]) -> list[KnownKind]:
    """The shipped ones, and those that a config makes up: each `<key>.<name>` entry of a list."""
    kinds = list(SHIPPED)
    for key, entry in settings.items():
        if name := key.partition(".")[2]:
            classic_name = entry.get("classicName")
            kinds.append(KnownKind(key, name, [classic_name] if classic_name else []))
    return kinds
