"""What all plugins' DaemonSets have in common: where they run, and which host paths they use."""

import posixpath

from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins.plugin import CDI_DIR, DEVICE_PLUGIN_DIR, Replacement
from dra_driver.tools.migration.plugins.process import Process
from dra_driver.tools.migration.pods import PodSpec, Toleration

_OPERATOR_LABEL = "nvidia.com/gpu.deploy.device-plugin"


def labels_of(pod: PodSpec, notes: Notes) -> dict[str, str]:
    labels = {key: value or "" for key, value in pod.node_selector.items()}
    if labels.get("kubernetes.io/os") == "linux":  # which every pool selects
        del labels["kubernetes.io/os"]
    if labels.pop(_OPERATOR_LABEL, None):
        notes.warn(
            f"it selects {_OPERATOR_LABEL}, which the GPU Operator changes to take the plugin off "
            "a node. The agent has to stay, so it selects nvidia.com/gpu.present"
        )
        labels["nvidia.com/gpu.present"] = "true"
    return labels


def settings_of(process: Process, replacement: Replacement) -> Json:
    """The keys of a pool, but for its nodes and kinds, where they are not the chart's defaults."""
    pod = process.pod
    settings: Json = {"tolerations": tolerations_of(pod)}
    if pod.priority_class_name not in ("", "system-node-critical"):
        settings["priorityClassName"] = pod.priority_class_name
    for context in (pod.security_context, process.container.security_context):
        if context and context.se_linux_options:
            settings["seLinuxOptions"] = context.se_linux_options
    directories = _directories(process, replacement)
    host_paths = _host_paths(process) | replacement.host_paths
    for path in (*directories.values(), *host_paths.values()):
        if not path.startswith("/") or path == "/":
            raise InputError([f"the host path {quoted(path)} should be an absolute path below /"])
    return settings | directories | ({"hostPaths": host_paths} if host_paths else {})


def tolerations_of(pod: PodSpec) -> list[Json]:
    return [_without_blanks(toleration) for toleration in pod.tolerations]


def _without_blanks(toleration: Toleration) -> Json:
    fields = toleration.model_dump(by_alias=True)
    return {key: value for key, value in fields.items() if value not in (None, "")}


def _directories(process: Process, replacement: Replacement) -> dict[str, str]:
    directories = {}
    if (cdi := process.on_host(replacement.cdi_dir)) and cdi not in (CDI_DIR, "/run/cdi"):
        directories["cdiDir"] = cdi
    if (plugins := process.on_host(replacement.plugin_dir)) and plugins != DEVICE_PLUGIN_DIR:
        root = posixpath.dirname(plugins)
        process.notes.warn(f"kubeletDir is taken to be {root}: check the kubelet's --root-dir")
        directories |= {"devicePluginDir": plugins, "kubeletDir": root}
    if replacement.kubelet_dir is not None:
        directories["kubeletDir"] = replacement.kubelet_dir
    return directories


def _host_paths(process: Process) -> dict[str, str]:
    """What the plugin sees in place of the host's own /dev and /sys."""
    mounted = {path: process.on_host(path) for path in ("/dev", "/sys")}
    return {path: source for path, source in mounted.items() if source and source != path}
