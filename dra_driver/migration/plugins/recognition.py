"""Which plugin a DaemonSet runs. Images are often renamed, so other signs count too."""

from dra_driver.migration.plugins.compute_domain import COMPUTE_DOMAIN
from dra_driver.migration.plugins.generic import GENERIC
from dra_driver.migration.plugins.nvidia_gpu import NVIDIA_GPU
from dra_driver.migration.plugins.peer import Peer
from dra_driver.migration.plugins.process import program_of
from dra_driver.migration.plugins.simple import DPU, HYPERLIGHT, KUBEVIRT, NITRO
from dra_driver.migration.pods import Container, PodSpec

PEERS = (HYPERLIGHT, NITRO, DPU, NVIDIA_GPU, COMPUTE_DOMAIN, GENERIC, KUBEVIRT)

# Programs that share an image or a name with NVIDIA's plugin, and what becomes of their DaemonSets.
COMPANIONS = {
    "gpu-feature-discovery": "it stays: keep it, and the ConfigMap that it reads",
    "mps-control-daemon": "the chart runs its own where a pool has MPS: remove it with the plugin",
}


def companion_in(pod: PodSpec) -> str | None:
    names = {name for one in pod.containers for name in (program_of(one), one.name)}
    return next((fate for name, fate in COMPANIONS.items() if name in names), None)


def plugins_in(name: str, pod: PodSpec) -> list[tuple[Peer, Container]]:
    containers = [one for one in pod.containers if program_of(one) != "config-manager"]
    found = [(peer, one) for one in containers if (peer := _peer_of(one, pod))]
    if found:
        # A sidecar may have the plugin's image, or a name like its own.
        found.sort(key=lambda pair: _reaches_kubelet(pair[1], pod))
        return list({peer.name: (peer, one) for peer, one in found}.values())
    likely = [one for one in containers if len(containers) == 1 or _reaches_kubelet(one, pod)]
    return [(peer, one) for peer in PEERS for one in likely if peer.is_named_in(name)][:1]


def _peer_of(container: Container, pod: PodSpec) -> Peer | None:
    for text in (program_of(container), container.image, container.name):
        if peer := next((one for one in PEERS if one.is_named_in(text)), None):
            return peer
    variables = {one.name for one in container.env} if _reaches_kubelet(container, pod) else set()
    return next((one for one in PEERS if variables.intersection(one.variables)), None)


def _reaches_kubelet(container: Container, pod: PodSpec) -> bool:
    hosted = {one.name for one in pod.volumes if one.host_path}
    paths = [one.mount_path for one in container.volume_mounts if one.name in hosted]
    return any("kubelet" in path or "device-plugins" in path for path in paths)
