"""Makes a document mean something else, and touches only the text that has to change.

It adds and removes keys and appends to lists. An alias stays as long as its anchor still means
what the alias should, and is written out otherwise. No comment is lost.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dra_driver.migration.text.tree import Node, merged
from dra_driver.migration.text.writing import as_json, block, flow

_GONE = object()  # the value of a node that the edit removes
_COMMENT = re.compile(r"(^ *)?(#[^\r\n]*)", re.MULTILINE)
_DASH = re.compile(r"^ *-(?=\s)", re.MULTILINE)


@dataclass(frozen=True)
class Splice:
    start: int
    end: int
    text: str


def newline_of(text: str) -> str:
    first = re.search(r"\r\n?|\n", text)
    return first[0] if first else "\n"


def with_final_newline(text: str) -> str:
    """As kubectl reads it."""
    return text if text.endswith(("\n", "\r")) else text + newline_of(text)


def is_json(text: str, root: Node) -> bool:
    return root.flow and bool(root.children) and text[root.children[0].start] == '"'


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """Insertions at one place keep their order."""
    newline, parts, done = newline_of(text), [], 0
    for splice in sorted(splices, key=lambda one: (one.start, one.end)):
        parts += [text[done : splice.start], splice.text.replace("\n", newline)]
        done = max(done, splice.end)
    return "".join([*parts, text[done:]])


def splices_for(text: str, root: Node, wanted: Any) -> list[Splice]:
    """What turns the document at `root` into `wanted`. The text must end with a line break."""
    editor = _Editor(re.sub(r"\r(?!\n)", "\n", text), is_json(text, root))
    editor.patch(root, wanted)
    return editor.splices


class _Editor:
    def __init__(self, text: str, json: bool) -> None:
        self._text, self._json = text, json
        self._now: dict[Node, Any] = {}  # the new value of each node so far, for aliases of it
        self.splices: list[Splice] = []

    def patch(self, node: Node, wanted: Any) -> None:
        if node.target:
            if self._meaning(node) != wanted:
                self._replace(node, wanted)
        elif node.shape == "mapping" and isinstance(wanted, dict):
            self._patch_mapping(node, wanted)
        elif node.shape == "list" and isinstance(wanted, list):
            for child, item in zip(node.children, wanted, strict=False):
                self.patch(child, item)
            if more := wanted[len(node.children) :]:
                self._add(node, more, follows=bool(node.children))
        elif node.value != wanted:
            self._replace(node, wanted)
        self._now[node] = wanted

    def _meaning(self, node: Node) -> Any:
        if node.target:
            return self._now.get(node.target, node.value)
        return [self._meaning(one) for one in node.children] if node.shape == "list" else node.value

    def _patch_mapping(self, node: Node, wanted: dict[str, Any]) -> None:
        last = {key.value: value for key, value in node.entries}  # of a repeated key, that counts
        has: dict[str, Any] = {}
        kept = []
        for key, value in node.entries:
            if key.is_merge_key:
                has = self._patch_merge(value, wanted) | has
            elif key.value in wanted:
                self.patch(value, wanted[key.value] if last[key.value] is value else value.value)
                has[key.value] = wanted[key.value]
            kept.append(key.is_merge_key or key.value in wanted)
        self._remove(node, kept)
        if more := {key: value for key, value in wanted.items() if has.get(key, _GONE) != value}:
            self._add(node, more, follows=any(kept))

    def _patch_merge(self, sources: Node, wanted: dict[str, Any]) -> dict[str, Any]:
        """A key that is merged in can be overridden, but not taken away."""
        meant = self._meaning(sources)
        listed = meant if isinstance(meant, list) else [meant]
        if _GONE in listed or merged(meant).keys() - wanted.keys():
            meant = {key: wanted[key] for key in merged(sources.value) if key in wanted}
        self.patch(sources, meant)
        return merged(meant)

    def _replace(self, node: Node, wanted: Any) -> None:
        self._forget(node)
        text = as_json(wanted, None) if self._json else flow(wanted)
        text = text if node.end > node.start else f" {text}"
        self.splices.append(Splice(node.start, node.end, text))

    def _forget(self, node: Node) -> None:
        self._now |= dict.fromkeys(node.walk(), _GONE)

    def _remove(self, node: Node, kept: Sequence[bool]) -> None:
        """Removes each entry that is not kept, and leaves its comments in its place."""
        for index, (key, value) in enumerate(node.entries):
            if kept[index]:
                continue
            self._forget(value)
            margin = self._margin(key.start)
            if node.flow:
                start, end = self._flow_span(node, index, kept)
                comments = self._comments(start, end, [key, value])
                text = "".join(f" {comment}\n{margin}" for _, comment in comments)
            else:
                start, end = self._line_start(key.start), self._line_end(value.end)
                comments = self._comments(start, end, [key, value])
                text = "".join(f"{own or margin}{comment}\n" for own, comment in comments)
            self.splices.append(Splice(start, end, text))

    def _flow_span(self, node: Node, index: int, kept: Sequence[bool]) -> tuple[int, int]:
        """An entry with the comma after it, or the one before it if no later entry stays."""
        keys, values = node.children[::2], node.children[1::2]
        if any(kept[index:]):
            return keys[index].start, keys[index + 1].start
        start = values[index - 1].end if index else keys[index].start
        end = values[index].end
        if index == len(keys) - 1 and not any(kept):
            rest = self._text[end : node.end]
            if rest.lstrip().startswith(","):  # a trailing comma can't stand alone
                end += rest.index(",") + 1
        return start, end

    def _comments(self, start: int, end: int, nodes: Sequence[Node]) -> list[tuple[str, str]]:
        """Each with its margin, if it has a line to itself."""
        scalars = [one for node in nodes for one in node.walk() if one.shape == "scalar"]
        edges = [start, *(edge for one in scalars for edge in (one.start, one.end)), end]
        gaps = zip(edges[::2], edges[1::2], strict=True)
        return [comment for gap in gaps for comment in _COMMENT.findall(self._text, *gap)]

    def _add(self, node: Node, more: Any, follows: bool) -> None:
        if node.flow:
            at = node.children[-1].end if node.children else node.end - 1
            text = self._flow_entries(node, more, follows)
        else:
            at, margin = self._line_end(node.end), self._block_margin(node)
            text = "".join(margin + line for line in block(more).splitlines(keepends=True))
        self.splices.append(Splice(at, at, text))

    def _flow_entries(self, node: Node, more: Any, follows: bool) -> str:
        first = node.children[0].start if node.children else node.start
        if not (self._json and "\n" in self._text[node.start : first]):
            text = as_json(more, None) if self._json else flow(more)
            return (", " if follows else "") + text[1:-1]
        outer, inner = self._margin(node.start), self._margin(first)
        lines = as_json(more, inner.removeprefix(outer)).splitlines()[1:-1]
        text = "".join(f"\n{outer}{line}" for line in lines)
        return f",{text}" if follows else text.lstrip()

    def _block_margin(self, node: Node) -> str:
        first = node.children[0].start
        if node.shape == "list":
            dash = _DASH.search(self._text, self._line_start(node.start), first + 1)
            first = dash.end() - 1 if dash else node.start
        return " " * (first - self._line_start(first))

    def _line_start(self, at: int) -> int:
        return self._text.rfind("\n", 0, at) + 1

    def _line_end(self, at: int) -> int:
        """Past the line break, where a block scalar ends by itself."""
        return self._text.index("\n", at - 1) + 1

    def _margin(self, at: int) -> str:
        line = self._text[self._line_start(at) : at]
        return line[: len(line) - len(line.lstrip(" \t"))]
