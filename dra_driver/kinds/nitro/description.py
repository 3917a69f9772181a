from dra_driver.model.names import DRIVER
from dra_driver.sdk.description import HOST_DEV, HOST_SYS, DeviceType, KindDescription

ENCLAVES = "aws.ec2.nitro/nitro_enclaves"
ENCLAVES_SOCKET = "nitro_enclaves.sock"
CPUS = "aws.ec2.nitro/nitro_enclaves_cpus"
CPUS_SOCKET = "nitro_enclaves_cpus.sock"

ENCLAVE_DESCRIPTION = KindDescription(
    device_types=[
        DeviceType(
            {"kind": "nitro-enclave"},
            device_class=f"nitro-enclave.{DRIVER}",
            classic_name=ENCLAVES,
            log_patterns=["/dev/nitro_"],
        )
    ],
    # /sys is for the CPU kind, which its variable can turn on without the chart knowing.
    host_paths=[HOST_DEV, HOST_SYS],
    classic_sockets=[ENCLAVES_SOCKET],
)

CPU_DESCRIPTION = KindDescription(
    device_types=[
        DeviceType(
            {"kind": "nitro-core"},
            device_class=f"nitro-core.{DRIVER}",
            classic_name=CPUS,
            map_classic_name=False,  # the classic name counts threads, and a device is a whole core
        )
    ],
    host_paths=[HOST_SYS],
    classic_sockets=[CPUS_SOCKET],
    switch_variable="ENCLAVE_CPU_ADVERTISEMENT",
)
