"""Names whatever of a DaemonSet the values don't carry over, so that nothing goes unnoticed."""

from collections.abc import Collection, Iterator, Sequence

from dra_driver.model.errors import quoted
from dra_driver.tools.migration.manifests import Manifest, dig
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.pods import Container, Part, PodSpec

# These describe the plugin's own pod and not its work. The agent's pod has its own of each.
_SET_BY_THE_CHART = (
    *("image", "imagePullPolicy", "imagePullSecrets", "resources", "securityContext", "ports"),
    *("livenessProbe", "readinessProbe", "startupProbe", "serviceAccount", "serviceAccountName"),
    *("automountServiceAccountToken", "terminationGracePeriodSeconds", "terminationMessagePath"),
    *("terminationMessagePolicy", "dnsPolicy", "restartPolicy", "schedulerName", "hostname"),
    *("shareProcessNamespace", "enableServiceLinks", "runtimeClassName", "workingDir"),
)


def report_leftovers(
    daemon_set: Manifest,
    pod: PodSpec,
    plugins: Sequence[Container],
    covered: Collection[str],
    notes: Notes,
) -> None:
    """`covered` names the other containers whose work the values do."""
    for container in (*pod.init_containers, *pod.containers):
        if container not in plugins and container.name not in covered:
            notes.warn(f"the container {quoted(container.name)} is not carried over")
    if unknown := dict.fromkeys(_unknown_keys(pod, plugins)):
        notes.warn(f"the chart has no value for {', '.join(unknown)}: not carried over")
    if replaced := list(_replaced_keys(daemon_set, [pod, *plugins])):
        notes.note(f"the chart's own settings replace its {', '.join(replaced)}")


def _unknown_keys(pod: PodSpec, plugins: Sequence[Container]) -> Iterator[str]:
    node_affinity = pod.affinity and pod.affinity.node_affinity
    for part in filter(None, (pod, pod.affinity, node_affinity, *plugins)):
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
