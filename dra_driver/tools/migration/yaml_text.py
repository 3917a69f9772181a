"""Edits YAML and JSON in place, so that the rest of a file stays as its author wrote it.

A document is parsed into a tree whose nodes know their position in the text. Given the value that
it should have, the editor touches only the text that has to change. It can add and remove keys and
append to lists. An alias is kept if its anchor still has the right value, and is expanded
otherwise. No comment is lost, and Helm and kubectl read new text back as the data that it was.

ruamel.yaml (0.19) can't do this, because it writes the whole document again. It applies one
indentation to all lists, drops the comments before a first `---` and those of a deleted key, and
changes CRLF line endings and the layout of JSON. PyYAML's own nodes can't be used either, because
it returns an alias as its anchor's node, with the anchor's position.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from dra_driver.model.errors import InputError, quoted

_MAX_DEPTH = 100  # A CRD in a rendered chart can be 40 levels deep.
_MAX_VALUES = 500_000  # This limit applies after aliases are expanded.
# A long string counts as several values, so that the limit also covers aliases of long strings.
_CHARACTERS_PER_VALUE = 256

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SURROGATE = re.compile(r"(?<!\\)\\u[dD][89a-fA-F][0-9a-fA-F]{2}")

_STRING_TAG = "tag:yaml.org,2002:str"
# Go reads more scalars as numbers or booleans than PyYAML does, such as 1e10, 0o7, y and n.
_SAFE_UNQUOTED = re.compile(r"(?![yYnN]$)[A-Za-z/].*")

_REMOVED = object()  # The value of a node that the edit removes.
_COMMENT = re.compile(r"(^ *)?(#[^\r\n]*)", re.MULTILINE)
_DASH = re.compile(r"^ *-(?=\s)", re.MULTILINE)


class _PlainScalar(str):
    """A scalar without quotes. It stays a string, and is written back as it was typed."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Node:
    shape: Literal["scalar", "alias", "mapping", "list"]
    start: int
    end: int  # The position after its last character, before any comment that follows.
    value: Any = None  # Aliases and merge keys are resolved.
    flow: bool = False  # Whether it is written in flow style, with brackets or braces.
    children: list["Node"] = field(default_factory=list)  # In a mapping, keys and values alternate.
    target: "Node | None" = None  # For an alias, the node that has the anchor.
    size: int = 1  # The number of values, with aliases expanded.
    height: int = 1  # The number of levels, with aliases expanded.

    @property
    def entries(self) -> list[tuple["Node", "Node"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    @property
    def is_merge_key(self) -> bool:
        return isinstance(self.value, _PlainScalar) and self.value == "<<"

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def _merge_mappings(sources: Any) -> dict[str, Any]:
    """Return the entries that a merge key provides.

    If several mappings have a key, the first wins.
    """
    result: dict[str, Any] = {}
    for source in reversed(sources if isinstance(sources, list) else [sources]):
        result |= source
    return result


def parse_documents(text: str) -> list[Node]:
    """Return the root node of each document that is not empty."""
    # JSON escapes some characters as surrogate pairs, which libyaml rejects. The replacement has
    # the same length, so positions stay the same.
    composer = _Composer(yaml.parse(_SURROGATE.sub(r"\\ufffd", text), _PARSER))
    try:
        return [root for root in composer.roots() if root.value is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark
        line = text[text.rfind("\n", 0, mark.index) + 1 :].partition("\n")[0]
        raise InputError([f"line {mark.line + 1}: {error.problem}{_syntax_hint(line)}"]) from None
    except yaml.YAMLError as error:
        raise InputError([f"not YAML or JSON: {str(error).splitlines()[0]}"]) from None


def _syntax_hint(line: str) -> str:
    if re.match(r" *\t", line):
        return ": indent with spaces, not tabs"
    return ": if this is a template, render it first" if "{{" in line else ""


class _Composer:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._value_count = 0

    def roots(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._compose_node(next(self._events), 1)

    def _compose_node(self, event: Any, depth: int) -> Node:
        node = Node("scalar", event.start_mark.index, event.end_mark.index)
        if isinstance(event, yaml.AliasEvent):
            if not (target := self._anchors.get(str(event.anchor))):
                raise _yaml_error(
                    f"the alias {quoted(event.anchor)} has no anchor before it", event
                )
            node.shape, node.target, node.value = "alias", target, target.value
            node.size, node.height = target.size, target.height
        elif isinstance(event, yaml.ScalarEvent):
            node.value = _scalar_value(event)
            node.size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
        self._value_count += node.size
        if self._value_count > _MAX_VALUES or depth + node.height - 1 > _MAX_DEPTH:
            limits = f"{_MAX_VALUES:,} values or {_MAX_DEPTH} levels"
            raise _yaml_error(f"over the limit of {limits}, with aliases expanded", event)
        if isinstance(event, yaml.CollectionStartEvent):
            self._compose_collection(node, event, depth)
        if event.anchor and not node.target:
            self._anchors[event.anchor] = node
        return node

    def _compose_collection(self, node: Node, start: Any, depth: int) -> None:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            node.children.append(self._compose_node(event, depth + 1))
        last: Any = event
        node.flow = bool(start.flow_style)
        node.end = last.end_mark.index if node.flow else node.children[-1].end
        node.size += sum(child.size for child in node.children)
        node.height += max((child.height for child in node.children), default=0)
        if isinstance(start, yaml.SequenceStartEvent):
            node.shape, node.value = "list", [child.value for child in node.children]
        else:
            node.shape, node.value = "mapping", _mapping_value(node, start)


def _scalar_value(event: Any) -> str | None:
    text: str = event.value
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return text
    return None if text in ("", "~", "null", "Null", "NULL") else _PlainScalar(text)


def _mapping_value(node: Node, start: Any) -> dict[str, Any]:
    """Return the mapping's value. The last of duplicate keys wins, as it does in kubectl."""
    inherited: dict[str, Any] = {}
    own = {}
    for key, child in node.entries:
        if not isinstance(key.value, str):
            raise _yaml_error("a key here is not text", start)
        if not key.is_merge_key:
            own[key.value] = child.value
            continue
        sources = child.value if isinstance(child.value, list) else [child.value]
        if not all(isinstance(source, dict) for source in sources):
            raise _yaml_error("<< takes a mapping, or a list of them", start)
        inherited |= _merge_mappings(sources)
    return inherited | own


def _yaml_error(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def tag_of(self, text: str) -> str:
        return str(self.resolve(yaml.ScalarNode, text, (True, False)))  # type: ignore[no-untyped-call]

    def represent_string(self, text: str) -> yaml.Node:
        safe = _SAFE_UNQUOTED.fullmatch(text) and self.tag_of(text) == _STRING_TAG
        return self.represent_scalar(_STRING_TAG, text, style=None if safe else '"')

    def represent_plain(self, text: _PlainScalar) -> yaml.Node:
        return self.represent_scalar(self.tag_of(text), str(text))


_Dumper.add_representer(str, _Dumper.represent_string)
_Dumper.add_representer(_PlainScalar, _Dumper.represent_plain)


def dump_block_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=2**30)


def _dump_flow_yaml(data: object) -> str:
    """Return the data as flow-style YAML on one line."""
    # The data is wrapped in a list, because PyYAML ends a lone scalar with a `...` marker.
    listed = yaml.dump(
        [data], Dumper=_Dumper, sort_keys=False, width=2**30, default_flow_style=True
    )
    return listed.strip()[1:-1]


def dump_json(data: object, indent: str | None) -> str:
    return json.dumps(data, indent=indent)


@dataclass(frozen=True)
class TextEdit:
    start: int
    end: int
    text: str


def _line_ending(text: str) -> str:
    first = re.search(r"\r\n?|\n", text)
    return first[0] if first else "\n"


def with_final_newline(text: str) -> str:
    """Add a final line break if there is none, as kubectl does when it reads a file."""
    return text if text.endswith(("\n", "\r")) else text + _line_ending(text)


def is_json(text: str, root: Node) -> bool:
    return root.flow and bool(root.children) and text[root.children[0].start] == '"'


def apply_edits(text: str, edits: Iterable[TextEdit]) -> str:
    """Apply the edits to the text. Insertions at the same position keep their order."""
    newline, parts, position = _line_ending(text), [], 0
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
        if node.shape == "list":
            return [self._resolved_value(child) for child in node.children]
        return node.value

    def _patch_mapping(self, node: Node, desired: dict[str, Any]) -> None:
        # The last of duplicate keys wins.
        last_values = {key.value: value for key, value in node.entries}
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
        additions = {key: new for key, new in desired.items() if current.get(key, _REMOVED) != new}
        if additions:
            self._add(node, additions, after_entry=any(kept))

    def _patch_merge(self, sources: Node, desired: dict[str, Any]) -> dict[str, Any]:
        """Patch the value of a merge key (`<<`), and return the entries that it then provides.

        A merged key can be overridden but not removed, so removing one means expanding the merge.
        """
        resolved = self._resolved_value(sources)
        listed = resolved if isinstance(resolved, list) else [resolved]
        if _REMOVED in listed or _merge_mappings(resolved).keys() - desired.keys():
            resolved = {
                key: desired[key] for key in _merge_mappings(sources.value) if key in desired
            }
        self.patch(sources, resolved)
        return _merge_mappings(resolved)

    def _replace(self, node: Node, desired: Any) -> None:
        self._mark_removed(node)
        text = dump_json(desired, None) if self._json else _dump_flow_yaml(desired)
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
            text = dump_json(additions, None) if self._json else _dump_flow_yaml(additions)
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
