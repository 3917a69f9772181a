"""helm/dra-driver/values.schema.json: the chart's own values, and the agent's config."""

import json
from pathlib import Path

import yaml

from dra_driver.agent.config import DriverConfig
from dra_driver.model.names import Json
from dra_driver.sdk.settings import EntrySettings, KindSettings
from hack.generate import patterns
from hack.generate.kind_tables import Kinds
from hack.generate.model_schema import boolean, model_definitions
from hack.generate.reference import meanings

CHART_VALUES = Path(__file__).with_name("chart_values.schema.yaml")
NOTICE = (
    "`make generate` writes this file. Edit the models, or hack/generate/chart_values.schema.yaml."
)
# The chart decides these, mostly with flags that would silently beat the file.
SET_BY_THE_CHART = (
    "kubeconfig",
    "httpAddress",
    "logFormat",
    "logLevel",
    "nodeName",
    "hostRoot",
    "kubeletDir",
    "devicePluginDir",
    "cdiDir",
)


def values_schema(kinds: Kinds) -> str:
    schema = {"$comment": NOTICE} | yaml.safe_load(CHART_VALUES.read_bytes())
    definitions = schema["definitions"]

    nested = model_definitions(DriverConfig)
    config = nested.pop(DriverConfig.__name__)
    _define(definitions, nested)
    for key in SET_BY_THE_CHART:
        del config["properties"][key]
    config["properties"]["kinds"] = {
        "type": ["object", "null"],
        "properties": {key: _kind(kind.settings_schema) for key, kind in kinds.items()},
    }
    definitions["config"] = config
    definitions["boolean"] = boolean(patterns.TRUE_WORDS + patterns.FALSE_WORDS, [0, 1])
    false = boolean(patterns.FALSE_WORDS, [0]) | {"not": {"const": True}}
    definitions["off"] = {
        "type": "object",
        "required": ["enabled"],
        "properties": {"enabled": false},
    }
    for kind in kinds.values():
        _define(definitions, model_definitions(kind.settings_schema))

    schema["allOf"] = [_no_undeclared_kind(kinds)] + [
        _checked_if_a_pool_turns_it_on(key, kind.settings_schema)
        for key, kind in kinds.items()
        if not issubclass(kind.settings_schema, EntrySettings)
    ]
    return json.dumps(schema, indent=2, ensure_ascii=False) + "\n"


def _define(definitions: Json, more: Json) -> None:
    for name, schema in more.items():
        if definitions.setdefault(name, schema) != schema:
            raise SystemExit(f"two different models are named {name}: rename one")


def _reference(name: str) -> Json:
    return {"$ref": f"#/definitions/{name}"}


def _kind(model: type[KindSettings]) -> Json:
    """The agent reads nothing more of a kind, or of an entry, that has `enabled: false`."""
    if issubclass(model, EntrySettings):
        return {
            "if": {"anyOf": [_reference("off"), {"enum": [None, {}]}]},
            "else": {
                "type": "array",
                "items": {"if": _reference("off"), "else": _reference(model.__name__)},
            },
        }
    texts = meanings(model)
    return {
        # For editors, which show these beside the keys.
        "properties": {
            field.alias: {"description": texts.get(name, "")}
            for name, field in model.model_fields.items()
        },
        "if": {"anyOf": [_reference("off"), {"type": "null"}]},
        "else": _reference(model.__name__),
    }


def _at(path: list[str], schema: Json, *, required: bool = False) -> Json:
    """Apply a schema to the value at a path of keys."""
    for key in reversed(path):
        present = {"type": "object", "required": [key]} if required else {}
        schema = present | {"properties": {key: schema}}
    return schema


def _no_undeclared_kind(kinds: Kinds) -> Json:
    """A schema can't compare the keys with those of extraKinds, so there a template does that."""
    known = {"properties": dict.fromkeys(kinds, True), "additionalProperties": False}
    in_config = _at(["config", "kinds"], known)
    return {
        "if": _at(["extraKinds"], {"maxProperties": 0}),
        "then": {"properties": {"agent": in_config, "pools": {"items": in_config}}},
    }


def _checked_if_a_pool_turns_it_on(key: str, model: type[KindSettings]) -> Json:
    """A pool inherits the settings under `agent`, even if the kind is off there."""
    path = ["config", "kinds", key]
    turns_on = {"type": "object", "required": ["enabled"], "not": _reference("off")}
    return {
        "if": _at(["pools"], {"contains": _at(path, turns_on, required=True)}, required=True),
        "then": _at(
            ["agent", *path], {"if": _reference("off"), "then": _reference(model.__name__)}
        ),
    }
