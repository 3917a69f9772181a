"""Documents as trees whose nodes know where in the text they stand, within stated limits.

PyYAML's own nodes won't do: an alias comes back as its anchor's node, with the anchor's place.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from dra_driver.model.errors import InputError, quoted

MOST_DEPTH = 100  # a CRD in a rendered chart can take 40
MOST_VALUES = 500_000  # counted with aliases expanded
_LONG_TEXT = 256  # counts as one more value, so that aliases can't multiply it for free

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SURROGATE = re.compile(r"(?<!\\)\\u[dD][89a-fA-F][0-9a-fA-F]{2}")


class Plain(str):
    """A scalar without quotes. It stays text, and is written back as it was typed."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Node:
    shape: Literal["scalar", "alias", "mapping", "list"]
    start: int
    end: int  # of its own last character, before any comment that follows
    value: Any = None  # with aliases and merge keys resolved
    flow: bool = False  # written in brackets or braces
    children: list["Node"] = field(default_factory=list)  # a mapping's keys and values, in turn
    target: "Node | None" = None  # an alias's anchor
    size: int = 1  # in values, with aliases expanded
    height: int = 1  # in levels, likewise

    @property
    def entries(self) -> list[tuple["Node", "Node"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    @property
    def is_merge_key(self) -> bool:
        return isinstance(self.value, Plain) and self.value == "<<"

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def merged(sources: Any) -> dict[str, Any]:
    """What a merge key brings in. Of several mappings, the first wins."""
    result: dict[str, Any] = {}
    for source in reversed(sources if isinstance(sources, list) else [sources]):
        result |= source
    return result


def documents(text: str) -> list[Node]:
    """Every document that is not empty."""
    # JSON writes some characters as two escapes, which libyaml refuses. The places stay the same.
    composer = _Composer(yaml.parse(_SURROGATE.sub(r"\\ufffd", text), _PARSER))
    try:
        return [root for root in composer.roots() if root.value is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark
        line = text[text.rfind("\n", 0, mark.index) + 1 :].partition("\n")[0]
        raise InputError([f"line {mark.line + 1}: {error.problem}{_hint(line)}"]) from None
    except yaml.YAMLError as error:
        raise InputError([f"not YAML or JSON: {str(error).splitlines()[0]}"]) from None


def _hint(line: str) -> str:
    if re.match(r" *\t", line):
        return ": indent with spaces, not tabs"
    return ": if this is a template, render it first" if "{{" in line else ""


class _Composer:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._values = 0

    def roots(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._node(next(self._events), 1)

    def _node(self, event: Any, depth: int) -> Node:
        node = Node("scalar", event.start_mark.index, event.end_mark.index)
        if isinstance(event, yaml.AliasEvent):
            if not (target := self._anchors.get(str(event.anchor))):
                raise _fault(f"the alias {quoted(event.anchor)} has no anchor before it", event)
            node.shape, node.target, node.value = "alias", target, target.value
            node.size, node.height = target.size, target.height
        elif isinstance(event, yaml.ScalarEvent):
            node.value, node.size = _scalar(event), 1 + len(event.value) // _LONG_TEXT
        self._values += node.size
        if self._values > MOST_VALUES or depth + node.height - 1 > MOST_DEPTH:
            limits = f"{MOST_VALUES:,} values or {MOST_DEPTH} levels"
            raise _fault(f"over the limit of {limits}, with aliases expanded", event)
        if isinstance(event, yaml.CollectionStartEvent):
            self._fill(node, event, depth)
        if event.anchor and not node.target:
            self._anchors[event.anchor] = node
        return node

    def _fill(self, node: Node, start: Any, depth: int) -> None:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            node.children.append(self._node(event, depth + 1))
        last: Any = event
        node.flow = bool(start.flow_style)
        node.end = last.end_mark.index if node.flow else node.children[-1].end
        node.size += sum(child.size for child in node.children)
        node.height += max((child.height for child in node.children), default=0)
        if isinstance(start, yaml.SequenceStartEvent):
            node.shape, node.value = "list", [child.value for child in node.children]
        else:
            node.shape, node.value = "mapping", _mapping(node, start)


def _scalar(event: Any) -> str | None:
    text: str = event.value
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return text
    return None if text in ("", "~", "null", "Null", "NULL") else Plain(text)


def _mapping(node: Node, start: Any) -> dict[str, Any]:
    """Of a repeated key the last counts, as it does for kubectl."""
    inherited: dict[str, Any] = {}
    own = {}
    for key, child in node.entries:
        if not isinstance(key.value, str):
            raise _fault("a key here is not text", start)
        if not key.is_merge_key:
            own[key.value] = child.value
            continue
        sources = child.value if isinstance(child.value, list) else [child.value]
        if not all(isinstance(source, dict) for source in sources):
            raise _fault("<< takes a mapping, or a list of them", start)
        inherited |= merged(sources)
    return inherited | own


def _fault(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
