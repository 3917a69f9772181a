"""How commands print: tables for people, JSON for programs, and colour only on a terminal.

`--help` and the agent load this module too, so PyYAML is imported on use.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from functools import cache
from typing import Any

import click

_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def printable(text: str) -> str:
    """Others' text on one line, with nothing that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def coloured(text: str, colour: str | None) -> str:
    """click takes the colour out again when the output is not a terminal."""
    plain = printable(text)
    return plain if colour is None or os.environ.get("NO_COLOR") else click.style(plain, fg=colour)


def warn(text: str) -> None:
    click.echo(f"warning: {printable(text)}", err=True)


def as_document(value: Any) -> Any:
    """Dataclasses as JSON values, with fields in camelCase and times as in RFC 3339."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [as_document(item) for item in value]
    if isinstance(value, Mapping):
        return {key: as_document(item) for key, item in value.items()}
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return {_camel(field.name): as_document(getattr(value, field.name)) for field in fields(value)}


@cache
def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_document(document: object, output: str) -> None:
    """Print as JSON or as YAML."""
    if output == "json":
        print_json(document)
        return
    import yaml

    # Going through JSON turns enums into strings, and keeps anchors out of the YAML.
    plain = json.loads(json.dumps(document))
    click.echo(yaml.dump(plain, Dumper=yaml.CSafeDumper, sort_keys=False), nl=False)


def short_age(seconds: float) -> str:
    whole = max(0, int(seconds))
    for unit, size in _UNITS:
        if whole >= 2 * size:
            return f"{whole // size}{unit}"
    return f"{whole}s"


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], colours: dict[str, str] | None = None
) -> None:
    """Columns as kubectl prints them. A cell whose whole text is a key of `colours` is coloured."""
    table = [[printable(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]

    def padded(cell: str, width: int) -> str:
        return coloured(cell, (colours or {}).get(cell)) + " " * (width - len(cell))

    click.echo("\n".join("".join(map(padded, row, widths)).rstrip() for row in table))
