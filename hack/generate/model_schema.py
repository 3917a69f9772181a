"""A JSON Schema that takes what a pydantic model takes.

pydantic's own schema describes values after they are read. The agent also reads quoted numbers,
words for booleans and any letter case, and its validators refuse more than pydantic can see.
"""

import inspect
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from dra_driver.infra.schema import AbsolutePath, GoSchema, ObjectName, Seconds, Uid, lowercase
from dra_driver.kinds.nvidia.gpu.options import CleanedPath, Words, not_empty
from dra_driver.model.names import Json
from hack.generate import patterns

# A file beside a kind's models, for the rules of its own validators. It maps a model's name to
# JSON Schema, which is merged into that model's.
RULES_FILE = "schema_rules.yaml"


def _validator_of(annotated: Any) -> Any:
    return get_args(annotated)[1].func


_PRINTABLE_PATH = r"^/[^\x00-\x1f\x7f-\xa0]*$"
# What the shared validators check. Keys that are not JSON Schema are resolved by `_as_written`.
_VALIDATORS: dict[Any, Json] = {
    _validator_of(AbsolutePath): {
        "pattern": _PRINTABLE_PATH,
        "not": {"type": "string", "pattern": r"/\.\.(/|$)"},
    },
    _validator_of(CleanedPath): {"pattern": _PRINTABLE_PATH},
    _validator_of(ObjectName): {"pattern": f"^{patterns.DNS_NAME}$", "maxLength": 253},
    _validator_of(Uid): {"pattern": "^[A-Za-z0-9][-A-Za-z0-9]{0,62}$"},
    _validator_of(Seconds): {"duration": True},
    _validator_of(Words): {"commaSeparated": True},
    lowercase: {"anyCase": True},
    not_empty: {"minItems": 1},
}
_PYDANTIC_NAMES = {
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
}
_ANNOTATIONS = ("title", "description", "default", "format")


class _Generator(GenerateJsonSchema):
    """Adds what the shared validators check, and collects the models that it meets."""

    def __init__(self) -> None:
        super().__init__(ref_template="#/definitions/{model}")
        self.models: dict[str, type[BaseModel]] = {}

    def function_before_schema(self, schema: Any) -> Json:
        rules = _VALIDATORS.get(schema["function"]["function"], {})
        return super().function_before_schema(schema) | rules

    def function_after_schema(self, schema: Any) -> Json:
        rules = _VALIDATORS.get(schema["function"]["function"], {})
        return super().function_after_schema(schema) | rules

    def model_schema(self, schema: Any) -> Json:
        self.models[schema["cls"].__name__] = schema["cls"]
        return super().model_schema(schema)


def model_definitions(model: type[BaseModel]) -> dict[str, Json]:
    """Return the schemas of the model and of the models inside it, by their names."""
    generator = _Generator()
    model.model_rebuild()
    root = generator.generate(model.__pydantic_core_schema__)
    schemas = root.pop("$defs", {}) | {model.__name__: root}
    return {name: _finished(generator.models[name], schema) for name, schema in schemas.items()}


def _finished(model: type[BaseModel], schema: Json) -> Json:
    rules_file = Path(inspect.getfile(model)).with_name(RULES_FILE)
    all_rules = yaml.safe_load(rules_file.read_bytes()) if rules_file.exists() else {}
    rules = all_rules.get(model.__name__, {})
    if unknown := rules.get("properties", {}).keys() - schema["properties"].keys():
        raise SystemExit(f"{rules_file}: {model.__name__} has no setting {min(unknown)}")
    schema = _as_written(_merged(schema, rules))
    return _with_go_keys(schema) if issubclass(model, GoSchema) else schema


def _merged(schema: Json, rules: Json) -> Json:
    merged = schema | rules
    for key in schema.keys() & rules.keys():
        if isinstance(schema[key], dict) and isinstance(rules[key], dict):
            merged[key] = _merged(schema[key], rules[key])
    return merged


def _as_written(schema: Json) -> Json:
    """Widen a schema of values as they are read to the forms in which they may be written."""
    schema = {_PYDANTIC_NAMES.get(k, k): v for k, v in schema.items() if k not in _ANNOTATIONS}
    match schema:
        case {"anyOf": [inner, {"type": "null"}], **rest}:
            return _or_null(_as_written(_merged(inner, rest)))
        case {"duration": True}:
            return patterns.duration(schema.get("maximum"))
        case {"anyCase": True, "enum": words}:
            return {"type": "string", "pattern": rf"(?i)^\s*{patterns.one_of(words)}\s*$"}
        case {"commaSeparated": True, **rest}:
            text = {"type": ["array", "string"], "pattern": _comma_separated(rest)}
            return _as_written(rest) | text
        case {"type": "integer"}:
            return schema | {"type": ["integer", "string"], "pattern": rf"^\s*{_word(schema)}\s*$"}
        case {"type": "number"}:
            return schema | {"type": ["number", "string"], "pattern": r"^\s*[-+]?[0-9.]+\s*$"}
        case {"type": "boolean"}:
            return {"$ref": "#/definitions/boolean"}
    schema.pop("anyCase", None)  # on free text, its kind's rules say what it takes
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _as_written(schema[key])
    if "anyOf" in schema:
        schema["anyOf"] = [_as_written(option) for option in schema["anyOf"]]
    if "properties" in schema:
        schema["properties"] = {k: _as_written(v) for k, v in schema["properties"].items()}
    return schema


def boolean(words: tuple[str, ...], numbers: list[int]) -> Json:
    """pydantic reads these words, in any case, and these numbers as a boolean."""
    return {
        "type": ["boolean", "string", "integer"],
        "pattern": f"(?i)^{patterns.one_of(words)}$",
        "minimum": min(numbers),
        "maximum": max(numbers),
    }


def _or_null(schema: Json) -> Json:
    if isinstance(schema.get("type"), str) and not schema.keys() & {"enum", "const", "not"}:
        return schema | {"type": [schema["type"], "null"]}
    return {"if": {"type": "null"}, "else": schema}


def _word(schema: Json) -> str:
    """Return an unanchored pattern for one value in a text."""
    match schema:
        case {"enum": words}:
            return f"(?{'i' if schema.get('anyCase') else ''}:{patterns.one_of(words)})"
        case {"type": "integer"}:
            limits = {_PYDANTIC_NAMES.get(key, key): value for key, value in schema.items()}
            low, high = limits.get("minimum"), limits.get("maximum")
            if "exclusiveMinimum" in limits:
                low = limits["exclusiveMinimum"] + 1
            if "exclusiveMaximum" in limits:
                high = limits["exclusiveMaximum"] - 1
            return patterns.integer_text(low, high)
        case {"pattern": str(pattern)}:
            return pattern.removeprefix("^").removesuffix("$")
    return "[^,]+"


def _comma_separated(array: Json) -> str:
    word = _word(array["items"])
    more = "" if array.get("maxItems") == 1 else rf"(\s*,[\s,]*{word})*"
    return rf"^[\s,]*({word}{more}){'' if array.get('minItems') else '?'}[\s,]*$"


def _with_go_keys(schema: Json) -> Json:
    """As in GoSchema, a key matches in any letter case, and null or "" leaves it unset."""
    unset = {"enum": [None, ""]}
    schema["patternProperties"] = {
        f"(?i)^{key}$": {"if": unset, "else": value}
        for key, value in schema.pop("properties").items()
    }
    for key in schema.pop("required", []):
        is_set = {"not": {"patternProperties": {f"(?i)^{key}$": unset}}}
        # `else` always fails, in a way that makes Helm name the key.
        schema.setdefault("allOf", []).append(
            {"if": is_set, "else": {"required": [key], "properties": {key: False}}}
        )
    return schema
