"""What the host's processor can do for a hypervisor."""

import platform

from dra_driver.kinds.hypervisor import fingerprint
from dra_driver.model.devices import Attribute
from dra_driver.model.host import Host
from dra_driver.sdk.optional_readings import log_failed_reading, read_optional

_MAX_ATTRIBUTE_BYTES = 64
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # as in kubernetes.io/arch
_ARM_VENDORS = {"0x41": "ARM", "0x4e": "NVIDIA", "0x51": "Qualcomm", "0xc0": "Ampere"}


def _first_cpu(host: Host) -> dict[str, str] | None:
    # Only the first entry: reading all of it makes the kernel interrupt every CPU.
    fields: dict[str, str] = {}
    path = host.path("/proc/cpuinfo")
    try:
        with path.open(errors="replace") as cpuinfo:
            for line in cpuinfo:
                key, colon, value = line.partition(":")
                if not colon:
                    break
                fields[key.strip()] = value.strip()
    except OSError as error:
        log_failed_reading(str(path), error.strerror)
        return None
    return fields


def attributes(host: Host, hypervisor: str) -> dict[str, Attribute]:
    """One is left out only if its file can't be read: a selector that reads it is then an error."""
    found: dict[str, Attribute] = {
        "type": hypervisor,
        "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "kernelVersion": _fit(platform.release()),  # a container has the host's kernel
    }
    if (nested := hypervisor == "kvm" and _allows_nesting(host)) is not None:
        found["nested"] = nested
    if (cpu := _first_cpu(host)) is not None:
        implementer = cpu.get("CPU implementer", "unknown")
        vendor = cpu.get("vendor_id") or _ARM_VENDORS.get(implementer, implementer)
        found["cpuVendor"] = vendor[:16]
        found["virtualized"] = "hypervisor" in cpu.get("flags", "").split()
        found["cpuModel"] = _fit(_model(cpu, vendor))
        digest = nested is not None and fingerprint.of(cpu, hypervisor, platform.release(), nested)
        if digest:
            found["cpuFingerprint"] = digest
    return found


def _model(cpu: dict[str, str], vendor: str) -> str:
    """Arm's kernel knows only a part number, such as 0xd0c for the Neoverse N1."""
    name = cpu.get("model name") or f"{vendor} {cpu.get('CPU part', '')}"
    return " ".join(name.split())


def _fit(text: str) -> str:
    return text.encode(errors="replace")[:_MAX_ATTRIBUTE_BYTES].decode(errors="ignore")


def _allows_nesting(host: Host) -> bool | None:
    paths = (host.path(f"/sys/module/kvm_{maker}/parameters/nested") for maker in ("intel", "amd"))
    values = {read_optional(path, if_absent="N") for path in paths}
    if values & {"Y", "1"}:
        return True
    return None if None in values else False


def why_no_hypervisor(host: Host) -> str:
    return f"no hypervisor: neither /dev/kvm nor /dev/mshv exists; {how_to_get_a_hypervisor(host)}"


def how_to_get_a_hypervisor(host: Host) -> str:
    flags = set((_first_cpu(host) or {}).get("flags", "").split())
    if not host.exists("/dev"):
        return f"{host.path('/dev')} does not exist: check --host-root"
    if flags & {"vmx", "svm"}:
        return f"load the {'kvm_intel' if 'vmx' in flags else 'kvm_amd'} module"
    if "hypervisor" in flags:
        return "this node is a VM: turn on nested virtualisation for it"
    return "turn on virtualisation in the firmware, and load the KVM module"
