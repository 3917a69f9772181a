"""The files that `make generate` writes."""

import json
import re

import pytest
import yaml

from tests.support.fixtures import REPOSITORY
from tools.generate.files import generated_files
from tools.generate.model_schema import RULES_FILE
from tools.generate.patterns import integer_text


def test_no_generated_file_is_stale():
    expected = generated_files()
    manifests = REPOSITORY.glob("resourceclasses/deviceclasses*.yaml")

    stale = [
        name
        for name in {*expected, *(str(path.relative_to(REPOSITORY)) for path in manifests)}
        if not (REPOSITORY / name).exists()
        or (REPOSITORY / name).read_text(encoding="utf-8") != expected.get(name)
    ]

    assert stale == [], "run `make generate`"


def test_every_schema_rule_belongs_to_a_model():
    schema = json.loads((REPOSITORY / "helm/dra-driver/values.schema.json").read_bytes())
    files = (REPOSITORY / "dra_driver").rglob(RULES_FILE)

    models = {name for file in files for name in yaml.safe_load(file.read_bytes())}

    assert models
    assert models <= schema["definitions"].keys()


@pytest.mark.parametrize(
    ("low", "high"), [(0, 0), (1, 4), (2, 2048), (68, 9000), (1280, 1280), (99, 101), (7, None)]
)
def test_a_quoted_number_matches_only_within_its_range(low, high):
    pattern = re.compile(integer_text(low, high))

    matching = [number for number in range(10_100) if pattern.fullmatch(str(number))]

    assert matching == list(range(low, 10_100 if high is None else high + 1))
