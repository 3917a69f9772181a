"""From every plugin's DaemonSet in some manifests to one set of values for the chart.

Each DaemonSet is recognized, its plugin says which kinds replace it, and `pools` works out which
nodes get them. Whatever the values don't carry over is named, so that nothing goes unnoticed.
"""

import json
import posixpath
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.migration.manifests import Container, Manifest, Part, PodSpec, dig
from dra_driver.tools.migration.names import entry_name, usual_target
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins import CDI_DIR, DEVICE_PLUGIN_DIR, Plugin, Replacement
from dra_driver.tools.migration.plugins.kubevirt import pci_assignment
from dra_driver.tools.migration.plugins.nvidia_gpu import CONFIG_MANAGER
from dra_driver.tools.migration.pools import (
    Assignment,
    Rule,
    Terms,
    as_selector_terms,
    intersection,
    joined,
    labels_of,
    pools_for,
    terms_of,
    tolerations_of,
    values_for,
)
from dra_driver.tools.migration.process import ConfigMaps, Process, program_of
from dra_driver.tools.migration.recognition import KNOWN_PLUGINS, Candidate

# Programs that share an image or a name with NVIDIA's plugin, and what becomes of their DaemonSets.
_COMPANIONS = {
    "gpu-feature-discovery": "it stays: keep it, and the ConfigMap that it reads",
    "mps-control-daemon": "the chart runs its own where a pool has MPS: remove it with the plugin",
}


# A node label says who serves a plugin's resources, so that nodes can move one at a time.
_HANDOVER_PREFIX = f"migrate.{DRIVER}/"

# These describe the plugin's own pod and not its work. The agent's pod has its own of each.
_SET_BY_THE_CHART = (
    *("image", "imagePullPolicy", "imagePullSecrets", "resources", "securityContext", "ports"),
    *("livenessProbe", "readinessProbe", "startupProbe", "serviceAccount", "serviceAccountName"),
    *("automountServiceAccountToken", "terminationGracePeriodSeconds", "terminationMessagePath"),
    *("terminationMessagePolicy", "dnsPolicy", "restartPolicy", "schedulerName", "hostname"),
    *("shareProcessNamespace", "enableServiceLinks", "runtimeClassName", "workingDir"),
)

_VM_DEVICES = ("tun", "vhost-net", "vsock")


@dataclass(frozen=True)
class FoundPlugin:
    plugin: str
    daemon_set: str
    label: str | None  # that hands a node over to the agent
    patch: str | None  # the command that keeps the DaemonSet off nodes with the label


@dataclass(frozen=True)
class Conversion:
    values: Json | None  # None: there is nothing to serve
    plugins: Sequence[FoundPlugin]


def convert(manifests: Sequence[Manifest], notes: Notes, *, by_label: bool = False) -> Conversion:
    reader = _Reader(manifests, by_label)
    readers = {"DaemonSet": reader.add, "KubeVirt": reader.add_kubevirt}
    sources = [manifest for manifest in manifests if manifest.kind in readers]
    for source in sources:
        try:
            readers[source.kind](source, notes.about(str(source)))
        except InputError as error:
            raise InputError(f"{source}: {fault}" for fault in error.faults) from None
    used = set(map(id, [*sources, *reader.used_config_maps]))
    if not reader.plugins:
        known = ", ".join(plugin.name for plugin in KNOWN_PLUGINS)
        notes.error(
            f"no DaemonSet here runs a known plugin ({known}). "
            "To give workloads claims, add --workloads"
        )
    elif others := Counter(manifest.kind for manifest in manifests if id(manifest) not in used):
        listed = ", ".join(f"{count} {kind}" for kind, count in others.items())
        notes.note(f"the values take nothing from the other objects: {listed}")
    _name_entries(reader.assignments)
    pools = pools_for(reader.assignments)
    return Conversion(values_for(pools) if pools else None, reader.plugins)


@dataclass
class _Reader:
    """Gathers what the DaemonSets serve, and where."""

    manifests: Sequence[Manifest]
    by_label: bool
    plugins: list[FoundPlugin] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    used_config_maps: list[Manifest] = field(default_factory=list)

    def add(self, daemon_set: Manifest, notes: Notes) -> None:
        if dig(daemon_set.body, ("spec", "selector", "matchLabels", f"{DRIVER}/pool")):
            notes.note("it is this driver's own: add the new values to those of its release")
            return
        pod = daemon_set.pod()
        names = {name for it in pod.containers for name in (program_of(it), it.name)}
        if advice := next((advice for name, advice in _COMPANIONS.items() if name in names), None):
            notes.note(advice)
            return
        candidates = [
            Candidate(it, pod, daemon_set.namespace, self.manifests) for it in pod.containers
        ]
        plugins = _plugins_in(candidates)
        maps = ConfigMaps(self.manifests, daemon_set.namespace, notes)
        covered: list[str] = []
        for plugin, container in plugins:
            covered += self._add_plugin(daemon_set, plugin, Process(pod, container, maps, notes))
        converted = [container for _, container in plugins]
        if not any(plugin.stays for plugin, _ in plugins):
            unknown = _report_other_plugins(candidates, converted, notes)
            if plugins:
                _report_leftovers(daemon_set, pod, converted, [*covered, *unknown], notes)
            elif not unknown:
                notes.warn("not carried over: it runs no known plugin")
        self.used_config_maps += maps.used

    def add_kubevirt(self, kubevirt: Manifest, notes: Notes) -> None:
        if assignment := pci_assignment(kubevirt, notes):
            if self.by_label:
                notes.warn("KubeVirt gives up its PCI devices on all nodes at once, not by label")
            self.plugins.append(FoundPlugin("kubevirt-pci", str(kubevirt), None, None))
            self.assignments.append(assignment)

    def _add_plugin(self, daemon_set: Manifest, plugin: Plugin, process: Process) -> Sequence[str]:
        """Returns the names of the other containers whose work it covers."""
        notes, replacement = process.notes, plugin.read(process)
        settings = _settings_of(process, replacement)
        labels = labels_of(process.pod, notes)
        terms = tuple(  # A live DaemonSet may have the patch's rule already.
            tuple(rule for rule in term if not rule.key.startswith(_HANDOVER_PREFIX))
            for term in terms_of(process.pod)
        )
        if plugin.stays:
            notes.warn(
                "only its device plugin is replaced, and nothing else of it is carried over: "
                "keep it running. The agent stands by as long as that plugin answers"
            )
        else:
            process.report_untaken()
        label = patch = None
        if self.by_label:
            label = _HANDOVER_PREFIX + plugin.name
            labels[label] = "agent"
            if controller := daemon_set.controller_kind:
                notes.warn(f"its {controller} would undo a patch: turn the plugin off there")
            elif not plugin.stays:
                patch = _patch_command(daemon_set, label, terms)
        self.plugins.append(FoundPlugin(plugin.name, str(daemon_set), label, patch))
        assignments = [
            Assignment(f"{plugin.name} {it.name}", selector, terms, it.kinds, settings, notes)
            for it in replacement.variants
            if (selector := joined(labels, it.labels)) is not None
        ]
        if not any(variant.kinds for variant in replacement.variants):
            notes.error(f"nothing of the {plugin.name} plugin is carried over")
        elif labels.get("kubernetes.io/os", "linux") != "linux":
            notes.error("its nodeSelector has only nodes that don't run Linux: correct it")
        elif not any(pools_for([assignment]) for assignment in assignments):
            notes.error("no node can meet its nodeSelector and affinity: correct them")
        self.assignments += assignments
        return replacement.covered


def _plugins_in(candidates: Sequence[Candidate]) -> list[tuple[Plugin, Container]]:
    """Each plugin once. A sidecar may have its image, so the one that reaches the kubelet wins."""
    ordered = sorted(candidates, key=lambda candidate: candidate.reaches_kubelet)
    found = ((plugin, it.container) for it in ordered if (plugin := it.plugin()))
    return list({plugin.name: (plugin, container) for plugin, container in found}.values())


def _settings_of(process: Process, replacement: Replacement) -> Json:
    """The keys of a pool, but for its nodes and kinds, where they are not the chart's defaults."""
    pod = process.pod
    settings: Json = {"tolerations": tolerations_of(pod)}
    if pod.priority_class_name not in ("", "system-node-critical"):
        settings["priorityClassName"] = pod.priority_class_name
    for context in (pod.security_context, process.container.security_context):
        if context and context.se_linux_options:
            settings["seLinuxOptions"] = context.se_linux_options
    directories = _directories(process, replacement)
    # What the plugin sees in place of the host's own /dev and /sys.
    mounted = {path: process.on_host(path) for path in ("/dev", "/sys")}
    host_paths = {path: source for path, source in mounted.items() if source and source != path}
    host_paths |= replacement.host_paths
    for path in (*directories.values(), *host_paths.values()):
        if not path.startswith("/") or path == "/":
            raise InputError([f"the host path {quoted(path)} should be an absolute path below /"])
    return settings | directories | ({"hostPaths": host_paths} if host_paths else {})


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


def _patch_command(daemon_set: Manifest, label: str, terms: Terms) -> str:
    """Takes the plugin off each node that has the label. OnDelete keeps its other pods running."""
    unlabelled = intersection(terms, ((Rule(label, "DoesNotExist"),),))
    required = {"nodeSelectorTerms": as_selector_terms(unlabelled)}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    spec = {
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
        "template": {"spec": {"affinity": affinity}},
    }
    namespace = [f"--namespace={daemon_set.namespace}"] if daemon_set.namespace else []
    patch = json.dumps({"spec": spec}, separators=(",", ":"))
    words = ["kubectl", *namespace, "patch", f"daemonset/{daemon_set.name}", "--type=merge"]
    return shlex.join([*words, "--patch", patch])


def _report_other_plugins(
    candidates: Sequence[Candidate], converted: Sequence[Container], notes: Notes
) -> list[str]:
    """Return the names of the containers that serve devices, and that the values don't replace."""
    names = []
    for candidate in candidates:
        container = candidate.container
        is_left = container not in converted and program_of(container) != CONFIG_MANAGER
        if is_left and candidate.reaches_kubelet and (advice := candidate.advice()):
            notes.error(f"the container {quoted(container.name)} is not carried over: {advice}")
            names.append(container.name)
    return names


def _report_leftovers(
    daemon_set: Manifest,
    pod: PodSpec,
    plugins: Sequence[Container],
    covered: Collection[str],
    notes: Notes,
) -> None:
    """Name what is not carried over. `covered` are other containers that need no word."""
    for container in (*pod.init_containers, *pod.containers):
        if container not in plugins and container.name not in covered:
            notes.warn(f"the container {quoted(container.name)} is not carried over")
    if unknown := dict.fromkeys(_unknown_keys(pod, plugins)):
        notes.warn(f"the chart has no value for {', '.join(unknown)}: not carried over")
    if replaced := list(_replaced_keys(daemon_set, [pod, *plugins])):
        notes.note(f"the chart's own settings replace its {', '.join(replaced)}")


def _unknown_keys(pod: PodSpec, plugins: Sequence[Container]) -> Iterator[str]:
    for part in filter(None, (pod, pod.affinity, pod.node_affinity, *plugins)):
        for key, value in (part.model_extra or {}).items():
            if key not in _SET_BY_THE_CHART and value not in ({}, [], "false"):
                yield key


def _replaced_keys(daemon_set: Manifest, parts: Sequence[Part]) -> Iterator[str]:
    given = {key for part in parts for key in part.model_dump(by_alias=True, exclude_unset=True)}
    yield from (key for key in _SET_BY_THE_CHART if key in given)
    for key in ("labels", "annotations"):
        if dig(daemon_set.body, ("spec", "template", "metadata", key)):
            yield f"pod {key}"
    for key in ("updateStrategy", "minReadySeconds"):
        if dig(daemon_set.body, ("spec", key)):
            yield key


def _name_entries(assignments: Sequence[Assignment]) -> None:
    """Name each resource's `hostDevices` entry, and say how `--workloads` learns of that name."""
    has_vm = any("vm" in assignment.kinds for assignment in assignments)
    taken = set(_VM_DEVICES if has_vm else ())
    names: dict[str, str] = {}
    for assignment in assignments:
        for key, entry in assignment.kinds.items():
            if not key.startswith("hostDevices."):
                continue
            if (resource := entry["classicName"]) not in names:
                names[resource] = entry_name(resource, taken)
                taken.add(names[resource])
            entry["name"] = names[resource]
            device_class, usual = f"{names[resource]}.{DRIVER}", usual_target(resource)
            if not usual or usual.device_class != device_class:
                assignment.notes.note(
                    f"to move workloads from {resource} to claims, give `migrate --workloads` "
                    f"--resource {resource}={device_class}"
                )
