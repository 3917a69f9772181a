from dra_driver.model.names import DRIVER
from dra_driver.sdk.description import (
    HOST_DEV,
    HOST_ROOT,
    HOST_SYS,
    DeviceType,
    KindDescription,
    WhenSet,
)

_ENTRY = DeviceType(
    {"kind": "{name}"}, device_class=f"{{name}}.{DRIVER}", classic_name="{classicName}"
)

DESCRIPTION = KindDescription(
    when_set=[
        WhenSet("name", device_types=[_ENTRY]),
        WhenSet("searchHostRoot", host_paths=[HOST_ROOT]),
    ],
    host_paths=[HOST_DEV, HOST_SYS],
    classic_sockets=[
        "dra-*_*.sock",
        f"dra-*-{'[0-9a-f]' * 8}.sock",  # a long classicName is cut, and ends in a digest
    ],
    classic_cdi_specs=[f"{DRIVER}-host-*.json"],
    example_settings={"name": "fuse"},
)
