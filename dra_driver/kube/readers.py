"""Reads chosen fields from JSON text, and skips the rest without building it.

Parsed JSON can take 25 times the memory of its text, as `[{},{},...]` does, and a tenant can put
over a megabyte of it into any object. A reader is a function from a value's text to the part of
that value which is wanted.
"""

import json
from collections.abc import Callable
from typing import Any, TypedDict

from msgspec import Raw, ValidationError
from msgspec.json import Decoder

from dra_driver.infra.json_text import parse_json

Reader = Callable[[bytes | Raw], Any]

_MAX_STRING = 4096
_MAX_ITEMS = 256
_decode_any = Decoder().decode
_decode_list = Decoder(list[Raw]).decode


def whole(text: bytes | Raw) -> Any:
    """Read all of a value. This is for one whose size is known to be bounded."""
    try:
        return _decode_any(text)
    except ValueError:  # The API server passes on invalid UTF-8 in opaque parameters.
        return json.loads(str(memoryview(text), errors="replace"))


def short(text: bytes | Raw) -> Any:
    """Read a small value. A long string is cut short, and any other large value reads as None."""
    if len(text) <= _MAX_STRING:
        return whole(text)
    return whole(text)[:_MAX_STRING] if memoryview(text)[0] == ord('"') else None


def unparsed(text: bytes | Raw) -> bytes | Raw:
    """Leave a value as text, to be measured and then given to `read`.

    The text keeps the whole response in memory, so it must not be stored.
    """
    return text


def fields(**readers: Reader) -> Reader:
    """Return a reader for these fields of an object."""
    wanted = TypedDict("wanted", dict.fromkeys(readers, Raw), total=False)  # type: ignore[misc]
    decode = Decoder(wanted).decode

    def read_fields(text: bytes | Raw) -> Any:
        try:
            found: dict[str, Any] = decode(text)  # type: ignore[assignment]
        except ValidationError:  # It is not an object, which is for the caller to judge.
            return short(text)
        return {key: readers[key](value) for key, value in found.items()}

    return read_fields


def each(reader: Reader, most: int | None = _MAX_ITEMS) -> Reader:
    """Return a reader for the first items of a list."""

    def read_items(text: bytes | Raw) -> Any:
        try:
            items = _decode_list(text)
        except ValidationError:
            return short(text)
        return [reader(item) for item in items[:most]]

    return read_items


def read(text: bytes | Raw, reader: Reader = whole) -> Any:
    """Apply a reader to text that may be nested too deeply for Python. Raises ValueError."""
    return parse_json(bytes(text), reader)
