"""A container's variables, as the kubelet works them out."""

import re
from collections.abc import Mapping

from dra_driver.model.errors import InputError, quoted
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins.config_maps import ConfigMaps
from dra_driver.tools.migration.pods import Container, Reference

# Each matches $$, or else a reference with the name in a group.
KUBELET_SYNTAX = re.compile(r"\$\$|\$\((\w+)\)")
SHELL_SYNTAX = re.compile(r"\$\$|\$\{(\w+)\}|\$(\w+)")

_MAX_VALUE_LENGTH = 128 * 1024  # what Linux lets one variable or argument be


def environment_of(container: Container, maps: ConfigMaps, notes: Notes) -> dict[str, str | None]:
    """None is a value that the manifests don't show."""
    found: dict[str, str | None] = {}
    for source in container.env_from:
        if source.config_map_ref:
            data = maps.data(source.config_map_ref) or {}
            found |= {source.prefix + name: value for name, value in data.items()}
        elif source.secret_ref:
            name = quoted(source.secret_ref.name)
            notes.error(f"Secrets are not read: set what {name} holds in agent.env")
    for variable in container.env:
        if not variable.value_from:
            found[variable.name] = expanded(variable.value, found, KUBELET_SYNTAX)
        elif not (reference := variable.value_from.config_map_key_ref):
            found[variable.name] = None
        elif (value := _from_config_map(variable.name, reference, maps, notes)) is not None:
            found[variable.name] = value
    return found


def _from_config_map(name: str, reference: Reference, maps: ConfigMaps, notes: Notes) -> str | None:
    if (data := maps.data(reference)) is None:
        return None
    if reference.key not in data and not reference.optional:
        notes.error(
            f"{name} is not carried over: the ConfigMap {quoted(reference.name)} "
            f"has no key {quoted(reference.key)}"
        )
    return data.get(reference.key)


def expanded(text: str, variables: Mapping[str, str | None], syntax: re.Pattern[str]) -> str:
    """With each known variable's value in place of its references, and $$ as one dollar sign."""
    room = _MAX_VALUE_LENGTH

    def value_of(match: re.Match[str]) -> str:
        nonlocal room
        value = variables.get(match[match.lastindex]) if match.lastindex else "$"
        if value is None:
            return match[0]
        room -= len(value)
        if room < 0:
            raise InputError([f"{quoted(text)} expands to over {_MAX_VALUE_LENGTH // 1024} KiB"])
        return value

    return syntax.sub(value_of, text)
