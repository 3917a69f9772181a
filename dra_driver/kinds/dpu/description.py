from dra_driver.model.names import DRIVER
from dra_driver.sdk.description import HOST_SYS, DeviceType, HostPath, KindDescription

DPU = "openshift.io/dpu"
CLASSIC_SOCKET = "sriovNet.sock"
_DAEMON_DIRECTORY = "/var/run/dpu-daemon"
VENDOR_SOCKET = f"{_DAEMON_DIRECTORY}/vendor-plugin/vendor-plugin.sock"

DESCRIPTION = KindDescription(
    device_types=[DeviceType({"kind": "dpu"}, device_class=f"dpu.{DRIVER}", classic_name=DPU)],
    host_paths=[
        HOST_SYS,
        # Not the socket's own directory, which the vendor plugin replaces as it starts.
        HostPath("dpu", _DAEMON_DIRECTORY, "DirectoryOrCreate", follows_setting="socket"),
    ],
    classic_sockets=[CLASSIC_SOCKET],
)
