"""docs/reference.md, from the models. A key's meaning is the docstring below its field."""

import ast
import inspect
import itertools
import json
from collections.abc import Iterator
from typing import Any, get_args

import durationpy
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dra_driver.agent.config import DriverConfig
from dra_driver.kinds.registry import KINDS, load_kind
from dra_driver.sdk.settings import EntrySettings

HEAD = """\
# Configuration reference

<!-- `make generate` writes this page from the models. Edit their docstrings, not the page. -->

Every key of the [config file](configuration.md), and of a claim's opaque parameters.
A duration is written as in Go: `30s`, `10m`, `1h30m`.
A size is written as in Kubernetes: `512Mi`, `20Gi`."""
COLUMNS = "| Key | Takes | Default | Meaning |\n|---|---|---|---|"
TYPES = {"string": "text", "number": "duration", "object": "mapping"}


def meanings(model: type[BaseModel]) -> dict[str, str]:
    """Read from the source. pydantic can do this too, but would do it at every start."""
    found = {}
    for cls in reversed(model.__mro__):
        if cls.__module__.startswith("dra_driver."):
            definition: Any = ast.parse(inspect.getsource(cls)).body[0]
            for pair in itertools.pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return found


def takes(schema: dict[str, Any]) -> str:
    match schema:
        case {"anyOf": options}:
            return " or ".join(takes(one) for one in options if one.get("type") != "null")
        case {"const": word}:
            return f"`{word}`"
        case {"enum": words}:
            return ", ".join(f"`{word}`" for word in words if word)
        case {"ge": low, "le": high}:
            return f"{low:,} to {high:,}"
        case {"items": item}:
            return f"list: {takes(item)}"
        case {"$ref": _}:
            return "mapping"
        case {"type": ["string", "integer"]}:
            return "size"
        case {"type": name}:
            return TYPES.get(name, name)
    return "anything"


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    match value := field.default:
        case _ if field.default_factory or value in (None, "", ()) or isinstance(value, BaseModel):
            return ""
        case float():
            return f"`{durationpy.to_str(durationpy.from_str(f'{value}s'))}`"
        case bool() | tuple():
            return f"`{json.dumps(value, default=str)}`".replace('"', "")
    return f"`{value}`"


def nested(annotation: Any, step: str = "") -> Iterator[tuple[type[BaseModel], str]]:
    """The models inside a field's type, each with "[]" if it is in a list."""
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation, step
    for inner in get_args(annotation):
        yield from nested(inner, "[]" if ... in get_args(annotation) else step)


def rows(model: type[BaseModel], seen: set[type], prefix: str = "") -> Iterator[str]:
    """A model that appears twice in a table is spelled out the first time."""
    said, schemas = meanings(model), model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        if name not in said and "const" not in schemas[field.alias]:
            raise SystemExit(f"{model.__name__}.{name} needs a docstring, on the line below it")
        cells = f"`{prefix}{field.alias}`", takes(schemas[field.alias]), default(field)
        yield f"| {' | '.join(cells)} | {said.get(name, '')} |"
        for inner, step in nested(field.annotation):
            if inner not in seen:
                seen.add(inner)
                yield from rows(inner, seen, f"{prefix}{field.alias}{step}.")


def section(title: str, model: type[BaseModel]) -> str:
    return "\n".join([f"## {title}\n", COLUMNS, *rows(model, set())])


def sections() -> Iterator[str]:
    yield HEAD
    yield section("The file", DriverConfig)
    kinds = {key: load_kind(key) for key in KINDS}
    for key, kind in kinds.items():
        each = "[]" if issubclass(kind.settings_schema, EntrySettings) else ""
        yield section(f"`kinds.{key}{each}`", kind.settings_schema)
    for kind in kinds.values():
        for schema in kind.parameter_schemas:
            yield section(f"Parameters: `{schema.__name__}`", schema)


def reference_page() -> str:
    return "\n\n".join(sections()) + "\n"
