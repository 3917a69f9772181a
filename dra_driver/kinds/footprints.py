"""What the kinds leave outside the driver's own directory, for `dra-driver clear-node`.

It is a table, since a node is cleared with no config, and perhaps with its hardware gone. The
plugins that we replace use most of these names too, so a name alone does not make a file ours.
"""

from dataclasses import dataclass

from dra_driver.kinds.compute_domain.description import LABEL, MARKER
from dra_driver.kinds.compute_domain.kind import ComputeDomainKind
from dra_driver.model.names import DRIVER

DRIVERS = (DRIVER, ComputeDomainKind.driver)
CLASSIC_SPECS = ("hyperlight.json", f"{DRIVER}-host-*.json", "k8s.device-plugin.nvidia.com-*.json")
CLASSIC_SOCKETS = (
    "hyperlight.sock",
    "dra-*_*.sock",
    f"dra-*-{'[0-9a-f]' * 8}.sock",  # a long classicName is cut, and ends in a digest
    "kubevirt-kvm.sock",
    "kubevirt-tun.sock",
    "kubevirt-vhost-net.sock",
    "nitro_enclaves.sock",
    "nitro_enclaves_cpus.sock",
    "sriovNet.sock",
    "nvidia-gpu*.sock",
    "nvidia-mig-*.sock",
)


@dataclass(frozen=True)
class MarkedLabel:
    """A Node's label. It is ours while it has the value in a file of that driver's state."""

    key: str
    driver: str
    marker: str


LABELS = (MarkedLabel(LABEL, ComputeDomainKind.driver, MARKER),)
