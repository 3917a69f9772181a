"""Files of workloads, with claims and their templates in place of classic limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dra_driver.infra.schema import validate
from dra_driver.model.errors import InputError
from dra_driver.model.names import Json
from dra_driver.tools.migration.manifests import POD_SPECS, KeyPath, Manifest, ManifestFile, dig
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.pods import PodSpec
from dra_driver.tools.migration.text.tree import Node
from dra_driver.tools.migration.workloads import advice
from dra_driver.tools.migration.workloads.classic import Targets
from dra_driver.tools.migration.workloads.file_text import edited
from dra_driver.tools.migration.workloads.other_classes import note_other_classes
from dra_driver.tools.migration.workloads.pod_claims import PodClaims, needs_of
from dra_driver.tools.migration.workloads.templates import Templates, version_in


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
        advice.on_the_cluster(notes, version_known=bool(known_version))
    else:
        notes.note("no workload has a classic limit to replace: nothing was changed")
    return results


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
            note_other_classes(manifest, own_notes)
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
        if (text := edited(file, changed, templates)) is None:
            fix = "write its resources and lists as plain YAML, and try again"
            notes.about(file.name).error(f"left as it is, since its layout can't be kept: {fix}")
            return Rewritten(file, file.text)
        return Rewritten(file, text, workloads, templates)

    def _workload(self, manifest: Manifest, notes: Notes) -> tuple[Json, list[Json]] | None:
        """Its new pod spec and the templates to add, or None if it stays as it is."""
        path = POD_SPECS.get(manifest.kind)
        if path is None or (spec := dig(manifest.body, path)) is None:
            advice.on_another_object(_keys(manifest.body), self.targets, notes)
            return None
        # With no extended resource it is not even validated, so that a fault in it stops nothing.
        if not any("/" in key for key in _keys(spec)):
            return None
        pod = validate(PodSpec, spec, path)
        advice.on_what_stays(pod, self.targets, notes)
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
        advice.on_a_workload(manifest, pod, needs, notes)
        return rewritten, claims.new_templates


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


def _replaced(data: Any, path: KeyPath, value: Any) -> Any:
    """A copy of `data` with `value` at the path."""
    if not path:
        return value
    copy = data.copy()
    copy[path[0]] = _replaced(data[path[0]], path[1:], value)
    return copy
