"""Serializes data as YAML or JSON that Helm and kubectl read back as the same data."""

import json
import re
from typing import Any

import yaml

from dra_driver.tools.migration.text.tree import PlainScalar

_STRING_TAG = "tag:yaml.org,2002:str"
# Go reads more scalars as numbers or booleans than PyYAML does, such as 1e10, 0o7, y and n.
_SAFE_UNQUOTED = re.compile(r"(?![yYnN]$)[A-Za-z/].*")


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

    def represent_plain(self, text: PlainScalar) -> yaml.Node:
        return self.represent_scalar(self.tag_of(text), str(text))


_Dumper.add_representer(str, _Dumper.represent_string)
_Dumper.add_representer(PlainScalar, _Dumper.represent_plain)


def dump_block_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=2**30)


def dump_flow_yaml(data: object) -> str:
    """Return the data as flow-style YAML on one line."""
    # The data is wrapped in a list, because PyYAML ends a lone scalar with a `...` marker.
    listed = yaml.dump(
        [data], Dumper=_Dumper, sort_keys=False, width=2**30, default_flow_style=True
    )
    return listed.strip()[1:-1]


def dump_json(data: object, indent: str | None) -> str:
    return json.dumps(data, indent=indent)
