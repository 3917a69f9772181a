"""The ConfigMaps that came with a DaemonSet, and the variables that a container gets from them."""

import re
from collections.abc import Iterable, Mapping

from dra_driver.migration.manifests import Manifest
from dra_driver.migration.notes import Notes
from dra_driver.migration.pods import Container, Reference
from dra_driver.model.errors import InputError, quoted

_LONGEST_VALUE = 128 * 1024  # what Linux lets one variable or argument be


class ConfigMaps:
    def __init__(self, manifests: Iterable[Manifest], namespace: str, notes: Notes) -> None:
        """A manifest without a namespace goes wherever the others are applied."""
        near = [
            one
            for one in manifests
            if one.kind == "ConfigMap" and (not namespace or one.namespace in (namespace, ""))
        ]
        near.sort(key=lambda one: one.namespace == namespace)
        self._by_name, self._notes = {one.name: one for one in near}, notes
        self.namespace = namespace
        self.read: list[Manifest] = []

    def data(self, reference: Reference) -> dict[str, str] | None:
        if not (found := self._by_name.get(reference.name)):
            say = self._notes.warn if reference.optional else self._notes.error
            say(
                f"the ConfigMap {quoted(reference.name)} is not in the input, so its settings are "
                "not carried over: add its manifest"
            )
            return None
        self.read.append(found)
        data = found.body.get("data") or {}
        if not isinstance(data, dict) or any(isinstance(v, dict | list) for v in data.values()):
            raise InputError([f"{found}: data should map each key to text"])
        return {str(key): str(value or "") for key, value in data.items()}

    def variables(self, container: Container) -> dict[str, str | None]:
        """As the kubelet works them out. None is a value that the manifests don't show."""
        found: dict[str, str | None] = {}
        for source in container.env_from:
            if source.config_map_ref:
                data = self.data(source.config_map_ref) or {}
                found |= {source.prefix + name: value for name, value in data.items()}
            elif source.secret_ref:
                name = quoted(source.secret_ref.name)
                self._notes.error(f"Secrets are not read: set what {name} holds in agent.env")
        for variable in container.env:
            if not variable.value_from:
                found[variable.name] = expanded(variable.value, found)
            elif not (reference := variable.value_from.config_map_key_ref):
                found[variable.name] = None
            elif (value := self._referred(variable.name, reference)) is not None:
                found[variable.name] = value
        return found

    def _referred(self, variable: str, reference: Reference) -> str | None:
        data = self.data(reference)
        if data is not None and reference.key not in data and not reference.optional:
            self._notes.error(
                f"{variable} is not carried over: the ConfigMap {quoted(reference.name)} "
                f"has no key {quoted(reference.key)}"
            )
        return (data or {}).get(reference.key)


def expanded(text: str, variables: Mapping[str, str | None], pattern: str = r"\((\w+)\)") -> str:
    """With $(NAME) replaced where NAME is known, and $$ as one dollar sign."""
    room = _LONGEST_VALUE

    def value_of(match: re.Match[str]) -> str:
        nonlocal room
        value = "$" if match[0] == "$$" else variables.get(match[match.lastindex or 0])
        if (room := room - len(value or "")) < 0:
            raise InputError([f"{quoted(text)} expands to over {_LONGEST_VALUE // 1024} KiB"])
        return match[0] if value is None else value

    return re.sub(rf"\$(?:\$|{pattern})", value_of, text)
