"""Strict schemas for user input, with errors that name the key, the value and the fix."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Annotated, Any, TypeVar

import durationpy
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import is_object_name, is_uid

M = TypeVar("M", bound=BaseModel)

MAX_FAULTS = 50  # Further errors are only counted.
_MAX_LEADING_VALUE = 100


class Schema(BaseModel):
    """A model whose keys are camelCase, and which rejects unknown keys."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True
    )


def lowercase(value: object) -> object:
    """Normalize the value of an enum field, so that users may type it in any letter case."""
    return value.strip().lower() if isinstance(value, str) else value


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _parse_duration(value: object) -> float:
    try:
        seconds = durationpy.from_str(str(value).strip()).total_seconds()
    except (ValueError, OverflowError):
        raise ValueError("should be a duration with a unit, such as 30s, 10m or 1h30m") from None
    if seconds < 0.01:
        raise ValueError("should be at least 10ms")
    return seconds


def _validate_object_name(text: str) -> str:
    if not is_object_name(text):
        raise ValueError("should be a Kubernetes name: up to 253 of a-z, 0-9, '-' and '.'")
    return text


def _validate_uid(text: str) -> str:
    if not is_uid(text):
        raise ValueError("should be an object's metadata.uid: up to 63 letters, digits and '-'")
    return text


def _validate_absolute_path(path: str) -> str:
    if not path.startswith("/") or ".." in path.split("/") or not path.isprintable():
        raise ValueError("should be an absolute path without '..'")
    return re.sub("/+", "/", path)


AbsolutePath = Annotated[str, AfterValidator(_validate_absolute_path)]
Integer = Annotated[int, BeforeValidator(_reject_boolean)]
UnixId = Annotated[Integer, Field(ge=0, le=2**32 - 2)]
Seconds = Annotated[float, BeforeValidator(_parse_duration)]
ObjectName = Annotated[str, AfterValidator(_validate_object_name)]
Uid = Annotated[str, AfterValidator(_validate_uid)]


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a hint that names the closest known word, or all of them if none is close."""
    by_lower = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word[:100].lower(), by_lower, n=1):
        return f"did you mean {by_lower[nearest[0]]}?"
    return f"use one of {', '.join(sorted(by_lower.values()))}" if by_lower else "remove it"


def key_path(parts: Sequence[str | int]) -> str:
    """Format a location in a document for an error message, as in `kinds.dpu.items[0]`."""
    path = ""
    for part in parts:
        is_simple_key = isinstance(part, str) and part.isprintable() and 0 < len(part) < 64
        path += f".{part}" if is_simple_key else f"[{quoted(part)}]"
    return path.removeprefix(".")


@cache
def _json_schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


def _keys_at(model: type[BaseModel], location: Sequence[str | int]) -> list[str]:
    """Return the keys that the schema allows in the mapping at this location."""
    root = _json_schema(model)

    def alternatives(schema: dict[str, Any]) -> list[dict[str, Any]]:
        if "$ref" in schema:
            return alternatives(root["$defs"][schema["$ref"].rpartition("/")[2]])
        return [leaf for option in schema.get("anyOf", []) for leaf in alternatives(option)] or [
            schema
        ]

    schemas = alternatives(root)
    for part in location:
        children = [
            schema.get("properties", {}).get(part)
            or schema.get("items" if isinstance(part, int) else "additionalProperties")
            for schema in schemas
        ]
        schemas = [
            leaf for schema in children if schema for leaf in alternatives(schema)
        ] or schemas
    return [key for schema in schemas for key in schema.get("properties", {})]


def _error_message(model: type[BaseModel], error: ErrorDetails) -> str:
    match error["type"]:
        case "extra_forbidden":
            known = _keys_at(model, error["loc"][:-1])
            return f"unknown key: {suggestion(str(error['loc'][-1]), known)}"
        case "missing":
            return "is required: add it"
        case "too_long":
            count, limit = len(error["input"]), error["ctx"]["max_length"]
            return f"has {count:,} entries, and the limit is {limit:,}: merge or remove some"
        case "model_type" if keys := _keys_at(model, error["loc"]):
            rule = f"should be a mapping of keys to values, such as {{{keys[0]}: ...}}"
        case "model_type" | "dict_type":
            rule = "should be a mapping of keys to values"
        case "tuple_type":
            rule = "should be a list"
        case _:
            rule = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if isinstance(error["input"], dict) and error["type"] == "value_error":
        return rule  # This rule is about several keys, and its message names them.
    value, rule = quoted(error["input"]), f"{rule[:1].lower()}{rule[1:]}"
    # Events and the commands cut a long message short, and the rule must not be the part that goes.
    return f"{value} {rule}" if len(value) <= _MAX_LEADING_VALUE else f"{rule} (it is {value})"


def validate(model: type[M], data: object, at: Sequence[str | int] = ()) -> M:
    """Return the data as a model, or raise an InputError that lists what is wrong.

    `at` is the data's location in its document, and prefixes the key path in each error.
    """
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    faults = [
        f"{key_path([*at, *error['loc']]) or 'the document'}: {_error_message(model, error)}"
        for error in errors[:MAX_FAULTS]
    ]
    if omitted := len(errors) - len(faults):
        faults.append(f"{key_path(at) or 'the document'}: and {omitted} more faults")
    raise InputError(faults)


class GoSchema(Schema):
    """Reads keys as Go's encoding/json does, in any letter case. Null or "" leaves a key unset."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        keys_by_lowercase = {
            str(field.alias).lower(): field.alias for field in cls.model_fields.values()
        }
        normalized = {}
        for given_key, value in data.items():
            if (key := keys_by_lowercase.get(str(given_key).lower(), given_key)) in normalized:
                raise ValueError(f"{key} is given twice: keep one")
            normalized[key] = value
        unset = {key for key in keys_by_lowercase.values() if normalized.get(key) in (None, "")}
        return {key: value for key, value in normalized.items() if key not in unset}
