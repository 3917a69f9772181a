"""What the host's processor can do for a hypervisor."""

import platform

from dra_driver.model.devices import Attribute
from dra_driver.model.host import Host

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # as in kubernetes.io/arch
_ARM_VENDORS = {"0x41": "ARM", "0x4e": "NVIDIA", "0x51": "Qualcomm", "0xc0": "Ampere"}


def _first_cpu(host: Host) -> dict[str, str]:
    # Only the first entry: reading all of it makes the kernel interrupt every CPU.
    fields: dict[str, str] = {}
    try:
        with host.path("/proc/cpuinfo").open(errors="replace") as cpuinfo:
            for line in cpuinfo:
                key, colon, value = line.partition(":")
                if not colon:
                    break
                fields[key.strip()] = value.strip()
    except OSError:
        pass
    return fields


def attributes(host: Host, hypervisor: str) -> dict[str, Attribute]:
    """Each is always present, because a selector that reads a missing attribute is an error."""
    cpu = _first_cpu(host)
    implementer = cpu.get("CPU implementer", "unknown")
    nesting = (
        host.read(f"/sys/module/kvm_{maker}/parameters/nested") for maker in ("intel", "amd")
    )
    return {
        "type": hypervisor,
        "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "cpuVendor": (cpu.get("vendor_id") or _ARM_VENDORS.get(implementer, implementer))[:16],
        "nested": hypervisor == "kvm" and any(value in ("Y", "1") for value in nesting),
        "virtualized": "hypervisor" in cpu.get("flags", "").split(),
    }


def why_no_hypervisor(host: Host) -> str:
    return f"no hypervisor: neither /dev/kvm nor /dev/mshv exists; {how_to_get_a_hypervisor(host)}"


def how_to_get_a_hypervisor(host: Host) -> str:
    flags = set(_first_cpu(host).get("flags", "").split())
    if not host.exists("/dev"):
        return f"{host.path('/dev')} does not exist: check --host-root"
    if flags & {"vmx", "svm"}:
        return f"load the {'kvm_intel' if 'vmx' in flags else 'kvm_amd'} module"
    if "hypervisor" in flags:
        return "this node is a VM: turn on nested virtualisation for it"
    return "turn on virtualisation in the firmware, and load the KVM module"
