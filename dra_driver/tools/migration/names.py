"""The names that a migration makes up, and the request that stands for each classic resource.

Values and workloads are migrated in separate runs, which must arrive at the same names.
"""

import re
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace
from itertools import count

from dra_driver.infra.schema import validate
from dra_driver.kinds.host_devices.settings import HostDeviceSettings
from dra_driver.model.devices import device_of_slot
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import DRIVER, is_object_name, label_for, shortened

# generic-device-plugin's default domain before release 0.2.0, and since.
OLD_DOMAIN, NEW_DOMAIN = "squat.ai", "devic.es"

_MAX_STEM_LENGTH = 40  # leaves room in a DNS label for what is put around it

_HOST_DEVICE = "a hostDevices entry without a count"


def unused_name(stem: str, taken: Container[str]) -> str:
    """The first of stem, stem-2, stem-3 and so on that is not taken."""
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in taken)


def label_from(text: str, taken: Container[str], default: str = "") -> str:
    """An unused DNS label of the text's words."""
    words = "-".join(re.findall("[a-z0-9]+", text.lower())) or default
    return unused_name(shortened(words, _MAX_STEM_LENGTH), taken)


def entry_name(resource: str, taken: Collection[str] = ()) -> str:
    """A `hostDevices` entry's name: the resource's last part, unless a kind or entry has that."""
    device = "-".join(re.findall("[a-z0-9-]+", resource.rpartition("/")[2].lower()))
    for stem in (device, f"host-{device}"):
        if _is_free(name := shortened(stem, _MAX_STEM_LENGTH), taken):
            return name
    return label_for("host", resource, _MAX_STEM_LENGTH)


def _is_free(name: str, taken: Collection[str]) -> bool:
    """The slots of a shared entry `video` are `video-0` and so on, so those names clash too."""
    if name in taken or device_of_slot(name) in taken or name in map(device_of_slot, taken):
        return False
    try:
        validate(HostDeviceSettings, {"name": name, "paths": ["/dev/null"]})
    except InputError:
        return False
    return True


@dataclass(frozen=True)
class Target:
    """What a classic resource is as a request in a claim."""

    name: str  # of the request and the claim
    device_class: str
    exclusive_kind: str = ""  # set where the kind keeps to one route, and so needs serve: dra
    shared: bool = False  # whether one device may meet several requests
    attribute: tuple[str, str] | None = None  # one that it must have
    counts_threads: bool = False
    caveat: str = ""


def _of_kind(
    name: str, exclusive_kind: str = "", *, shared: bool = False, caveat: str = ""
) -> Target:
    return Target(name, f"{name}.{DRIVER}", exclusive_kind, shared, caveat=caveat)


_VSOCK = _of_kind("vsock", shared=True, caveat="its nodes need vsock: true under kinds.vm")
_TARGETS = {
    "hyperlight.dev/hypervisor": Target("hypervisor", DRIVER, shared=True),
    "devices.kubevirt.io/kvm": _of_kind("kvm", shared=True),
    "devices.kubevirt.io/mshv": _of_kind("mshv", shared=True),
    "devices.kubevirt.io/vhost-vsock": _VSOCK,
    "devices.kubevirt.io/tun": _of_kind("tun", shared=True),
    "devices.kubevirt.io/vhost-net": _of_kind("vhost-net", shared=True),
    **{f"{DRIVER}/{name}": _of_kind(name, shared=True) for name in ("tun", "vhost-net")},
    f"{DRIVER}/vsock": _VSOCK,
    "aws.ec2.nitro/nitro_enclaves": _of_kind("nitro-enclave", "nitroEnclave"),
    "aws.ec2.nitro/nitro_enclaves_cpus": replace(
        _of_kind("nitro-core", "nitroCpu"), counts_threads=True
    ),
    "openshift.io/dpu": _of_kind(
        "dpu",
        "dpu",
        caveat="a network's resourceName annotation makes the resources injector add the limit "
        "again: turn that off for these pods",
    ),
    "nvidia.com/gpu": _of_kind(
        "gpu",
        "nvidiaGpu",
        caveat="it is now a whole GPU. If the name stood for a replica or a MIG instance, add "
        f"--resource nvidia.com/gpu=shared-gpu.{DRIVER}, or =mig.{DRIVER}",
    ),
    "nvidia.com/gpu.shared": _of_kind("shared-gpu", "nvidiaGpu", shared=True),
}


def usual_target(resource: str) -> Target | None:
    if mig := re.fullmatch(r"nvidia\.com/mig-((?:\d+c\.)?\d+g\.\d+gb)([-.a-z]*)", resource):
        return _mig(size=mig[1], suffix=mig[2])
    if resource.startswith((f"{OLD_DOMAIN}/", f"{NEW_DOMAIN}/")):
        return _of_kind(entry_name(resource), _HOST_DEVICE, shared=True)
    return _TARGETS.get(resource)


def is_of_replaced_system(resource: str) -> bool:
    """Whether its domain is that of a plugin that we replace. OpenShift's has SR-IOV NICs too."""
    domains = {name.partition("/")[0] for name in _TARGETS} - {DRIVER, "openshift.io"}
    return resource.partition("/")[0] in domains


def _mig(size: str, suffix: str) -> Target:
    shared = suffix.endswith(".shared")
    # NVIDIA's resource names have a dot where the profile has a plus.
    profile = size + re.sub(r"^\.", "+", suffix.removesuffix(".shared"))
    target = _of_kind("shared-mig" if shared else "mig", "nvidiaGpu", shared=shared)
    name = f"{target.name}-{re.sub('[^a-z0-9]+', '-', profile)}".strip("-")[:_MAX_STEM_LENGTH]
    return replace(target, name=name, attribute=("profile", profile))


class Targets:
    """All known resources, or those that `chosen` names, each as NAME or NAME=DEVICECLASS."""

    def __init__(self, chosen: Sequence[str] = ()) -> None:
        self._chosen = {entry.partition("=")[0]: _choice(entry) for entry in chosen}

    @property
    def are_chosen(self) -> bool:
        return bool(self._chosen)

    def get(self, resource: str) -> Target | None:
        return self._chosen.get(resource) if self._chosen else usual_target(resource)


def _choice(text: str) -> Target:
    resource, _, device_class = text.partition("=")
    known = usual_target(resource)
    if known and not device_class:
        return known
    if "/" not in resource or not is_object_name(device_class):
        form = f"example.com/fuse=fuse.{DRIVER}"
        raise InputError([f"--resource: {quoted(text)} needs its DeviceClass, as in {form}"])
    name = device_class.partition(".")[0][:_MAX_STEM_LENGTH].rstrip("-")
    if known:
        shared = known.shared or name.startswith("shared-")
        return replace(known, name=name, device_class=device_class, shared=shared, caveat="")
    return Target(name, device_class, _HOST_DEVICE, shared=True)
