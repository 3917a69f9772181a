"""Reads the configuration, and reports all of its faults at once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel, to_snake

from dra_driver.config.schema import DriverConfig
from dra_driver.kinds.registry import KINDS, ON_BY_DEFAULT, KindConfig, load_kind
from dra_driver.model.errors import InputError
from dra_driver.parsing.schema import M, Schema, key_path, suggestion, validate
from dra_driver.parsing.yaml_file import read_yaml


@dataclass(frozen=True)
class Config:
    agent: DriverConfig
    kinds: Mapping[str, KindConfig]  # those that are on


class _Switch(Schema):
    """All that is read of a kind that is off."""

    model_config = ConfigDict(extra="ignore")

    enabled: bool = True


@contextmanager
def _collecting(faults: list[str], source: object = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        faults += [f"{source}: {fault}" if source else fault for fault in error.faults]


def _given(flags: Mapping[str, str | None]) -> dict[str, str]:
    return {to_camel(name): value for name, value in flags.items() if value is not None}


def from_flags(schema: type[M], flags: Mapping[str, str | None]) -> M:
    """`flags` holds what the command line and the variables gave, by field name."""
    try:
        return validate(schema, _given(flags))
    except InputError as error:
        faults = (fault.partition(":") for fault in error.faults)
        raise InputError(
            f"--{to_snake(key).replace('_', '-')}:{rest}" for key, _, rest in faults
        ) from None


def load_config(file: Path | None, flags: Mapping[str, str | None]) -> Config:
    faults: list[str] = []
    with _collecting(faults):
        from_flags(DriverConfig, flags)
    document: Any = {}
    kinds: dict[str, KindConfig] = {}
    with _collecting(faults, file):
        document = read_yaml(file) if file else {}
        validate(DriverConfig, document)
    named = document.get("kinds") if isinstance(document, dict) else None
    wanted = dict.fromkeys(ON_BY_DEFAULT) | (named if isinstance(named, dict) else {})
    for key, settings in wanted.items():
        with _collecting(faults, file):
            kinds |= _kind_configs(key, {} if settings is None else settings)
    if faults:
        raise InputError(faults)
    return Config(validate(DriverConfig, document | _given(flags)), kinds)


def _kind_configs(key: str, settings: object) -> dict[str, KindConfig]:
    at = ("kinds", key)
    if key not in KINDS:
        raise InputError([f"{key_path(at)}: unknown kind: {suggestion(str(key), KINDS)}"])
    if _is_off(settings):
        return {}
    kind = load_kind(key)
    return {key: KindConfig(kind, validate(kind.settings_schema, settings, at))}


def _is_off(settings: object) -> bool:
    try:
        return not validate(_Switch, settings).enabled
    except InputError:
        return False  # the kind's own schema will say what is wrong, along with the rest
