"""What changes, or has to, when a workload moves to claims."""

from collections.abc import Iterable, Sequence

from dra_driver.model.names import DRIVER
from dra_driver.tools.migration.entry_names import entry_name
from dra_driver.tools.migration.manifests import Manifest, dig
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.pods import PodSpec
from dra_driver.tools.migration.workloads.classic import Targets, usual_target
from dra_driver.tools.migration.workloads.pod_claims import Need, resources_of


def on_the_cluster(notes: Notes, *, version_known: bool) -> None:
    notes.warn(
        "a node pool that scales from zero has no ResourceSlices, so an autoscaler may not grow it "
        "for a pod with claims: keep one node in each such pool, or keep the classic limits"
    )
    if not version_known:
        notes.note(
            "the templates are resource.k8s.io/v1, which Kubernetes has from 1.34. "
            "On 1.33 add --api-version v1beta2, and on 1.32 --api-version v1beta1"
        )


def on_a_workload(workload: Manifest, pod: PodSpec, needs: Sequence[Need], notes: Notes) -> None:
    for need in needs:
        general = notes.about(need.resource)
        if need.target.caveat:
            general.warn(need.target.caveat)
        if not (kind := need.target.exclusive_kind):
            continue
        general.warn(
            f"{kind} keeps to one route, classic by default: these pods wait until "
            "a pool has `serve: dra` for it"
        )
        if not any(toleration.key in (need.resource, None, "") for toleration in pod.tolerations):
            general.note(
                "the admission plugin ExtendedResourceToleration no longer adds a toleration: "
                "if the nodes have a taint of this name, add one"
            )
    if workload.kind in ("Pod", "Job") and dig(workload.body, ("metadata", "uid")):
        notes.warn(f"a {workload.kind}'s containers can't be changed: delete it and create it anew")


def on_what_stays(pod: PodSpec, targets: Targets, notes: Notes) -> None:
    for container in (*pod.init_containers, *pod.containers):
        for resource in resources_of(container):
            if "/" not in resource or "kubernetes.io/" in resource or targets.get(resource):
                continue
            stays = f"{resource} stays a classic limit: --resource {resource}"
            if usual_target(resource):
                notes.note(f"{stays} moves it")
            else:
                name = entry_name(resource)
                notes.note(
                    f"{stays}={name}.{DRIVER} moves it, if the hostDevices entry {name} serves it"
                )


def on_another_object(keys: Iterable[str], targets: Targets, notes: Notes) -> None:
    for key in keys:
        resource = key.removeprefix("requests.").removeprefix("limits.")
        if not (target := targets.get(resource)):
            continue
        if key == resource:
            notes.warn(f"left as it is, though it names {resource}: only built-in workloads change")
        else:
            counted = f"{target.device_class}.deviceclass.resource.k8s.io/devices"
            notes.warn(f"{key} does not count claims: add a quota for {counted}")
