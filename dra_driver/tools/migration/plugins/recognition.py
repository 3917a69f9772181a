"""Which plugin a DaemonSet runs. Images are often renamed, so other signs count too."""

import re

from dra_driver.tools.migration.plugins.command_line import program_of
from dra_driver.tools.migration.plugins.compute_domain import COMPUTE_DOMAIN
from dra_driver.tools.migration.plugins.generic import GENERIC
from dra_driver.tools.migration.plugins.nvidia_configs import CONFIG_MANAGER
from dra_driver.tools.migration.plugins.nvidia_gpu import NVIDIA_GPU
from dra_driver.tools.migration.plugins.plugin import Plugin
from dra_driver.tools.migration.plugins.simple import DPU, HYPERLIGHT, KUBEVIRT, NITRO
from dra_driver.tools.migration.pods import Container, PodSpec

KNOWN_PLUGINS = (HYPERLIGHT, NITRO, DPU, NVIDIA_GPU, COMPUTE_DOMAIN, GENERIC, KUBEVIRT)

# Programs that share an image or a name with NVIDIA's plugin, and what becomes of their DaemonSets.
_COMPANIONS = {
    "gpu-feature-discovery": "it stays: keep it, and the ConfigMap that it reads",
    "mps-control-daemon": "the chart runs its own where a pool has MPS: remove it with the plugin",
}


def advice_on_companion(pod: PodSpec) -> str | None:
    names = {
        name for container in pod.containers for name in (program_of(container), container.name)
    }
    return next((advice for name, advice in _COMPANIONS.items() if name in names), None)


def plugins_in(daemon_set_name: str, pod: PodSpec) -> list[tuple[Plugin, Container]]:
    """Each plugin once. The DaemonSet's name counts only if no container shows one."""
    containers = [
        container for container in pod.containers if program_of(container) != CONFIG_MANAGER
    ]
    found = [
        (plugin, container) for container in containers if (plugin := _plugin_of(container, pod))
    ]
    if found:
        # A sidecar may have the plugin's image or name. The one that reaches the kubelet wins.
        found.sort(key=lambda pair: _reaches_kubelet(pair[1], pod))
        return list({plugin.name: (plugin, container) for plugin, container in found}.values())
    plugin = _named_in(daemon_set_name)
    likely = [
        container
        for container in containers
        if len(containers) == 1 or _reaches_kubelet(container, pod)
    ]
    return [(plugin, likely[0])] if plugin and likely else []


def _named_in(text: str) -> Plugin | None:
    return next(
        (plugin for plugin in KNOWN_PLUGINS if re.search(plugin.name_pattern, text.lower())), None
    )


def _plugin_of(container: Container, pod: PodSpec) -> Plugin | None:
    for text in (program_of(container), container.image, container.name):
        if plugin := _named_in(text):
            return plugin
    variables = (
        {variable.name for variable in container.env} if _reaches_kubelet(container, pod) else set()
    )
    return next(
        (plugin for plugin in KNOWN_PLUGINS if variables.intersection(plugin.variables)), None
    )


def _reaches_kubelet(container: Container, pod: PodSpec) -> bool:
    hosted = {volume.name for volume in pod.volumes if volume.host_path}
    paths = [mount.mount_path for mount in container.volume_mounts if mount.name in hosted]
    return any("kubelet" in path or "device-plugins" in path for path in paths)
