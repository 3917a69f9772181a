"""Files of workloads, with claims and their templates in place of classic limits.

Each document changes where it stands, and the new templates follow the last. The notes say what
else changes, or has to, when a workload moves to claims.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from dra_driver.infra.files import rewrite
from dra_driver.model.errors import DriverError, InputError, first_few
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.migration.claims import Need, PodClaims, Templates, needs_of, version_in
from dra_driver.tools.migration.manifests import (
    POD_SPECS,
    KeyPath,
    Manifest,
    ManifestFile,
    PodSpec,
    dig,
)
from dra_driver.tools.migration.names import (
    Targets,
    entry_name,
    is_of_replaced_system,
    usual_target,
)
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.yaml_text import (
    Node,
    TextEdit,
    apply_edits,
    compute_edits,
    dump_block_yaml,
    dump_json,
    is_json,
    parse_documents,
    with_final_newline,
)

# The DeviceClasses of NVIDIA's DRA driver, with our class and kind for each.
_EQUIVALENTS = {
    "gpu.nvidia.com": ("gpu", "nvidiaGpu"),
    "mig.nvidia.com": ("mig", "nvidiaGpu"),
    "vfio.gpu.nvidia.com": ("vfio", "vfio"),
}
_SERVED_CLASSES = ("compute-domain-daemon.nvidia.com", "compute-domain-default-channel.nvidia.com")
# With one of these, nvidia.com/gpu is a share of a GPU that HAMi's scheduler places.
_GPU_SHARES = {f"nvidia.com/{it}" for it in ("gpumem", "gpumem-percentage", "gpucores", "priority")}
_OR_CHOOSE = "To leave it as it is, name the resources to move with --resource"


@dataclass(frozen=True)
class Rewritten:
    file: ManifestFile
    text: str
    workloads: Sequence[str] = ()
    templates: Sequence[Json] = ()


def rewrite_files(
    files: Sequence[ManifestFile],
    notes: Notes,
    resources: Sequence[str] = (),
    api_version: str | None = None,
    threads_per_core: int | None = None,
) -> list[Rewritten]:
    manifests = [manifest for file in files for manifest in file.manifests]
    known_version = api_version or version_in(manifests)
    templates = Templates(known_version or "v1", manifests)
    rewriter = _Rewriter(Targets(resources), templates, threads_per_core)
    results = [rewriter.file(file, notes) for file in files]
    if any(result.workloads for result in results):
        _advise_on_cluster(notes, version_known=bool(known_version))
    else:
        notes.note("no workload has a classic limit to replace: nothing was changed")
    return results


def as_one_stream(results: Sequence[Rewritten]) -> bytes:
    """One file keeps its encoding. Several become UTF-8 documents, which kubectl takes for YAML."""
    if len(results) == 1:
        return results[0].file.encoded(results[0].text)
    texts = (with_final_newline(result.text) for result in results)
    return "".join(text if text.startswith("---") else f"---\n{text}" for text in texts).encode()


def save(results: Sequence[Rewritten]) -> None:
    """Stop at the first file that can't be written, and leave that one as it was."""
    for done, result in enumerate(results):
        try:
            rewrite(result.file.name, result.file.encoded(result.text))
        except OSError as error:
            message = f"{result.file.name}: can't be written: {error.strerror}"
            if earlier := first_few(each.file.name for each in results[:done]):
                message += f". Already rewritten: {earlier}. Run the command again for the rest"
            raise DriverError(message) from None


@dataclass(frozen=True)
class _Rewriter:
    targets: Targets
    templates: Templates
    threads_per_core: int | None

    def file(self, file: ManifestFile, notes: Notes) -> Rewritten:
        changed: dict[Node, Any] = {}  # each document's new value
        workloads, templates = [], []
        for manifest in file.manifests:
            own_notes = notes.about(str(manifest))
            _advise_on_other_classes(manifest, self.targets, own_notes)
            try:
                result = self._workload(manifest, own_notes)
            except InputError as error:
                own_notes.error(f"left as it is: {error}")
                continue
            if result:
                spec, new_templates = result
                root, path = manifest.root, (*manifest.path, *POD_SPECS[manifest.kind])
                changed[root] = _replaced(changed.get(root, root.value), path, spec)
                workloads.append(str(manifest))
                templates += new_templates
        if not changed:
            return Rewritten(file, file.text)
        if (text := _edited(file, changed, templates)) is None:
            fix = "write its resources and lists as plain YAML, and try again"
            notes.about(file.name).error(f"left as it is, since its layout can't be kept: {fix}")
            return Rewritten(file, file.text)
        return Rewritten(file, text, workloads, templates)

    def _workload(self, manifest: Manifest, notes: Notes) -> tuple[Json, list[Json]] | None:
        """Its new pod spec and the templates to add, or None if it stays as it is."""
        if (spec := manifest.pod_spec) is None:
            _advise_on_other_object(manifest, self.targets, notes)
            return None
        # With no extended resource it is not even validated, so that a fault in it stops nothing.
        if not any("/" in key for key, _ in _entries(spec)):
            return None
        pod = manifest.pod()
        _advise_on_what_stays(pod, self.targets, notes)
        if not (needs := needs_of(pod, self.targets)):
            return None
        if manifest.controller_kind:
            notes.note(f"left as it is: a {manifest.controller_kind} makes it, so migrate that")
            return None
        if pod.node_name:
            fix = "select the node by its label kubernetes.io/hostname"
            raise InputError([f"nodeName skips the scheduler, which allocates claims: {fix}"])
        claims = PodClaims(manifest, pod, self.templates, self.threads_per_core, notes)
        rewritten = claims.rewrite(spec, needs)
        _advise_on_workload(manifest, pod, needs, notes)
        return rewritten, claims.new_templates


def _replaced(data: Any, path: KeyPath, value: Any) -> Any:
    """A copy of `data` with `value` at the path."""
    if not path:
        return value
    copy = data.copy()
    copy[path[0]] = _replaced(data[path[0]], path[1:], value)
    return copy


def _edited(file: ManifestFile, changed: dict[Node, Any], added: Sequence[Json]) -> str | None:
    """`changed` has the new values of documents. None if the text would not read back as those."""
    text = with_final_newline(file.text)
    expected = [changed.get(root, root.value) for root in file.roots]
    added_as_read = [parse_documents(dump_json(document, None))[0].value for document in added]
    root = file.roots[0]
    must_stay_one_value = len(file.roots) == 1 and is_json(text, root)
    if not (added and must_stay_one_value):
        insertions = [
            TextEdit(len(text), len(text), f"---\n{dump_block_yaml(document)}")
            for document in added
        ]
        expected += added_as_read
    elif expected[0]["kind"] == "List":
        insertions = []
        changed = {root: _with_items(expected[0], added)}
        expected = [_with_items(expected[0], added_as_read)]
    else:
        insertions = _wrap_in_list(root, added)
        expected = [{"apiVersion": "v1", "kind": "List", "items": [*expected, *added_as_read]}]
    edits = [edit for root, value in changed.items() for edit in compute_edits(text, root, value)]
    result = apply_edits(text, [*edits, *insertions])
    return result if _reads_as(result, expected) else None


def _with_items(list_object: Json, more: Sequence[Json]) -> Json:
    return list_object | {"items": [*list_object["items"], *more]}


def _wrap_in_list(root: Node, more: Sequence[Json]) -> list[TextEdit]:
    items = "".join(f",\n{dump_json(document, '  ')}" for document in more)
    return [
        TextEdit(root.start, root.start, '{"apiVersion": "v1", "kind": "List", "items": [\n'),
        TextEdit(root.end, root.end, f"{items}\n]}}"),
    ]


def _reads_as(text: str, expected: list[Any]) -> bool:
    try:
        return [root.value for root in parse_documents(text)] == expected
    except InputError:
        return False


def _advise_on_cluster(notes: Notes, *, version_known: bool) -> None:
    notes.warn(
        "a node pool that scales from zero has no ResourceSlices, so an autoscaler may not grow it "
        "for a pod with claims: keep one node in each such pool, or keep the classic limits"
    )
    if not version_known:
        notes.note(
            "the templates are resource.k8s.io/v1, which Kubernetes has from 1.34. "
            "On 1.33 add --api-version v1beta2, and on 1.32 --api-version v1beta1"
        )


def _advise_on_workload(
    workload: Manifest, pod: PodSpec, needs: Sequence[Need], notes: Notes
) -> None:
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


def _advise_on_what_stays(pod: PodSpec, targets: Targets, notes: Notes) -> None:
    containers = (*pod.init_containers, *pod.containers)
    resources = dict.fromkeys(name for one in containers for name in one.resources.names)
    if (shares := first_few(resources.keys() & _GPU_SHARES)) and targets.get("nvidia.com/gpu"):
        fix = f"keep HAMi, or remove that and add --resource nvidia.com/gpu=shared-gpu.{DRIVER}"
        raise InputError([f"{shares} asks HAMi for a part of a GPU, which no class gives: {fix}"])
    for resource in resources:
        if "/" not in resource or "kubernetes.io/" in resource or targets.get(resource):
            continue
        stays = f"{resource} stays a classic limit"
        if usual_target(resource):
            notes.note(f"{stays}: --resource {resource} moves it")
        elif is_of_replaced_system(resource):
            say = notes.note if targets.are_chosen else notes.error
            say(
                f"{stays}, since it is not known which devices it means. Keep its plugin, or for "
                "a PCI device give kinds.vfio an entry with that classicName. To move it, add "
                f"--resource {resource}=CLASS with a DeviceClass for those devices. {_OR_CHOOSE}"
            )
        elif resource == f"{DRIVER}/tap":
            notes.note(f"{stays}: for a claim, write one that all of the pod's containers share")
        else:
            name = entry_name(resource)
            notes.note(
                f"{stays}: --resource {resource}={name}.{DRIVER} moves it, "
                f"if the hostDevices entry {name} serves it"
            )


def _advise_on_other_object(manifest: Manifest, targets: Targets, notes: Notes) -> None:
    for key, _ in _entries(manifest.body):
        resource = key.removeprefix("requests.").removeprefix("limits.")
        if not (target := targets.get(resource)):
            continue
        if key == resource:
            notes.warn(f"left as it is, though it names {resource}: only built-in workloads change")
        else:
            counted = f"{target.device_class}.deviceclass.resource.k8s.io/devices"
            notes.warn(f"{key} does not count claims: add a quota for {counted}")


def _advise_on_other_classes(manifest: Manifest, targets: Targets, notes: Notes) -> None:
    """It is not rewritten: a claim's spec can't be edited, and its selectors need a person."""
    say = notes.note if targets.are_chosen else notes.error
    for name in starmap(_class_named, _entries(manifest.body)):
        if not name.endswith(".nvidia.com") or name in _SERVED_CLASSES:
            continue
        step = "name one of its classes"
        if name in _EQUIVALENTS:
            ours, kind = _EQUIVALENTS[name]
            step = f"name {ours}.{DRIVER}, give {kind} `serve: dra`"
        say(
            f"it names the DeviceClass {name}, which the agent does not serve, and is not "
            f"rewritten. To use this driver, {step}, and rewrite any selectors and opaque config "
            f"that name NVIDIA's driver. {_OR_CHOOSE}"
        )


def _class_named(key: str, value: Any) -> str:
    """In a request, in a quota, or in the extended resource that every class has."""
    if key == "deviceClassName":
        return str(value)
    if key.endswith(suffix := ".deviceclass.resource.k8s.io/devices"):
        return key.removesuffix(suffix)
    return key.partition("/")[2] if "deviceclass.resource.kubernetes.io/" in key else ""


def _entries(data: Any) -> Iterator[tuple[str, Any]]:
    """The keys and values at any depth, but for what objects say about themselves."""
    if isinstance(data, dict):
        for key, value in data.items():
            if key not in ("metadata", "status"):
                yield key, value
                yield from _entries(value)
    elif isinstance(data, list):
        for item in data:
            yield from _entries(item)
