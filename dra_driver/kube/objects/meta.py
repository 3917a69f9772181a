"""What all API objects have in common."""

import time
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Raw, Struct, field
from msgspec.json import Decoder
from msgspec.structs import force_setattr

from dra_driver.infra.json_text import parse_json
from dra_driver.model.claims import ObjectRef

T = TypeVar("T")

NULL = Raw(b"null")
_MAX_OWNERS = 256
_MAX_OWNER_BYTES = 4096
_TEXTS = ("labels_text", "annotations_text", "owners_text", "finalizers_text")


class Fields(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """A part of an object. A field that the server leaves out has its empty value."""


def decode(text: bytes | Raw, as_type: type[T]) -> T:
    """Parse JSON from the API server, or raise ValueError.

    A Raw in the result keeps `text` in memory, and nothing else of the response that it came in.
    """
    data, parse = bytes(text), _decoder(cast("Any", as_type)).decode
    try:
        return cast("T", parse_json(data, parse))
    except ValueError:
        # The API server passes on invalid UTF-8 in opaque parameters.
        if (mended := data.decode(errors="replace").encode()) == data:
            raise
        return decode(mended, as_type)


@cache
def _decoder(as_type: Any) -> Decoder[Any]:
    return Decoder(as_type)


class Owner(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Fields, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels_text: Raw = field(name="labels", default=NULL)
    annotations_text: Raw = field(name="annotations", default=NULL)
    owners_text: Raw = field(name="ownerReferences", default=NULL)
    finalizers_text: Raw = field(name="finalizers", default=NULL)

    def __post_init__(self) -> None:
        for name in _TEXTS:  # Until it is copied, a Raw keeps the whole object in memory.
            force_setattr(self, name, getattr(self, name).copy())

    def label(self, key: str) -> str | None:
        """Read one label without building the others."""
        return text_field(self.labels_text, key)

    def annotation(self, key: str) -> str | None:
        return text_field(self.annotations_text, key)

    @property
    def labels(self) -> dict[str, str]:
        """All the labels, however many. For a tenant's object, prefer `label`."""
        return {} if self.labels_text == NULL else decode(self.labels_text, dict[str, str])

    @property
    def owners(self) -> list[Owner]:
        """A reference may have any length. One that is too long to name an object is left out."""
        texts = [] if self.owners_text == NULL else decode(self.owners_text, list[Raw])
        return [
            decode(text, Owner) for text in texts[:_MAX_OWNERS] if len(text) <= _MAX_OWNER_BYTES
        ]

    @property
    def finalizers(self) -> list[str]:
        return [] if self.finalizers_text == NULL else decode(self.finalizers_text, list[str])


class BareMetadata(Metadata, frozen=True):
    """It drops the labels, annotations, owners and finalizers, and so has a small, fixed size."""

    def __post_init__(self) -> None:
        for name in _TEXTS:
            force_setattr(self, name, NULL)


def text_field(mapping: Raw, key: str) -> str | None:
    """Return one field of a JSON object if it is a string, without building the others."""
    if mapping == NULL:
        return None
    try:
        value: str | None = decode(mapping, _only(key)).value
    except ValueError:
        return None
    return value


@cache
def _only(key: str) -> Any:
    return msgspec.defstruct("Entry", [("value", str | None, None)], rename={"value": key})


class ApiObject(Fields, frozen=True):
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def ref(self) -> ObjectRef:
        return ObjectRef(self.namespace, self.name, self.uid)

    @property
    def is_being_deleted(self) -> bool:
        return self.metadata.deletion_timestamp is not None


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int = 0
    last_transition_time: str | None = None

    @property
    def is_true(self) -> bool:
        return self.status == "True"


def condition(conditions: Iterable[Condition], name: str) -> Condition:
    """Return the condition of this type, or an empty one."""
    return next((one for one in conditions if one.type == name), Condition())


class Requirement(Fields, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Fields, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class NodeSelectorTerm(Fields, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Fields, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class Taint(Fields, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    @property
    def keeps_away(self) -> bool:
        """Any other effect, known or not, stops nothing."""
        return self.effect in ("NoSchedule", "NoExecute")


class Toleration(Fields, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


def seconds_since(timestamp: str, now: float | None = None) -> float:
    return (time.time() if now is None else now) - datetime.fromisoformat(timestamp).timestamp()
