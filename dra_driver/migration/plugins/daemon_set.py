"""What all plugins' DaemonSets have in common: where they run, and which host paths they use."""

import posixpath
from collections.abc import Collection, Iterator

from dra_driver.migration.manifests import Manifest, dig
from dra_driver.migration.notes import Notes
from dra_driver.migration.plugins.peer import CDI_DIR, DEVICE_PLUGIN_DIR, Reading
from dra_driver.migration.plugins.process import Process
from dra_driver.migration.pods import Container, PodSpec
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json

_OPERATOR_LABEL = "nvidia.com/gpu.deploy.device-plugin"
# What describes the plugin's own pod and not its work. The agent's pod has its own of each.
_OWN = (
    *("image", "imagePullPolicy", "imagePullSecrets", "resources", "securityContext", "ports"),
    *("livenessProbe", "readinessProbe", "startupProbe", "serviceAccount", "serviceAccountName"),
    *("automountServiceAccountToken", "terminationGracePeriodSeconds", "terminationMessagePath"),
    *("terminationMessagePolicy", "dnsPolicy", "restartPolicy", "schedulerName", "hostname"),
    *("shareProcessNamespace", "enableServiceLinks", "runtimeClassName", "workingDir"),
)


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


def settings_of(process: Process, reading: Reading) -> Json:
    """The keys of a pool, but for its nodes and kinds, where they are not the chart's defaults."""
    pod = process.pod
    tolerations = (one.model_dump(by_alias=True, exclude_none=True) for one in pod.tolerations)
    settings: Json = {"tolerations": [{k: v for k, v in t.items() if v != ""} for t in tolerations]}
    if pod.priority_class_name not in ("", "system-node-critical"):
        settings["priorityClassName"] = pod.priority_class_name
    for context in (pod.security_context, process.container.security_context):
        if context and context.se_linux_options:
            settings["seLinuxOptions"] = context.se_linux_options
    settings |= _directories(process, reading)
    moved = {
        path: host for path in ("/dev", "/sys") if (host := process.on_host(path) or path) != path
    }
    moved |= reading.settings.get("hostPaths", {})
    settings |= reading.settings | ({"hostPaths": moved} if moved else {})
    for path in (*map(settings.get, ("devicePluginDir", "kubeletDir", "cdiDir")), *moved.values()):
        if path is not None and not (path.startswith("/") and path != "/"):
            raise InputError([f"the host path {quoted(path)} should be an absolute path below /"])
    return settings


def _directories(process: Process, reading: Reading) -> Iterator[tuple[str, str]]:
    if (cdi := process.on_host(reading.cdi_dir)) and cdi not in (CDI_DIR, "/run/cdi"):
        yield "cdiDir", cdi
    if (plugins := process.on_host(reading.plugin_dir)) and plugins != DEVICE_PLUGIN_DIR:
        root = posixpath.dirname(plugins)
        process.notes.warn(f"kubeletDir is taken to be {root}: check the kubelet's --root-dir")
        yield from (("devicePluginDir", plugins), ("kubeletDir", root))


def report_the_pod(
    manifest: Manifest,
    pod: PodSpec,
    plugins: list[Container],
    absorbed: Collection[str],
    notes: Notes,
) -> None:
    for container in (*pod.init_containers, *pod.containers):
        if container not in plugins and container.name not in absorbed:
            notes.warn(f"the container {quoted(container.name)} is not carried over")
    affinities = [pod.affinity, pod.affinity and pod.affinity.node_affinity]
    given = {
        key: None
        for part in (pod, *affinities, *plugins)
        if part
        for key, value in (part.model_extra or {}).items()
        if value not in ({}, [], "false")
    }
    if unknown := [key for key in given if key not in _OWN]:
        notes.warn(f"the chart has no value for {', '.join(unknown)}: not carried over")
    present = {
        key
        for part in (pod, *plugins)
        for key in part.model_dump(by_alias=True, exclude_unset=True)
    }
    own = [key for key in _OWN if key in present]
    metadata = ("spec", "template", "metadata")
    own += [
        f"pod {key}" for key in ("labels", "annotations") if dig(manifest.body, (*metadata, key))
    ]
    own += [
        key for key in ("updateStrategy", "minReadySeconds") if dig(manifest.body, ("spec", key))
    ]
    if own:
        notes.note(f"the chart's own settings replace its {', '.join(own)}")
