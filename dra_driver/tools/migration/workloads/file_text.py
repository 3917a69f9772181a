"""A file's new text: its documents changed where they stand, and new objects after them."""

from collections.abc import Sequence
from typing import Any

from dra_driver.model.errors import InputError
from dra_driver.model.names import Json
from dra_driver.tools.migration.manifests import ManifestFile
from dra_driver.tools.migration.text.editing import (
    TextEdit,
    apply_edits,
    compute_edits,
    is_json,
    with_final_newline,
)
from dra_driver.tools.migration.text.tree import Node, parse_documents
from dra_driver.tools.migration.text.writing import dump_block_yaml, dump_json


def edited(file: ManifestFile, changed: dict[Node, Any], added: Sequence[Json]) -> str | None:
    """`changed` has the new values of documents. None if the text would not read back as those."""
    text = with_final_newline(file.text)
    expected = [changed.get(root, root.value) for root in file.roots]
    added_as_read = [parse_documents(dump_json(document, None))[0].value for document in added]
    root = file.roots[0]
    must_stay_one_value = len(file.roots) == 1 and is_json(text, root)
    if not (added and must_stay_one_value):
        insertions = [
            TextEdit(len(text), len(text), f"---\n{dump_block_yaml(document)}")
            for document in added
        ]
        expected += added_as_read
    elif expected[0]["kind"] == "List":
        insertions = []
        changed = {root: _with_items(expected[0], added)}
        expected = [_with_items(expected[0], added_as_read)]
    else:
        insertions = _wrap_in_list(root, added)
        expected = [{"apiVersion": "v1", "kind": "List", "items": [*expected, *added_as_read]}]
    edits = [edit for root, value in changed.items() for edit in compute_edits(text, root, value)]
    result = apply_edits(text, [*edits, *insertions])
    return result if _reads_as(result, expected) else None


def _with_items(list_object: Json, more: Sequence[Json]) -> Json:
    return list_object | {"items": [*list_object["items"], *more]}


def _wrap_in_list(root: Node, more: Sequence[Json]) -> list[TextEdit]:
    items = "".join(f",\n{dump_json(document, '  ')}" for document in more)
    return [
        TextEdit(root.start, root.start, '{"apiVersion": "v1", "kind": "List", "items": [\n'),
        TextEdit(root.end, root.end, f"{items}\n]}}"),
    ]


def _reads_as(text: str, expected: list[Any]) -> bool:
    try:
        return [root.value for root in parse_documents(text)] == expected
    except InputError:
        return False
