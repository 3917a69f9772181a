"""Parses a list of pods without their managedFields, which are about half of the text."""

from typing import Any, TypedDict

from msgspec.json import Decoder

from dra_driver.infra.parsing.json_text import parse_json
from dra_driver.model.names import Json


class _Metadata(TypedDict, total=False):
    name: str
    generateName: str
    namespace: str
    uid: str
    resourceVersion: str
    generation: int
    creationTimestamp: str | None
    deletionTimestamp: str | None
    deletionGracePeriodSeconds: int | None
    labels: Json | None
    annotations: Json | None
    ownerReferences: list[Any] | None
    finalizers: list[str] | None


class _Pod(TypedDict, total=False):
    metadata: _Metadata
    spec: Json
    status: Json


class _PodList(TypedDict):
    metadata: Json
    items: list[_Pod] | None


_DECODER = Decoder(_PodList)


def parse_pod_list(data: bytes) -> object:
    return parse_json(data, _DECODER.decode)
