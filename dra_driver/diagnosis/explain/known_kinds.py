"""What ties a DeviceClass to a classic name, and both to a key in the agent's config.

A device that is unhealthy, or served on the other route, is in no slice that could say.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dra_driver.diagnosis.explain.cel.dialect import BeyondUsError, MissingKeyError
from dra_driver.diagnosis.explain.cel.selectors import selects, view_of
from dra_driver.diagnosis.explain.devices import Published
from dra_driver.diagnosis.explain.requests import Wish, expressions
from dra_driver.kinds.classes import classes_of
from dra_driver.model.names import DRIVER, Json


@dataclass(frozen=True)
class KnownKind:
    key: str  # under `kinds:` in the config
    kind: str
    classic_names: Sequence[str] = ()
    signs: Sequence[str] = ()  # patterns for the paths and variables that its containers always get
    narrowed: Mapping[str, str] = field(default_factory=dict)  # further attributes
    device: str = ""  # its name in Events, where the key has devices of several kinds
    switch: str = ""  # if it is only a further classic name: the setting that turns that on

    @property
    def attributes(self) -> dict[str, str]:
        return {"kind": self.kind, **self.narrowed}

    def is_on(self, settings: Mapping[str, Json]) -> bool:
        return self.key in settings and bool(not self.switch or settings[self.key].get(self.switch))

    def is_among(self, devices: Iterable[Published]) -> bool:
        ours = (device for device in devices if device.driver == DRIVER)
        return any(self.attributes.items() <= device.attributes.items() for device in ours)

    def is_in(self, class_name: str, spec: Json | None) -> bool:
        """By the class's selectors, or by its name for a user who may not read those."""
        if self.switch:
            return False
        if spec is None:
            return class_name in classes_of(self.attributes)
        fields = {"attributes": {key: {"string": text} for key, text in self.attributes.items()}}
        selectors = expressions(spec)
        ours = any(DRIVER in selector for selector in selectors)
        return ours and all(_may_select(selector, fields) for selector in selectors)


def _may_select(selector: str, fields: Json) -> bool:
    try:
        return selects(selector, view_of(DRIVER, fields))
    except (BeyondUsError, MissingKeyError):
        return True  # it turns on what only the real device has


def _hypervisor(name: str) -> KnownKind:
    names, signs = ["hyperlight.dev/hypervisor"], [f"/dev/{name}", "HYPERLIGHT_"]
    return KnownKind("hypervisor", "hypervisor", names, signs, {"type": name}, name)


def _around_a_vm(name: str, path: str) -> KnownKind:
    return KnownKind("vm", name, [f"{DRIVER}/{name}"], [path], device=name)


def _for_kubevirt(kind: KnownKind) -> KnownKind:
    names = [f"devices.kubevirt.io/{kind.device}"]
    return replace(kind, key="vm", classic_names=names, switch="kubevirt")


_KVM = _hypervisor("kvm")
_TUN, _VHOST_NET = _around_a_vm("tun", "/dev/net/tun"), _around_a_vm("vhost-net", "/dev/vhost-net")
_NVIDIA = ["/dev/nvidia", r"libcuda\.so", r"libnvidia-ml\.so"]
# Whether `ready` and the files exist is up to the Domain.
_DOMAIN = [r"/run/domains(?!/[^/\s]+/(?:ready|files))", "DRA_DOMAIN_"]
SHIPPED = (
    _KVM,
    _hypervisor("mshv"),
    KnownKind("domain", "domain", signs=_DOMAIN),
    _TUN,
    _VHOST_NET,
    _around_a_vm("vsock", "/dev/vhost-vsock"),
    *map(_for_kubevirt, [_KVM, _TUN, _VHOST_NET]),
    KnownKind("nitroEnclave", "nitro-enclave", ["aws.ec2.nitro/nitro_enclaves"], ["/dev/nitro_"]),
    KnownKind("nitroCpu", "nitro-core", ["aws.ec2.nitro/nitro_enclaves_cpus"]),
    KnownKind("dpu", "dpu", ["openshift.io/dpu"]),
    KnownKind("nvidiaGpu", "gpu", ["nvidia.com/gpu"], _NVIDIA),
    KnownKind("nvidiaGpu", "shared-gpu", ["nvidia.com/gpu.shared"], _NVIDIA),
    KnownKind("nvidiaGpu", "mig", signs=_NVIDIA),
    KnownKind("nvidiaGpu", "shared-mig", signs=_NVIDIA),
)


def kinds_in(
    wishes: Iterable[Wish], classes: Mapping[str, Json] | None, known: Iterable[KnownKind]
) -> list[KnownKind]:
    """Those that could meet one of the wishes."""
    specs = {wish.device_class: (classes or {}).get(wish.device_class) for wish in wishes}
    return [kind for kind in known if any(kind.is_in(*entry) for entry in specs.items())]


def kinds_named(resources: Container[str], known: Iterable[KnownKind]) -> list[KnownKind]:
    return [kind for kind in known if any(name in resources for name in kind.classic_names)]


def configured(settings: Mapping[str, Json]) -> list[KnownKind]:
    """The kinds that a config makes up: each entry of a list, under `<key>.<name>`."""
    return [
        KnownKind(key, key.partition(".")[2], [name] if (name := entry.get("classicName")) else [])
        for key, entry in settings.items()
        if "." in key
    ]
