"""Strict schemas for what people write, and faults that name the key, the value and the fix."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

import durationpy
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import is_object_name, is_uid

M = TypeVar("M", bound=BaseModel)

MOST_FAULTS = 50  # that are spelt out


class Schema(BaseModel):
    """Keys are camelCase, and an unknown one is a fault."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True
    )


def lowercase(value: object) -> object:
    """For a choice among words, which people type in any case."""
    return value.strip().lower() if isinstance(value, str) else value


def _not_a_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _seconds(value: object) -> float:
    try:
        seconds = durationpy.from_str(str(value).strip()).total_seconds()
    except (ValueError, OverflowError):
        raise ValueError("should be a duration with a unit, such as 30s, 10m or 1h30m") from None
    if seconds < 0.01:
        raise ValueError("should be at least 10ms")
    return seconds


def _object_name(text: str) -> str:
    if not is_object_name(text):
        raise ValueError("should be a Kubernetes name: up to 253 of a-z, 0-9, '-' and '.'")
    return text


def _uid(text: str) -> str:
    if not is_uid(text):
        raise ValueError("should be an object's metadata.uid: up to 63 letters, digits and '-'")
    return text


def _absolute_path(path: str) -> str:
    if not path.startswith("/") or ".." in path.split("/") or not path.isprintable():
        raise ValueError("should be an absolute path without '..'")
    return re.sub("/+", "/", path)


AbsolutePath = Annotated[str, AfterValidator(_absolute_path)]
Integer = Annotated[int, BeforeValidator(_not_a_boolean)]
UnixId = Annotated[Integer, Field(ge=0, le=2**32 - 2)]
Seconds = Annotated[float, BeforeValidator(_seconds)]
ObjectName = Annotated[str, AfterValidator(_object_name)]
Uid = Annotated[str, AfterValidator(_uid)]


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest known word, or failing that all of them."""
    by_lower = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word[:100].lower(), by_lower, n=1):
        return f"did you mean {by_lower[nearest[0]]}?"
    return f"use one of {', '.join(sorted(by_lower.values()))}" if by_lower else "remove it"


def key_path(parts: Sequence[str | int]) -> str:
    path = ""
    for part in parts:
        plain = isinstance(part, str) and part.isprintable() and 0 < len(part) < 64
        path += f".{part}" if plain else f"[{quoted(part)}]"
    return path.removeprefix(".")


def _keys_at(model: type[BaseModel], location: Sequence[str | int]) -> list[str]:
    """The keys that the schema allows in the mapping at this location."""
    root = model.model_json_schema()

    def choices(schema: dict[str, Any]) -> list[dict[str, Any]]:
        if "$ref" in schema:
            return choices(root["$defs"][schema["$ref"].rpartition("/")[2]])
        return [leaf for option in schema.get("anyOf", []) for leaf in choices(option)] or [schema]

    here = choices(root)
    for part in location:
        below = [
            schema.get("properties", {}).get(part)
            or schema.get("items" if isinstance(part, int) else "additionalProperties")
            for schema in here
        ]
        here = [leaf for schema in below if schema for leaf in choices(schema)] or here
    return [key for schema in here for key in schema.get("properties", {})]


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    match error["type"]:
        case "extra_forbidden":
            known = _keys_at(model, error["loc"][:-1])
            return f"unknown key: {suggestion(str(error['loc'][-1]), known)}"
        case "missing":
            return "is required: add it"
        case "model_type" | "dict_type":
            rule = "should be a mapping of keys to values"
        case "tuple_type":
            rule = "should be a list"
        case _:
            rule = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if isinstance(error["input"], dict) and error["type"] == "value_error":
        return rule  # a rule about several keys, which names them itself
    return f"{quoted(error['input'])} {rule[:1].lower()}{rule[1:]}"


def validate(model: type[M], data: object, at: Sequence[str | int] = ()) -> M:
    """The data as the model, or an InputError with its faults under the key path `at`."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    faults = [
        f"{key_path([*at, *error['loc']]) or 'the document'}: {_explain(model, error)}"
        for error in errors[:MOST_FAULTS]
    ]
    if more := len(errors) - len(faults):
        faults.append(f"{key_path(at) or 'the document'}: and {more} more faults")
    raise InputError(faults)
