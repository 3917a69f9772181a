"""The classic resources of KubeVirt's virt-handler that are one device node each."""

from collections.abc import Collection

from dra_driver.model.devices import ClassicResource
from dra_driver.sdk.interface import Grant

# For these resources alone: claims get a hypervisor from the hypervisor kind.
HYPERVISORS = {"kubevirt-kvm": "/dev/kvm", "kubevirt-mshv": "/dev/mshv"}
# Under cgroup v2, an old runc fails access(2) on a node without "m", and libvirt then gives up.
PERMISSIONS = "rwm"

_PREFIX = "devices.kubevirt.io/"
# KubeVirt's names, to our devices. It serves the second group only where it is configured to.
_USUAL = {"kvm": "kubevirt-kvm", "tun": "tun", "vhost-net": "vhost-net"}
_IF_PRESENT = {"mshv": "kubevirt-mshv", "vhost-vsock": "vsock"}


def resources(present: Collection[str], count: int) -> list[ClassicResource]:
    """As KubeVirt serves them: with no CDI name, so a node has the host's owner and mode."""
    return [
        ClassicResource(
            _PREFIX + name,
            f"kubevirt-{name}.sock",
            {f"{name}{number}": device for number in range(count) if device in present},
        )
        for name, device in (_USUAL | _IF_PRESENT).items()
        if name in _USUAL or device in present
    ]


def is_asked_for(grant: Grant) -> bool:
    return (grant.resource or "").startswith(_PREFIX)
