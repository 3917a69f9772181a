"""From every plugin's DaemonSet in some manifests to one set of values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from dra_driver.infra.schema import validate
from dra_driver.model.errors import InputError
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.migration.manifests import POD_SPECS, Manifest, dig
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins import handover
from dra_driver.tools.migration.plugins.config_maps import ConfigMaps
from dra_driver.tools.migration.plugins.daemon_set import labels_of, settings_of
from dra_driver.tools.migration.plugins.host_entries import name_entries
from dra_driver.tools.migration.plugins.kubevirt_devices import pci_assignment
from dra_driver.tools.migration.plugins.leftovers import report_leftovers
from dra_driver.tools.migration.plugins.plugin import Plugin
from dra_driver.tools.migration.plugins.pools import Assignment, pools_for
from dra_driver.tools.migration.plugins.process import Process
from dra_driver.tools.migration.plugins.recognition import (
    KNOWN_PLUGINS,
    advice_on_companion,
    plugins_in,
)
from dra_driver.tools.migration.plugins.selection import Terms, joined, terms_of
from dra_driver.tools.migration.plugins.values import values_for
from dra_driver.tools.migration.pods import PodSpec

_POD_SPEC = POD_SPECS["DaemonSet"]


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
    name_entries(reader.assignments)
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
        pod = validate(PodSpec, dig(daemon_set.body, _POD_SPEC), _POD_SPEC)
        if advice := advice_on_companion(pod):
            notes.note(advice)
            return
        if not (plugins := plugins_in(daemon_set.name, pod)):
            notes.warn(
                "not carried over: it runs no known plugin. If its image is a renamed one, "
                "give its container the plugin's usual name, such as nvidia-device-plugin"
            )
            return
        maps = ConfigMaps(self.manifests, daemon_set.namespace, notes)
        covered: list[str] = []
        for plugin, container in plugins:
            covered += self._add_plugin(daemon_set, plugin, Process(pod, container, maps, notes))
        if not any(plugin.stays for plugin, _ in plugins):
            report_leftovers(daemon_set, pod, [plugin for _, plugin in plugins], covered, notes)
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
        settings = settings_of(process, replacement)
        labels = labels_of(process.pod, notes)
        terms = handover.before_handover(terms_of(process.pod))
        if plugin.stays:
            notes.warn(
                "only its device plugin is replaced, and nothing else of it is carried over: "
                "keep it running. The agent stands by as long as that plugin answers"
            )
        else:
            process.report_untaken()
        label = patch = None
        if self.by_label:
            label = handover.label_of(plugin)
            labels[label] = handover.TO_AGENT
            patch = _patch(daemon_set, plugin, terms, notes)
        self.plugins.append(FoundPlugin(plugin.name, str(daemon_set), label, patch))
        assignments = []
        for variant in replacement.variants:
            if (selector := joined(labels, variant.labels)) is not None:
                name = f"{plugin.name} {variant.name}"
                assignments.append(
                    Assignment(name, selector, terms, variant.kinds, settings, notes)
                )
        if not any(variant.kinds for variant in replacement.variants):
            notes.error(f"nothing of the {plugin.name} plugin is carried over")
        elif labels.get("kubernetes.io/os", "linux") != "linux":
            notes.error("its nodeSelector has only nodes that don't run Linux: correct it")
        elif not any(pools_for([assignment]) for assignment in assignments):
            notes.error("no node can meet its nodeSelector and affinity: correct them")
        self.assignments += assignments
        return replacement.covered


def _patch(daemon_set: Manifest, plugin: Plugin, terms: Terms, notes: Notes) -> str | None:
    if controller := daemon_set.controller_kind:
        notes.warn(f"its {controller} would undo a patch: turn the plugin off there")
        return None
    return None if plugin.stays else handover.patch_command(daemon_set, plugin, terms)
