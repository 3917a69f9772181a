"""Files of workloads, with claims and their templates in place of classic limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dra_driver.migration.manifests import POD_SPECS, KeyPath, Manifest, ManifestFile, dig
from dra_driver.migration.notes import Notes
from dra_driver.migration.pods import PodSpec
from dra_driver.migration.text.editing import Splice, ended, is_json, spliced, splices_for
from dra_driver.migration.text.tree import Node, documents
from dra_driver.migration.text.writing import as_json, block
from dra_driver.migration.workloads import advice
from dra_driver.migration.workloads.classic import Targets
from dra_driver.migration.workloads.pod_claims import PodClaims, needs_of
from dra_driver.migration.workloads.templates import Templates, version_in
from dra_driver.model.errors import InputError
from dra_driver.model.names import Json
from dra_driver.parsing.schema import validate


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
    manifests = [one for file in files for one in file.manifests]
    known_version = api_version or version_in(manifests)
    targets = Targets(resources)
    templates = Templates(known_version or "v1", threads_per_core, manifests)
    results = [_rewrite_file(file, targets, templates, notes) for file in files]
    if any(one.workloads for one in results):
        advice.on_the_cluster(notes, version_known=bool(known_version))
    else:
        notes.note("no workload has a classic limit to replace: nothing was changed")
    return results


def _rewrite_file(
    file: ManifestFile, targets: Targets, templates: Templates, notes: Notes
) -> Rewritten:
    wanted: dict[Node, Any] = {}
    workloads, made = [], []
    for manifest in file.manifests:
        said = notes.about(str(manifest))
        try:
            if change := _rewrite_workload(manifest, targets, templates, said):
                path = (*manifest.path, *POD_SPECS[manifest.kind])
                root = manifest.root
                wanted[root] = _with(wanted.get(root, root.value), path, change[0])
                workloads.append(str(manifest))
                made += change[1]
        except InputError as error:
            said.error(f"left as it is: {error}")
    if not wanted:
        return Rewritten(file, file.text)
    if (text := _edited(file, wanted, made)) is None:
        fix = "write its resources and lists as plain YAML, and try again"
        notes.about(file.name).error(f"left as it is, since its layout can't be kept: {fix}")
        return Rewritten(file, file.text)
    return Rewritten(file, text, workloads, made)


def _rewrite_workload(
    manifest: Manifest, targets: Targets, templates: Templates, notes: Notes
) -> tuple[Json, list[Json]] | None:
    path = POD_SPECS.get(manifest.kind)
    spec = dig(manifest.body, path) if path else None
    keys = list(dict.fromkeys(_keys(manifest.body if spec is None else spec)))
    if path is None or spec is None:
        advice.on_another_object(keys, targets, notes)
        return None
    if not any("/" in key for key in keys):  # so that a fault in a bystander stops nothing
        return None
    pod = validate(PodSpec, spec, path)
    advice.on_what_stays(pod, targets, notes)
    if not (needs := needs_of(pod, targets)):
        return None
    if manifest.maker:
        notes.note(f"left as it is: a {manifest.maker} makes it, so migrate that")
        return None
    if pod.node_name:
        raise InputError(
            [
                "nodeName skips the scheduler, which allocates claims: "
                "select the node by its label kubernetes.io/hostname"
            ]
        )
    claims = PodClaims(manifest, pod, templates, notes)
    rewritten = claims.rewrite(spec, needs)
    advice.on_a_workload(manifest, pod, needs, notes)
    return rewritten, claims.templates


def _keys(data: Any) -> Iterator[str]:
    """The keys at any depth, but for what objects say about themselves."""
    if isinstance(data, dict):
        for key, value in data.items():
            if key not in ("metadata", "status"):
                yield key
                yield from _keys(value)
    elif isinstance(data, list):
        for item in data:
            yield from _keys(item)


def _with(data: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    copy = data.copy()
    copy[path[0]] = _with(data[path[0]], path[1:], value)
    return copy


def _edited(file: ManifestFile, wanted: dict[Node, Any], templates: list[Json]) -> str | None:
    """The new text, if it reads back as exactly what was wanted."""
    text = ended(file.text)
    meant = [wanted.get(root, root.value) for root in file.roots]
    made = [documents(as_json(one, None))[0].value for one in templates]
    root, added = file.roots[0], []
    if not (templates and len(file.roots) == 1 and is_json(text, root)):
        added = [Splice(len(text), len(text), f"---\n{block(one)}") for one in templates]
        meant += made
    elif meant[0]["kind"] == "List":  # a JSON file holds one value
        wanted = {root: meant[0] | {"items": [*meant[0]["items"], *templates]}}
        meant[0] = meant[0] | {"items": [*meant[0]["items"], *made]}
    else:
        tail = "".join(f",\n{as_json(one, '  ')}" for one in templates)
        added = [
            Splice(root.start, root.start, '{"apiVersion": "v1", "kind": "List", "items": [\n'),
            Splice(root.end, root.end, f"{tail}\n]}}"),
        ]
        meant = [{"apiVersion": "v1", "kind": "List", "items": [*meant, *made]}]
    splices = [one for root, data in wanted.items() for one in splices_for(text, root, data)]
    result = spliced(text, [*splices, *added])
    try:
        return result if [one.value for one in documents(result)] == meant else None
    except InputError:
        return None
