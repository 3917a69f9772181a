"""Whatever a parser is given, its only failure is our own error."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from dra_driver.claims.records import NewerRecordError, Records
from dra_driver.config.loading import load_config
from dra_driver.config.schema import DriverConfig
from dra_driver.kinds.registry import KINDS, load_kind
from dra_driver.model.errors import InputError
from dra_driver.parsing.schema import validate

PARAMETERS = [schema for key in KINDS for schema in load_kind(key).parameter_schemas]
WORDS = [
    "",
    "0",
    "-1",
    "1e999",
    "true",
    "/",
    "/dev/*",
    "../x",
    "a\nb",
    "\0",
    "9" * 5000,
    "1s",
    "dra",
]
SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.sampled_from(WORDS)


def keys_of(schema):
    described = schema.model_json_schema()
    parts = [described, *described.get("$defs", {}).values()]
    return sorted({key for part in parts for key in part.get("properties", {})})


def mappings(keys):
    def containers(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(
            st.sampled_from(keys), inner, max_size=3
        )

    values = st.recursive(SCALARS, containers, max_leaves=5)
    return st.dictionaries(st.sampled_from(keys), values, max_size=3)


def kind_settings(key):
    settings = mappings(keys_of(load_kind(key).settings_schema))
    return st.fixed_dictionaries({key: settings | st.lists(settings, max_size=2)})


KIND_CONFIGS = st.fixed_dictionaries({"kinds": st.one_of(*map(kind_settings, KINDS))})


@given(KIND_CONFIGS | mappings(keys_of(DriverConfig)))
def test_a_config_file(document):
    with tempfile.TemporaryDirectory() as directory, suppress(InputError):
        path = Path(directory, "config.yaml")
        path.write_text(json.dumps(document))
        assert load_config(path, {}).agent.rescan_interval > 0


@given(st.sampled_from(PARAMETERS).flatmap(lambda s: st.tuples(st.just(s), mappings(keys_of(s)))))
def test_opaque_parameters(case):
    schema, fields = case
    with suppress(InputError):
        parsed = validate(schema, fields | {"kind": schema.__name__})
        names = [value for key, value in vars(parsed).items() if key != "api_version"]
        assert not any("/" in name or "\n" in name for name in names if isinstance(name, str))


RECORD_KEYS = ["format", "claim", "ref", "uid", "results", "prepared", "kinds", "states"]


@given(st.binary(max_size=20) | mappings(RECORD_KEYS).map(lambda one: json.dumps(one).encode()))
def test_a_record_that_makes_no_sense_is_kept_for_a_person_to_see(content):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "a.json").write_bytes(content)

        with suppress(NewerRecordError):
            assert Records(Path(directory)).load("a") is None

        assert [path.read_bytes() for path in Path(directory).iterdir()] == [content]
