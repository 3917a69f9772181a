from dataclasses import replace

from dra_driver.kinds.description import HOST_DEV, DeviceType, KindDescription, WhenSet
from dra_driver.kinds.host_devices.description import DESCRIPTION as HOST_DEVICES
from dra_driver.kinds.hypervisor.description import KVM
from dra_driver.model.names import DRIVER

DEVICE_NODES = {"tun": "/dev/net/tun", "vhost-net": "/dev/vhost-net", "vsock": "/dev/vhost-vsock"}

_TYPES = {
    name: DeviceType(
        {"kind": name},
        device_class=f"{name}.{DRIVER}",
        classic_name=f"{DRIVER}/{name}",
        log_patterns=[path],
        device_name=name,
    )
    for name, path in DEVICE_NODES.items()
}
_KUBEVIRT_TYPES = [
    replace(device, device_class="", classic_name=f"devices.kubevirt.io/{device.device_name}")
    for device in (KVM, _TYPES["tun"], _TYPES["vhost-net"])
]

DESCRIPTION = KindDescription(
    device_types=list(_TYPES.values()),
    when_set=[WhenSet("kubevirt", device_types=_KUBEVIRT_TYPES)],
    host_paths=[HOST_DEV],
    # Its devices are ready-made host devices, so they leave the same files as those.
    classic_sockets=[
        *HOST_DEVICES.classic_sockets,
        *(f"kubevirt-{device.device_name}.sock" for device in _KUBEVIRT_TYPES),
    ],
    classic_cdi_specs=HOST_DEVICES.classic_cdi_specs,
)
