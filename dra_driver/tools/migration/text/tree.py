"""Parses documents into trees whose nodes know their position in the text.

PyYAML's own nodes can't be used, because it returns an alias as its anchor's node, with the
anchor's position.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from dra_driver.model.errors import InputError, quoted

MAX_DEPTH = 100  # A CRD in a rendered chart can be 40 levels deep.
MAX_VALUES = 500_000  # This limit applies after aliases are expanded.
# A long string counts as several values, so that the limit also covers aliases of long strings.
_CHARACTERS_PER_VALUE = 256

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SURROGATE = re.compile(r"(?<!\\)\\u[dD][89a-fA-F][0-9a-fA-F]{2}")


class PlainScalar(str):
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
        return isinstance(self.value, PlainScalar) and self.value == "<<"

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def merge_mappings(sources: Any) -> dict[str, Any]:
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
            node.value, node.size = (
                _scalar_value(event),
                1 + len(event.value) // _CHARACTERS_PER_VALUE,
            )
        self._value_count += node.size
        if self._value_count > MAX_VALUES or depth + node.height - 1 > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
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
    return None if text in ("", "~", "null", "Null", "NULL") else PlainScalar(text)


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
        inherited |= merge_mappings(sources)
    return inherited | own


def _yaml_error(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
