"""Reads manifest files, and finds the Kubernetes objects in them."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from yaml.reader import Reader, ReaderError

from dra_driver.model.errors import InputError
from dra_driver.model.names import Json
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.text.editing import with_final_newline
from dra_driver.tools.migration.text.tree import Node, parse_documents

MAX_BYTES = 8 * 2**20
STANDARD_INPUT = "-"
_BOM = "\N{BYTE ORDER MARK}"

KeyPath = tuple[str | int, ...]

_TEMPLATE_POD_SPEC = ("spec", "template", "spec")
POD_SPECS: dict[str, KeyPath] = {
    "Pod": ("spec",),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE_POD_SPEC),
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "Job"), _TEMPLATE_POD_SPEC),
    **dict.fromkeys(("ReplicaSet", "ReplicationController"), _TEMPLATE_POD_SPEC),
}
_KNOWN_KINDS = (*POD_SPECS, "ConfigMap", "List")  # These are recognized in any letter case.


@dataclass(frozen=True)
class Manifest:
    kind: str
    body: Json
    root: Node  # The root of the document that holds the object.
    path: KeyPath  # The path from the root to the object. It is empty except for an item of a List.

    @property
    def name(self) -> str:
        return self._metadata("name") or self._metadata("generateName").rstrip("-")

    @property
    def namespace(self) -> str:
        return self._metadata("namespace")

    @property
    def controller_kind(self) -> str | None:
        """The kind of the object's controlling owner, which would revert a change to the object."""
        owners = dig(self.body, ("metadata", "ownerReferences"))
        for owner in owners if isinstance(owners, list) else []:
            if dig(owner, ("controller",)) == "true":
                return str(owner.get("kind"))
        return None

    def _metadata(self, key: str) -> str:
        value = dig(self.body, ("metadata", key))
        return str(value) if isinstance(value, str) else ""

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, [self.namespace, self.name]))}".strip()


@dataclass(frozen=True)
class ManifestFile:
    name: str
    encoding: str
    bom: str  # The byte order mark that came before the text, if any.
    text: str
    roots: Sequence[Node]
    manifests: Sequence[Manifest]

    def encoded(self, text: str) -> bytes:
        """Encode new text as the file was encoded, with the same byte order mark."""
        return (self.bom + text).encode(self.encoding)


def dig(data: Any, path: KeyPath) -> Any:
    """Return the value at the key path, or None if a key is missing."""
    for step in path:
        if isinstance(data, list) and isinstance(step, int):
            data = data[step]
        else:
            data = data.get(step) if isinstance(data, dict) else None
    return data


def read_files(paths: Sequence[str], notes: Notes) -> list[ManifestFile]:
    files, faults = [], []
    for path in dict.fromkeys(paths):
        name = "standard input" if path == STANDARD_INPUT else path
        try:
            files.append(parse_file(name, _read_bytes(path), notes))
        except InputError as error:
            faults += [f"{name}: {fault}" for fault in error.faults]
    if faults:
        raise InputError(faults)
    return files


def _read_bytes(path: str) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except IsADirectoryError:
        raise InputError(["is a directory: name the files in it"]) from None
    except OSError as error:
        raise InputError([f"can't be read: {error.strerror}"]) from None


def parse_file(name: str, data: bytes, notes: Notes) -> ManifestFile:
    if len(data) > MAX_BYTES:
        raise InputError([f"larger than the limit of {MAX_BYTES // 2**20} MiB: split it"])
    try:
        encoding = str(Reader(data).encoding)  # It names the byte order, which a rewrite keeps.
    except ReaderError as error:
        if error.encoding == "unicode":  # It is text, but has a control character.
            raise InputError([f"not YAML or JSON: {str(error).splitlines()[0]}"]) from None
        raise InputError(["not UTF-8 text: give it manifests, in YAML or JSON"]) from None
    decoded = data.decode(encoding)
    bom, text = _BOM if decoded.startswith(_BOM) else "", decoded.removeprefix(_BOM)
    roots = parse_documents(with_final_newline(text))
    non_manifests = [root for root in roots if not _is_manifest(root.value)]
    if len(non_manifests) == len(roots):
        raise InputError(["holds no Kubernetes manifest: each needs an apiVersion and a kind"])
    if non_manifests:
        line = text.count("\n", 0, non_manifests[0].start) + 1
        others = f", like {len(non_manifests) - 1} more," if non_manifests[1:] else ""
        notes.about(name).warn(f"the document at line {line}{others} is no manifest: not read")
    manifests = [
        manifest for root in roots if _is_manifest(root.value) for manifest in _objects_at(root)
    ]
    return ManifestFile(name, encoding, bom, text, roots, manifests)


def _is_manifest(value: Any) -> bool:
    return all(isinstance(dig(value, (key,)), str) for key in ("apiVersion", "kind"))


def _objects_at(root: Node, path: KeyPath = (), implied_kind: str = "") -> Iterator[Manifest]:
    """Yield the object at the path or, if it is a List, each of its items.

    The items of a typed list, such as a DaemonSetList, have no `kind` of their own.
    """
    body = dig(root.value, path)
    if not isinstance(body, dict):
        return
    kind = str(body.get("kind") or implied_kind).strip()
    kind = next((known for known in _KNOWN_KINDS if known.lower() == kind.lower()), kind)
    if kind.endswith("List") and isinstance(body.get("items"), list):
        for index in range(len(body["items"])):
            yield from _objects_at(root, (*path, "items", index), kind.removesuffix("List"))
    else:
        yield Manifest(kind, body, root, path)
