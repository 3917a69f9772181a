"""The list of generated files."""

from pathlib import Path

from msgspec import json

from dra_driver.kinds.registry import KINDS, load_kind
from dra_driver.tools.diagnosis.known_kinds import Outline
from hack.generate.causes import with_causes
from hack.generate.kind_tables import device_class_manifests, kind_table
from hack.generate.reference import reference_page
from hack.generate.values_schema import values_schema

REPOSITORY = Path(__file__).resolve().parents[2]


def generated_files() -> dict[str, str]:
    """Return what each file should hold, by its path in the repository."""
    kinds = {key: load_kind(key) for key in KINDS}
    manual = "docs/troubleshooting.md"
    outlines = json.format(json.encode({key: Outline.of(kind) for key, kind in kinds.items()}))
    return {
        "dra_driver/tools/diagnosis/built_in_kinds.json": f"{outlines.decode()}\n",
        manual: with_causes((REPOSITORY / manual).read_text(encoding="utf-8")),
        "docs/reference.md": reference_page(),
        "helm/dra-driver/files/kinds.yaml": kind_table(kinds),
        "helm/dra-driver/values.schema.json": values_schema(kinds),
        **device_class_manifests(kinds),
    }
