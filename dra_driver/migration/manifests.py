"""Files of manifests, and the objects in them."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from yaml.reader import Reader, ReaderError

from dra_driver.migration.notes import Notes
from dra_driver.migration.text.editing import with_final_newline
from dra_driver.migration.text.tree import Node, documents
from dra_driver.model.errors import InputError
from dra_driver.model.names import Json

MOST_BYTES = 8 * 2**20
STANDARD_INPUT = "-"
_BOM = "\N{BYTE ORDER MARK}"

KeyPath = tuple[str | int, ...]

_IN_TEMPLATE = ("spec", "template", "spec")
POD_SPECS: dict[str, KeyPath] = {
    "Pod": ("spec",),
    "CronJob": ("spec", "jobTemplate", *_IN_TEMPLATE),
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "Job"), _IN_TEMPLATE),
    **dict.fromkeys(("ReplicaSet", "ReplicationController"), _IN_TEMPLATE),
}
_KINDS = (*POD_SPECS, "ConfigMap", "List")  # known in any letter case


@dataclass(frozen=True)
class Manifest:
    kind: str
    body: Json
    root: Node  # of its document
    path: KeyPath  # from there: an item of a List has one

    @property
    def name(self) -> str:
        return self._metadata("name") or self._metadata("generateName").rstrip("-")

    @property
    def namespace(self) -> str:
        return self._metadata("namespace")

    @property
    def controller_kind(self) -> str | None:
        """The kind of the object that controls it, and that would undo a change."""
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
        return (self.bom + text).encode(self.encoding)


def dig(data: Any, path: KeyPath) -> Any:
    """What stands at the path, or None."""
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
            files.append(parse_file(name, _read(path), notes))
        except InputError as error:
            faults += [f"{name}: {fault}" for fault in error.faults]
    if faults:
        raise InputError(faults)
    return files


def _read(path: str) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as file:
            return file.read(MOST_BYTES + 1)
    except IsADirectoryError:
        raise InputError(["is a directory: name the files in it"]) from None
    except OSError as error:
        raise InputError([f"can't be read: {error.strerror}"]) from None


def parse_file(name: str, data: bytes, notes: Notes) -> ManifestFile:
    if len(data) > MOST_BYTES:
        raise InputError([f"larger than the limit of {MOST_BYTES // 2**20} MiB: split it"])
    try:
        encoding = str(Reader(data).encoding)  # It names the byte order, which a rewrite keeps.
    except ReaderError as error:
        if error.encoding == "unicode":  # It is text, but has a control character.
            raise InputError([f"not YAML or JSON: {str(error).splitlines()[0]}"]) from None
        raise InputError(["not UTF-8 text: give it manifests, in YAML or JSON"]) from None
    decoded = data.decode(encoding)
    bom, text = _BOM if decoded.startswith(_BOM) else "", decoded.removeprefix(_BOM)
    roots = documents(with_final_newline(text))
    strays = [root for root in roots if not _is_manifest(root.value)]
    if len(strays) == len(roots):
        raise InputError(["holds no Kubernetes manifest: each needs an apiVersion and a kind"])
    if strays:
        line = text.count("\n", 0, strays[0].start) + 1
        others = f", like {len(strays) - 1} more," if strays[1:] else ""
        notes.about(name).warn(f"the document at line {line}{others} is no manifest: not read")
    found = [one for root in roots if _is_manifest(root.value) for one in _objects_at(root)]
    return ManifestFile(name, encoding, bom, text, roots, found)


def _is_manifest(value: Any) -> bool:
    return all(isinstance(dig(value, (key,)), str) for key in ("apiVersion", "kind"))


def _objects_at(root: Node, path: KeyPath = (), implied_kind: str = "") -> Iterator[Manifest]:
    """The object, or a list's items. Those of a typed list, as a DaemonSetList is, name no kind."""
    body = dig(root.value, path)
    if not isinstance(body, dict):
        return
    kind = str(body.get("kind") or implied_kind).strip()
    kind = next((one for one in _KINDS if one.lower() == kind.lower()), kind)
    if kind.endswith("List") and isinstance(body.get("items"), list):
        for index in range(len(body["items"])):
            yield from _objects_at(root, (*path, "items", index), kind.removesuffix("List"))
    else:
        yield Manifest(kind, body, root, path)
