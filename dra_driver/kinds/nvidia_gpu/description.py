from dra_driver.model.names import DRIVER
from dra_driver.sdk.description import HOST_ROOT, DeviceType, KindDescription

CDI_VENDOR = "k8s.device-plugin.nvidia.com"


def _device_type(kind: str, classic_name: str = "") -> DeviceType:
    return DeviceType(
        {"kind": kind},
        device_class=f"{kind}.{DRIVER}",
        classic_name=classic_name,
        log_patterns=["/dev/nvidia", r"libcuda\.so", r"libnvidia-ml\.so"],
    )


# The chart's templates/nvidia-mps.yaml adds the MPS control daemon.
DESCRIPTION = KindDescription(
    device_types=[
        _device_type("gpu", "nvidia.com/gpu"),
        _device_type("mig"),
        _device_type("shared-gpu", "nvidia.com/gpu.shared"),
        _device_type("shared-mig"),
    ],
    host_paths=[HOST_ROOT],
    privileged=True,
    classic_sockets=["nvidia-gpu*.sock", "nvidia-mig-*.sock"],
    classic_cdi_specs=[f"{CDI_VENDOR}-*.json"],
    manifest_group="nvidia",
)
