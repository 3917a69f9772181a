from dra_driver.model.names import DRIVER
from dra_driver.sdk.description import HOST_DEV, HOST_SYS, DeviceType, HostPath, KindDescription

HYPERLIGHT = "hyperlight.dev/hypervisor"
CLASSIC_SOCKET = "hyperlight.sock"
CLASSIC_CDI_SPEC = "hyperlight.json"
PROBED_ATTRIBUTES = frozenset({"apiVersion", "maxVcpus"})  # only from an agent that opens /dev/kvm


def _hypervisor(name: str) -> DeviceType:
    return DeviceType(
        {"kind": "hypervisor", "type": name},
        device_class=f"{name}.{DRIVER}",
        log_patterns=[
            f"/dev/{name}",
            f"{name.upper()} kernel module",
            "HYPERLIGHT_",
            "No Hypervisor",
        ],
        device_name=name,
    )


KVM = _hypervisor("kvm")
MSHV = _hypervisor("mshv")

DESCRIPTION = KindDescription(
    device_types=[
        DeviceType({"kind": "hypervisor"}, device_class=DRIVER, classic_name=HYPERLIGHT),
        KVM,
        MSHV,
    ],
    host_paths=[HOST_DEV, HOST_SYS, HostPath("cpuinfo", "/proc/cpuinfo", "File")],
    classic_sockets=[CLASSIC_SOCKET],
    classic_cdi_specs=[CLASSIC_CDI_SPEC],
    on_by_default=True,
)
