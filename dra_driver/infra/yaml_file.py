"""Parses a YAML file that a user wrote, within limits on its size and depth.

Every scalar except null is read as a string, and the schema converts it. So `"8"` is as good as
`8`, and neither a tag nor YAML's implicit typing (`0403` is octal, `no` is false) changes what the
user typed.
"""

import json
from pathlib import Path
from typing import Any

import yaml

from dra_driver.model.errors import InputError, quoted

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
# These two limits apply after aliases are expanded.
MAX_VALUES = 50_000
MAX_CHARACTERS = 4 * MAX_BYTES

_NULL_TAG = "tag:yaml.org,2002:null"
_MERGE_TAG = "tag:yaml.org,2002:merge"


def _yaml_error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML reads this from the class
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL_TAG, _MERGE_TAG)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{tag}": yaml.SafeLoader.construct_yaml_str
        for tag in ("bool", "int", "float", "binary", "timestamp")
    }
    depth = values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.values += index is not None  # PyYAML passes no index for a key.
        if self.values > MAX_VALUES:
            raise _yaml_error(f"holds over {MAX_VALUES} values", self.get_mark())
        if self.depth > MAX_DEPTH:
            raise _yaml_error(f"nested deeper than {MAX_DEPTH} levels", self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _check_document(root: yaml.Node) -> None:
    """Reject duplicate keys, and aliases that expand past the limits."""
    pending, count, characters = [(root, 1)], 0, 0
    while pending:
        node, depth = pending.pop()
        count += 1
        if count > MAX_VALUES or depth > MAX_DEPTH or characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES} values, {MAX_DEPTH} levels or {MAX_CHARACTERS} characters"
            raise _yaml_error(f"holds over {limits} once aliases are expanded", root.start_mark)
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _yaml_error("a key must be plain text", key.start_mark)
                if key.value in seen:
                    raise _yaml_error(
                        f"key {quoted(key.value)} is repeated: keep one", key.start_mark
                    )
                seen.add(key.value)
                characters += len(key.value)
                pending.append((value, depth + 1))


def _decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError([f"line {line}: not UTF-8 text: save the file as UTF-8"]) from None


def _load_single_document(loader: _Loader) -> Any:
    document = None
    while loader.check_node():
        node = loader.get_node()
        if node is None or node.tag == _NULL_TAG:
            continue
        if document:
            raise _yaml_error("a second document starts here: keep one", node.start_mark)
        document = node
    if document is None:
        return {}
    _check_document(document)
    return loader.construct_document(document)


def _whitespace_hint(problem: str, text: str) -> str:
    """Return a hint about a tab or a no-break space, which the user can't see in an editor."""
    if "'\\t'" in problem:
        return ": indent with spaces, not tabs"
    before, found, _ = text.partition("\N{NO-BREAK SPACE}")
    line = before.count("\n") + 1
    return f": line {line} has a no-break space, so type it again" if found else ""


def parse_yaml(data: bytes) -> Any:
    """Return the only document in the data, or an empty mapping if there is none."""
    if len(data) > MAX_BYTES:
        raise InputError([f"larger than the limit of {MAX_BYTES // 1024} KiB"])
    text = _decode(data)
    try:
        return _load_single_document(_Loader(text))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError(
            [f"{where}{error.problem}{_whitespace_hint(str(error.problem), text)}"]
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        # PyYAML raises the last two for an escape that is not a character, such as \UFFFFFFFF.
        raise InputError([f"not YAML: {str(error).splitlines()[0]}"]) from None


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError([f"can't be read: {error.strerror}"]) from None
    return parse_yaml(data)
