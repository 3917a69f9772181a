"""From every plugin's DaemonSet in some manifests to one set of values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from dra_driver.migration.manifests import POD_SPECS, Manifest, dig
from dra_driver.migration.notes import Notes
from dra_driver.migration.plugins import handover
from dra_driver.migration.plugins.config_maps import ConfigMaps
from dra_driver.migration.plugins.daemon_set import labels_of, report_the_pod, settings_of
from dra_driver.migration.plugins.peer import Peer
from dra_driver.migration.plugins.pools import Service, pools_for
from dra_driver.migration.plugins.process import Process
from dra_driver.migration.plugins.recognition import PEERS, companion_in, plugins_in
from dra_driver.migration.plugins.selection import terms_of
from dra_driver.migration.plugins.values import values_for
from dra_driver.migration.pods import PodSpec
from dra_driver.model.errors import InputError
from dra_driver.model.names import DRIVER, Json
from dra_driver.parsing.schema import validate

_POD_SPEC = POD_SPECS["DaemonSet"]


@dataclass(frozen=True)
class Found:
    plugin: str
    daemon_set: str
    label: str | None  # that hands a node over,
    patch: str | None  # and the command that makes the DaemonSet heed it


@dataclass
class Conversion:
    manifests: Sequence[Manifest]
    by_label: bool
    values: Json | None = None  # None: there is nothing to serve
    plugins: list[Found] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)
    config_maps: list[Manifest] = field(default_factory=list)  # those that were read

    def add(self, daemon_set: Manifest, notes: Notes) -> None:
        if dig(daemon_set.body, ("spec", "selector", "matchLabels", f"{DRIVER}/pool")):
            notes.note("it is this driver's own: add the new values to those of its release")
            return
        pod = validate(PodSpec, dig(daemon_set.body, _POD_SPEC), _POD_SPEC)
        if fate := companion_in(pod):
            notes.note(fate)
            return
        if not (plugins := plugins_in(daemon_set.name, pod)):
            notes.warn(
                "not carried over: it runs no known plugin. If its image is a renamed one, "
                "give its container the plugin's usual name, such as nvidia-device-plugin"
            )
            return
        maps = ConfigMaps(self.manifests, daemon_set.namespace, notes)
        covered = [
            name
            for peer, container in plugins
            for name in self._add_plugin(daemon_set, peer, Process(pod, container, maps, notes))
        ]
        if not any(peer.stays for peer, _ in plugins):
            report_the_pod(daemon_set, pod, [one for _, one in plugins], covered, notes)
        self.config_maps += maps.read

    def _add_plugin(self, daemon_set: Manifest, peer: Peer, process: Process) -> Sequence[str]:
        """Returns the names of the other containers whose work it covers."""
        notes, reading = process.notes, peer.read(process)
        settings = settings_of(process, reading)
        labels = labels_of(process.pod, notes)
        terms = handover.before_handover(terms_of(process.pod))
        if peer.stays:
            notes.warn(
                "only its device plugin is replaced, and nothing else of it is carried over: "
                "keep it running. The agent stands by as long as that plugin answers"
            )
        else:
            process.report_the_rest()
        label = patch = None
        if self.by_label:
            label = handover.label_of(peer)
            labels[label] = handover.TO_AGENT
            if daemon_set.maker:
                notes.warn(f"its {daemon_set.maker} would undo a patch: turn the plugin off there")
            elif not peer.stays:
                patch = handover.patch_command(daemon_set, peer, terms)
        self.plugins.append(Found(peer.name, str(daemon_set), label, patch))
        for one in reading.variants:
            if labels.items() <= (narrowed := labels | one.labels).items():
                name = f"{peer.name} {one.name}"
                self.services.append(Service(name, narrowed, terms, one.kinds, settings, notes))
        return reading.absorbed


def convert(manifests: Sequence[Manifest], notes: Notes, *, by_label: bool = False) -> Conversion:
    result = Conversion(manifests, by_label)
    daemon_sets = [one for one in manifests if one.kind == "DaemonSet"]
    for daemon_set in daemon_sets:
        try:
            result.add(daemon_set, notes.about(str(daemon_set)))
        except InputError as error:
            raise InputError(f"{daemon_set}: {fault}" for fault in error.faults) from None
    read = set(map(id, [*daemon_sets, *result.config_maps]))
    if not result.plugins:
        notes.error(
            f"no DaemonSet here runs a known plugin ({', '.join(one.name for one in PEERS)}). "
            "To give workloads claims, add --workloads"
        )
    elif others := Counter(one.kind for one in manifests if id(one) not in read):
        listed = ", ".join(f"{count} {kind}" for kind, count in others.items())
        notes.note(f"the values take nothing from the other objects: {listed}")
    if pools := pools_for(result.services):
        result.values = values_for(pools)
    elif result.services:
        notes.error("no node can meet the plugins' nodeSelector and affinity: correct them")
    return result
