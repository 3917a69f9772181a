"""`kinds.domain.artifacts`: where the agent may download from, and how much it may keep."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, TypeAdapter, WithJsonSchema

from dra_driver.domains.artifacts.addresses import Address
from dra_driver.infra.parsing.schema import AbsolutePath, Integer, ObjectName, Schema, Seconds

_SIZE_PATTERN = r"^\s*[0-9]+(\.[0-9]+)?\s*([KkMmGgTt][Ii]?)?[Bb]?\s*$"


def _parse_size(value: object) -> int:
    if not re.match(_SIZE_PATTERN, str(value)):
        raise ValueError("should be a size, such as 512Mi or 20Gi")
    return int(TypeAdapter(ByteSize).validate_python(str(value).strip().rstrip("Bb") + "B"))


def _validate_prefix(text: str) -> str:
    if Address.parse(text.strip()).query:
        raise ValueError("should have no query: a prefix is a server and a path")
    return text.strip()


Size = Annotated[
    int,
    BeforeValidator(_parse_size),
    WithJsonSchema({"type": ["string", "integer"], "pattern": _SIZE_PATTERN, "minimum": 0}),
]
Prefix = Annotated[
    str,
    AfterValidator(_validate_prefix),
    WithJsonSchema({"type": "string", "pattern": r"(?i)^\s*https?://[^\s/?@]+(/[^\s?]*)?\s*$"}),
]


class Source(Schema):
    prefix: Prefix
    """The server and path below which Domains may name files, as in `https://example.com/ci/`."""
    namespaces: tuple[ObjectName, ...] | None = None
    """The namespaces that may use it. Without this key, all may."""
    headers_file: AbsolutePath | None = None
    """A file of `Name: value` lines, such as `Authorization`, to send to this source alone."""
    ca_file: AbsolutePath | None = None
    """Certificates to trust, beside the system's."""
    redirects: tuple[Prefix, ...] = ()
    """Further prefixes that this source may redirect to. They don't get its headers."""


class ArtifactSettings(Schema):
    sources: Annotated[tuple[Source, ...], Field(max_length=256)] = ()
    """The only places that artifacts are downloaded from."""
    node_limit: Size = Field("20Gi", validate_default=True)
    """The most that a node keeps, by declared size."""
    namespace_limit: Size = Field("10Gi", validate_default=True)
    """The most that a node keeps for one namespace."""
    min_free_percent: Annotated[Integer, Field(ge=0, le=99)] = 20
    """The share of the disk that stays free. By default the kubelet starts to evict at 15."""
    stall_timeout: Seconds = 30.0
    """How long a server may send nothing before the connection is made again."""
