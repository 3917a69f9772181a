"""YAML as people save it, within stated limits.

Every scalar but null is read as text, and the schema converts it. So `"8"` is as good as `8`, and
neither a tag nor YAML's own guesses (`0403` is octal, `no` is false) change what someone typed.
"""

import json
from pathlib import Path
from typing import Any

import yaml

from dra_driver.model.errors import InputError, quoted

MOST_BYTES = 256 * 1024
MOST_DEPTH = 32
# These two are counted with aliases expanded.
MOST_VALUES = 50_000
MOST_CHARACTERS = 4 * MOST_BYTES

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


def _fault(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML reads this from the class
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL, _MERGE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{tag}": yaml.SafeLoader.construct_yaml_str
        for tag in ("bool", "int", "float", "binary", "timestamp")
    }
    depth = values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.values += index is not None  # a key has none
        if self.values > MOST_VALUES:
            raise _fault(f"holds over {MOST_VALUES} values", self.get_mark())
        if self.depth > MOST_DEPTH:
            raise _fault(f"nested deeper than {MOST_DEPTH} levels", self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _check(root: yaml.Node) -> None:
    """Refuse repeated keys, and aliases that expand past the limits."""
    pending, count, characters = [(root, 1)], 0, 0
    while pending:
        node, depth = pending.pop()
        count += 1
        if count > MOST_VALUES or depth > MOST_DEPTH or characters > MOST_CHARACTERS:
            limits = f"{MOST_VALUES} values, {MOST_DEPTH} levels or {MOST_CHARACTERS} characters"
            raise _fault(f"holds over {limits} once aliases are expanded", root.start_mark)
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _fault("a key must be plain text", key.start_mark)
                if key.value in seen:
                    raise _fault(f"key {quoted(key.value)} is repeated: keep one", key.start_mark)
                seen.add(key.value)
                characters += len(key.value)
                pending.append((value, depth + 1))


def _decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError([f"line {line}: not UTF-8 text: save the file as UTF-8"]) from None


def _only_document(loader: _Loader) -> Any:
    found = None
    while loader.check_node():
        node = loader.get_node()
        if node is None or node.tag == _NULL:
            continue
        if found:
            raise _fault("a second document starts here: keep one", node.start_mark)
        found = node
    if found is None:
        return {}
    _check(found)
    return loader.construct_document(found)


def _hint(problem: str, text: str) -> str:
    """For the causes that can't be seen in an editor."""
    if "'\\t'" in problem:
        return ": indent with spaces, not tabs"
    before, found, _ = text.partition("\N{NO-BREAK SPACE}")
    line = before.count("\n") + 1
    return f": line {line} has a no-break space, so type it again" if found else ""


def parse_yaml(data: bytes) -> Any:
    """The one document in the data; an empty mapping if there is none."""
    if len(data) > MOST_BYTES:
        raise InputError([f"larger than the limit of {MOST_BYTES // 1024} KiB"])
    text = _decode(data)
    try:
        return _only_document(_Loader(text))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError([f"{where}{error.problem}{_hint(str(error.problem), text)}"]) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        # The last two are how PyYAML meets an escape that is no character, such as \UFFFFFFFF.
        raise InputError([f"not YAML: {str(error).splitlines()[0]}"]) from None


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError([f"can't be read: {error.strerror}"]) from None
    return parse_yaml(data)
