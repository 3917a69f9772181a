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
    names = {name for one in pod.containers for name in (program_of(one), one.name)}
    return next((advice for name, advice in _COMPANIONS.items() if name in names), None)


def plugins_in(daemon_set_name: str, pod: PodSpec) -> list[tuple[Plugin, Container]]:
    """Each plugin once. The DaemonSet's name counts only if no container shows one."""
    containers = [one for one in pod.containers if program_of(one) != CONFIG_MANAGER]
    found = [(plugin, one) for one in containers if (plugin := _plugin_of(one, pod))]
    if found:
        # A sidecar may have the plugin's image or name. The one that reaches the kubelet wins.
        found.sort(key=lambda pair: _reaches_kubelet(pair[1], pod))
        return list({plugin.name: (plugin, one) for plugin, one in found}.values())
    plugin = _named_in(daemon_set_name)
    likely = [one for one in containers if len(containers) == 1 or _reaches_kubelet(one, pod)]
    return [(plugin, likely[0])] if plugin and likely else []


def _named_in(text: str) -> Plugin | None:
    return next((one for one in KNOWN_PLUGINS if re.search(one.name_pattern, text.lower())), None)


def _plugin_of(container: Container, pod: PodSpec) -> Plugin | None:
    for text in (program_of(container), container.image, container.name):
        if plugin := _named_in(text):
            return plugin
    variables = {one.name for one in container.env} if _reaches_kubelet(container, pod) else set()
    return next((one for one in KNOWN_PLUGINS if variables.intersection(one.variables)), None)


def _reaches_kubelet(container: Container, pod: PodSpec) -> bool:
    hosted = {one.name for one in pod.volumes if one.host_path}
    paths = [one.mount_path for one in container.volume_mounts if one.name in hosted]
    return any("kubelet" in path or "device-plugins" in path for path in paths)
