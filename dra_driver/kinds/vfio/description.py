from dataclasses import replace

from dra_driver.model.names import DRIVER
from dra_driver.sdk.description import (
    HOST_DEV,
    HOST_SYS,
    DeviceType,
    HostPath,
    KindDescription,
    WhenSet,
)

_NAMED = DeviceType({"kind": "vfio", "name": "{name}"}, classic_name="{classicName}")

DESCRIPTION = KindDescription(
    device_types=[
        DeviceType(
            {"kind": "vfio"},
            device_class=f"vfio.{DRIVER}",
            log_patterns=["/dev/vfio", "DRA_VFIO_", "PCI_RESOURCE_"],
        )
    ],
    when_set=[
        WhenSet("devices.classicName", device_types=[_NAMED]),
        # Drivers are changed through sysfs. The node's mounts and addresses are read from /proc.
        WhenSet(
            "devices.bind",
            host_paths=[replace(HOST_SYS, writable=True), HostPath("proc", "/proc")],
            privileged=True,
        ),
    ],
    host_paths=[HOST_DEV, HOST_SYS],
    classic_sockets=["dra-vfio.*.sock"],
    classic_cdi_specs=[f"{DRIVER}-vfio-*.json"],
)
