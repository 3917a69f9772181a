"""Reads manifest files, finds the Kubernetes objects in them, and types their pod specs.

People write these by hand, so a pod spec is a schema whose errors name the key, the value and the
fix. It has only the parts that a migration reads, and keeps the others in `model_extra`.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator
from yaml.reader import Reader, ReaderError

from dra_driver.infra.schema import Integer, Schema, validate
from dra_driver.model.errors import InputError
from dra_driver.model.names import Json
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.yaml_text import Node, parse_documents, with_final_newline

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

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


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

    @property
    def pod_spec(self) -> Any:
        """As it is written. None unless this is a built-in workload."""
        return dig(self.body, POD_SPECS[self.kind]) if self.kind in POD_SPECS else None

    def pod(self) -> "PodSpec":
        return validate(PodSpec, self.pod_spec, POD_SPECS[self.kind])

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


class Part(Schema):
    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}


class Reference(Part):
    name: str = ""
    key: str = ""
    optional: bool = False


class ValueSource(Part):
    config_map_key_ref: Reference | None = None


class Variable(Part):
    name: str
    value: str = ""
    value_from: ValueSource | None = None


class VariablesSource(Part):
    prefix: str = ""
    config_map_ref: Reference | None = None
    secret_ref: Reference | None = None


class Mount(Part):
    name: str
    mount_path: str
    sub_path: str = ""


class HostPath(Part):
    path: str


class KeyToPath(Part):
    key: str
    path: str


class ConfigMapVolume(Reference):
    items: tuple[KeyToPath, ...] = ()


class Volume(Part):
    name: str
    host_path: HostPath | None = None
    config_map: ConfigMapVolume | None = None


class SecurityContext(Part):
    se_linux_options: dict[Literal["user", "role", "type", "level"], str] | None = None


class Resources(Part):
    limits: dict[str, str | None] = Field(default_factory=dict)
    requests: dict[str, str | None] = Field(default_factory=dict)
    claims: tuple[Reference, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(self.limits | self.requests)


class Container(Part):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    env_from: tuple[VariablesSource, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()
    resources: Resources = Field(default_factory=Resources)
    restart_policy: str = ""
    security_context: SecurityContext | None = None


class Requirement(Part):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()


class SelectorTerm(Part):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Part):
    node_selector_terms: tuple[SelectorTerm, ...] = ()


class NodeAffinity(Part):
    required: NodeSelector | None = Field(
        None, alias="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Part):
    node_affinity: NodeAffinity | None = None


class Toleration(Schema):
    key: str | None = None
    operator: Literal["Exists", "Equal", "Gt", "Lt", ""] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute", ""] | None = None
    toleration_seconds: Integer | None = None


class PodSpec(Part):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    node_name: str = ""
    node_selector: dict[str, str | None] = Field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    priority_class_name: str = ""
    security_context: SecurityContext | None = None
    resource_claims: tuple[Reference, ...] = ()

    @property
    def node_affinity(self) -> NodeAffinity | None:
        return self.affinity.node_affinity if self.affinity else None
