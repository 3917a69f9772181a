"""docs/reference.md, from the models. A key's meaning is the docstring below its field."""

import ast
import inspect
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, get_args

import durationpy
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dra_driver.agent.config import DriverConfig
from dra_driver.kinds.registry import KINDS, load_kind
from dra_driver.sdk.settings import (
    ClaimOnlySettings,
    EntrySettings,
    ExclusiveSettings,
    KindSettings,
)

HEAD = """\
# Configuration reference

<!-- `make generate` writes this page from the models. Edit their docstrings, not the page. -->

Every key of the [config file](configuration.md), and of a claim's opaque parameters.
A duration is written as in Go: `30s`, `10m`, `1h30m`.
A size is written as in Kubernetes: `512Mi`, `20Gi`."""
EVERY_KIND = """\
## Every kind

`enabled: false` turns a kind, or an entry of a list, off. `serve` chooses its [routes](routes.md).
`both` is classic alone on a cluster without DRA, and means `dra` for a kind with no classic route.

| Kinds | `serve` takes | Default |
|---|---|---|"""
COLUMNS = "| Key | Takes | Default | Meaning |\n|---|---|---|---|"
USUAL_SETTINGS = (KindSettings, ExclusiveSettings, ClaimOnlySettings)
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


def rows(
    model: type[BaseModel], first_at: dict[type, str], title: str, prefix: str = ""
) -> Iterator[str]:
    """`first_at` has the section in which each inner model was spelled out, which happens once."""
    said, schemas = meanings(model), model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        if name not in said and "const" not in schemas[field.alias]:
            raise SystemExit(f"{model.__name__}.{name} needs a docstring, on the line below it")
        if is_said_elsewhere(model, name):
            continue
        meaning = said.get(name, "")
        inner_rows: list[str] = []
        for inner, step in nested(field.annotation):
            if inner not in first_at:
                first_at[inner] = title
                inner_rows += rows(inner, first_at, title, f"{prefix}{field.alias}{step}.")
            elif first_at[inner] != title:
                meaning += f" It has the same keys as in {first_at[inner]}."
        cells = f"`{prefix}{field.alias}`", takes(schemas[field.alias]), default(field), meaning
        yield f"| {' | '.join(cells)} |"
        yield from inner_rows


def is_said_elsewhere(model: type[BaseModel], name: str) -> bool:
    """Whether it is a key that every kind has, with nothing special to this one."""
    if not (issubclass(model, KindSettings) and name in KindSettings.model_fields):
        return False
    return any(meanings(model)[name] == meanings(base)[name] for base in USUAL_SETTINGS)


def every_kind(models: Mapping[str, type[KindSettings]]) -> str:
    titles = defaultdict(list)
    for key, model in models.items():
        if is_said_elsewhere(model, "serve"):
            schema = model.model_json_schema()["properties"]["serve"]
            titles[takes(schema), default(model.model_fields["serve"])].append(f"`{key}`")
    lines = (f"| {', '.join(keys)} | {' | '.join(cells)} |" for cells, keys in titles.items())
    return "\n".join([EVERY_KIND, *lines])


def sections() -> Iterator[str]:
    first_at: dict[type, str] = {}

    def section(title: str, model: type[BaseModel]) -> str:
        lines = list(rows(model, first_at, title))
        body = "\n".join([COLUMNS, *lines]) if lines else "It has no keys of its own."
        return f"## {title}\n\n{body}"

    kinds = {key: load_kind(key) for key in KINDS}
    yield HEAD
    yield section("The file", DriverConfig)
    yield every_kind({key: kind.settings_schema for key, kind in kinds.items()})
    for key, kind in kinds.items():
        each = "[]" if issubclass(kind.settings_schema, EntrySettings) else ""
        yield section(f"`kinds.{key}{each}`", kind.settings_schema)
    for kind in kinds.values():
        for schema in kind.parameter_schemas:
            yield section(f"Parameters: `{schema.__name__}`", schema)


def reference_page() -> str:
    return "\n\n".join(sections()) + "\n"
