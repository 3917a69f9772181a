"""Whether a hypervisor works, judged as deeply as the agent's privileges allow."""

import errno
import fcntl
import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from dra_driver.model.host import Host
from dra_driver.sdk.optional_readings import is_missing, log_failed_reading, read_optional

_KVM_NUMBERS = (10, 232)
_KVM_API_VERSION = 12
_KVM_GET_API_VERSION = 0xAE00
_KVM_CREATE_VM = 0xAE01
_KVM_CHECK_EXTENSION = 0xAE03
_KVM_CAP_NR_VCPUS = 9
_KVM_CAP_MAX_VCPUS = 66
_KVM_CAP_ARM_VM_IPA_SIZE = 165

# These tell of the agent's own confinement or limits, and not of the hypervisor's health.
_AGENTS_OWN_ERRORS = (
    errno.EPERM,
    errno.EACCES,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.EINTR,
)
_MODULES = {"kvm": "kvm_intel or kvm_amd", "mshv": "mshv_root"}


@dataclass(frozen=True)
class Verdict:
    problem: str | None = None
    probed: bool = False
    attributes: Mapping[str, int] = field(default_factory=dict)


def judge(host: Host, name: str) -> Verdict:
    path = f"/dev/{name}"
    numbers = host.character_device(path)
    if numbers is None:
        state = "is not a character device" if host.exists(path) else "is gone"
        return Verdict(f"{path} {state}: load the {_MODULES[name]} module again")
    if name == "kvm" and numbers != _KVM_NUMBERS:
        return _judge_by_sysfs(host, name, numbers)  # KVM's ioctls go to no other driver
    try:
        descriptor = os.open(host.path(path), os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        if error.errno not in _AGENTS_OWN_ERRORS:
            return Verdict(f"{path} can't be opened ({error.strerror}): load {_MODULES[name]}")
        if not isinstance(error, PermissionError):  # which is usual for an unprivileged agent
            log_failed_reading(path, error.strerror)
        return _judge_by_sysfs(host, name, numbers)
    try:
        return _probe_kvm(descriptor) if name == "kvm" else Verdict(probed=True)
    except OSError as error:
        if error.errno not in _AGENTS_OWN_ERRORS:
            return Verdict(f"{path} can't create a VM ({error.strerror}): see the kernel's log")
        log_failed_reading(path, error.strerror)
        return _judge_by_sysfs(host, name, numbers)
    finally:
        os.close(descriptor)


def _judge_by_sysfs(host: Host, name: str, numbers: tuple[int, int]) -> Verdict:
    """A device node can outlive its driver. The kernel lists the drivers that are loaded."""
    registered = read_optional(host.path(f"/sys/class/misc/{name}/dev"))
    node = "{}:{}".format(*numbers)
    if registered is None and _is_unregistered(host, name):
        return Verdict(f"/dev/{name} has no driver behind it: load the {_MODULES[name]} module")
    if registered and registered != node:
        return Verdict(f"/dev/{name} is device {node}, not the driver's {registered}: recreate it")
    return Verdict()


def _is_unregistered(host: Host, name: str) -> bool:
    if not (host.exists("/sys/class/misc") and is_missing(host.path(f"/sys/class/misc/{name}"))):
        return False
    listed = read_optional(host.path("/proc/misc"), if_absent="")
    return listed is not None and name not in listed.split()


@retry(retry=retry_if_exception_type(InterruptedError), stop=stop_after_attempt(5), reraise=True)
def _probe_kvm(kvm: int) -> Verdict:
    """Ask the version, then create and close an empty VM. No guest runs."""
    version = fcntl.ioctl(kvm, _KVM_GET_API_VERSION)
    if version != _KVM_API_VERSION:
        return Verdict(f"/dev/kvm has API version {version}, and VMMs need {_KVM_API_VERSION}")

    # On Arm the VM's type is its address size, and not every host takes the default. Elsewhere 0.
    os.close(fcntl.ioctl(kvm, _KVM_CREATE_VM, _capability(kvm, _KVM_CAP_ARM_VM_IPA_SIZE) or 0))
    attributes = {"apiVersion": version}
    if (max_vcpus := _capability(kvm, _KVM_CAP_MAX_VCPUS)) is not None:
        attributes["maxVcpus"] = max_vcpus or _capability(kvm, _KVM_CAP_NR_VCPUS) or 4
    return Verdict(probed=True, attributes=attributes)


def _capability(kvm: int, number: int) -> int | None:
    try:
        return fcntl.ioctl(kvm, _KVM_CHECK_EXTENSION, number)
    except OSError as error:
        log_failed_reading(f"KVM's capability {number}", error.strerror)
        return None
