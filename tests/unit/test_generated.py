"""The files that `make generate` writes."""

import json
import re

import pytest
import yaml

from dra_driver import kinds
from dra_driver.kinds.registry import KINDS
from hack.generate.files import generated_files
from hack.generate.model_schema import RULES_FILE
from hack.generate.patterns import integer_text
from tests.support.fixtures import REPOSITORY
from tests.support.installed_kind import SOURCE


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


def test_a_new_kind_needs_only_its_folder_and_its_line(tmp_path, monkeypatch):
    (tmp_path / "fpga").mkdir()
    (tmp_path / "fpga/kind.py").write_text(SOURCE)
    (tmp_path / "fpga" / RULES_FILE).write_text("Board: {properties: {name: {maxLength: 9}}}")
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(tmp_path)])
    monkeypatch.setitem(KINDS, "fpga", "dra_driver.kinds.fpga.kind:FpgaKind")

    files = generated_files()

    assert "| `boards[].reset` | boolean | `false` | Reset it" in files["docs/reference.md"]
    assert "name: fpga.example.com" in files["resourceclasses/deviceclasses-optional.yaml"]
    row = yaml.safe_load(files["helm/dra-driver/files/kinds.yaml"])["fpga"]
    assert row["rules"][0]["resources"] == ["bitstreams"]
    definitions = json.loads(files["helm/dra-driver/values.schema.json"])["definitions"]
    assert definitions["FpgaSettings"]["properties"]["regions"]["maximum"] == 2048
    assert definitions["Board"]["properties"]["name"]["maxLength"] == 9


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
