"""Changes a document's value, and touches only the text that has to change.

An edit can add and remove keys and append to lists. An alias is kept if its anchor still has the
right value, and is expanded otherwise. No comment is lost.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dra_driver.tools.migration.text.tree import Node, merge_mappings
from dra_driver.tools.migration.text.writing import dump_block_yaml, dump_flow_yaml, dump_json

_REMOVED = object()  # The value of a node that the edit removes.
_COMMENT = re.compile(r"(^ *)?(#[^\r\n]*)", re.MULTILINE)
_DASH = re.compile(r"^ *-(?=\s)", re.MULTILINE)


@dataclass(frozen=True)
class TextEdit:
    start: int
    end: int
    text: str


def line_ending(text: str) -> str:
    first = re.search(r"\r\n?|\n", text)
    return first[0] if first else "\n"


def with_final_newline(text: str) -> str:
    """Add a final line break if there is none, as kubectl does when it reads a file."""
    return text if text.endswith(("\n", "\r")) else text + line_ending(text)


def is_json(text: str, root: Node) -> bool:
    return root.flow and bool(root.children) and text[root.children[0].start] == '"'


def apply_edits(text: str, edits: Iterable[TextEdit]) -> str:
    """Apply the edits to the text. Insertions at the same position keep their order."""
    newline, parts, position = line_ending(text), [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        parts += [text[position : edit.start], edit.text.replace("\n", newline)]
        position = max(position, edit.end)
    return "".join([*parts, text[position:]])


def compute_edits(text: str, root: Node, desired: Any) -> list[TextEdit]:
    """Return the edits that give the document at `root` the value `desired`.

    The text must end with a line break.
    """
    editor = _Editor(re.sub(r"\r(?!\n)", "\n", text), is_json(text, root))
    editor.patch(root, desired)
    return editor.edits


class _Editor:
    def __init__(self, text: str, json: bool) -> None:
        self._text, self._json = text, json
        # The new value of each node that has been visited, for resolving aliases.
        self._new_values: dict[Node, Any] = {}
        self.edits: list[TextEdit] = []

    def patch(self, node: Node, desired: Any) -> None:
        if node.target:
            if self._resolved_value(node) != desired:
                self._replace(node, desired)
        elif node.shape == "mapping" and isinstance(desired, dict):
            self._patch_mapping(node, desired)
        elif node.shape == "list" and isinstance(desired, list):
            for child, item in zip(node.children, desired, strict=False):
                self.patch(child, item)
            if additions := desired[len(node.children) :]:
                self._add(node, additions, after_entry=bool(node.children))
        elif node.value != desired:
            self._replace(node, desired)
        self._new_values[node] = desired

    def _resolved_value(self, node: Node) -> Any:
        """Return the node's value, with each alias resolved to its anchor's edited value."""
        if node.target:
            return self._new_values.get(node.target, node.value)
        return (
            [self._resolved_value(child) for child in node.children]
            if node.shape == "list"
            else node.value
        )

    def _patch_mapping(self, node: Node, desired: dict[str, Any]) -> None:
        last_values = {
            key.value: value for key, value in node.entries
        }  # The last of duplicate keys wins.
        current: dict[str, Any] = {}
        kept = []
        for key, value in node.entries:
            if key.is_merge_key:
                current = self._patch_merge(value, desired) | current
            elif key.value in desired:
                self.patch(
                    value, desired[key.value] if last_values[key.value] is value else value.value
                )
                current[key.value] = desired[key.value]
            kept.append(key.is_merge_key or key.value in desired)
        self._remove(node, kept)
        if additions := {
            key: value for key, value in desired.items() if current.get(key, _REMOVED) != value
        }:
            self._add(node, additions, after_entry=any(kept))

    def _patch_merge(self, sources: Node, desired: dict[str, Any]) -> dict[str, Any]:
        """Patch the value of a merge key (`<<`), and return the entries that it then provides.

        A merged key can be overridden but not removed, so removing one means expanding the merge.
        """
        resolved = self._resolved_value(sources)
        listed = resolved if isinstance(resolved, list) else [resolved]
        if _REMOVED in listed or merge_mappings(resolved).keys() - desired.keys():
            resolved = {
                key: desired[key] for key in merge_mappings(sources.value) if key in desired
            }
        self.patch(sources, resolved)
        return merge_mappings(resolved)

    def _replace(self, node: Node, desired: Any) -> None:
        self._mark_removed(node)
        text = dump_json(desired, None) if self._json else dump_flow_yaml(desired)
        text = text if node.end > node.start else f" {text}"
        self.edits.append(TextEdit(node.start, node.end, text))

    def _mark_removed(self, node: Node) -> None:
        self._new_values |= dict.fromkeys(node.walk(), _REMOVED)

    def _remove(self, node: Node, kept: Sequence[bool]) -> None:
        """Remove each entry that is not kept, and leave its comments in its place."""
        for index, (key, value) in enumerate(node.entries):
            if kept[index]:
                continue
            self._mark_removed(value)
            indent = self._indent_at(key.start)
            if node.flow:
                start, end = self._flow_span(node, index, kept)
                comments = self._comments(start, end, [key, value])
                text = "".join(f" {comment}\n{indent}" for _, comment in comments)
            else:
                start, end = self._line_start(key.start), self._line_end(value.end)
                comments = self._comments(start, end, [key, value])
                text = "".join(
                    f"{own_indent or indent}{comment}\n" for own_indent, comment in comments
                )
            self.edits.append(TextEdit(start, end, text))

    def _flow_span(self, node: Node, index: int, kept: Sequence[bool]) -> tuple[int, int]:
        """Return the span of an entry in a flow mapping, with one comma.

        That is the comma after the entry, or the one before it if no later entry is kept.
        """
        keys, values = node.children[::2], node.children[1::2]
        if any(kept[index:]):
            return keys[index].start, keys[index + 1].start
        start = values[index - 1].end if index else keys[index].start
        end = values[index].end
        if index == len(keys) - 1 and not any(kept):
            rest = self._text[end : node.end]
            if rest.lstrip().startswith(","):  # A trailing comma is invalid in an empty mapping.
                end += rest.index(",") + 1
        return start, end

    def _comments(self, start: int, end: int, nodes: Sequence[Node]) -> list[tuple[str, str]]:
        """Return the span's comments, each with its indentation if it is on a line of its own."""
        scalars = [scalar for node in nodes for scalar in node.walk() if scalar.shape == "scalar"]
        edges = [start, *(edge for scalar in scalars for edge in (scalar.start, scalar.end)), end]
        gaps = zip(edges[::2], edges[1::2], strict=True)
        return [comment for gap in gaps for comment in _COMMENT.findall(self._text, *gap)]

    def _add(self, node: Node, additions: Any, after_entry: bool) -> None:
        if node.flow:
            position = node.children[-1].end if node.children else node.end - 1
            text = self._flow_entries(node, additions, after_entry)
        else:
            position, indent = self._line_end(node.end), self._block_indent(node)
            text = "".join(
                indent + line for line in dump_block_yaml(additions).splitlines(keepends=True)
            )
        self.edits.append(TextEdit(position, position, text))

    def _flow_entries(self, node: Node, additions: Any, after_entry: bool) -> str:
        first = node.children[0].start if node.children else node.start
        if not (self._json and "\n" in self._text[node.start : first]):
            text = dump_json(additions, None) if self._json else dump_flow_yaml(additions)
            return (", " if after_entry else "") + text[1:-1]
        outer, inner = self._indent_at(node.start), self._indent_at(first)
        lines = dump_json(additions, inner.removeprefix(outer)).splitlines()[1:-1]
        text = "".join(f"\n{outer}{line}" for line in lines)
        return f",{text}" if after_entry else text.lstrip()

    def _block_indent(self, node: Node) -> str:
        first = node.children[0].start
        if node.shape == "list":
            # With an anchor or a tag, the list starts before its first dash.
            dash = _DASH.search(self._text, node.start, first + 1)
            first = dash.end() - 1 if dash else node.start
        return " " * (first - self._line_start(first))

    def _line_start(self, position: int) -> int:
        return self._text.rfind("\n", 0, position) + 1

    def _line_end(self, position: int) -> int:
        """Return the position after the line break.

        A block scalar already ends at that position.
        """
        return self._text.index("\n", position - 1) + 1

    def _indent_at(self, position: int) -> str:
        line = self._text[self._line_start(position) : position]
        return line[: len(line) - len(line.lstrip(" \t"))]
