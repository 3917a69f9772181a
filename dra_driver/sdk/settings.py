"""The settings that every kind has, and the types and validators for a kind's own.

A release may change what `dra_driver.sdk` does not export, and its changelog then says how.
"""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator

from dra_driver.infra.schema import (
    GoSchema,
    Integer,
    ObjectName,
    Schema,
    Uid,
    lowercase,
    suggestion,
    validate,
)
from dra_driver.infra.yaml_file import read_yaml
from dra_driver.model.devices import MAX_SLOTS, Route
from dra_driver.model.errors import InputError
from dra_driver.model.names import Json, is_dns_label, is_object_name, is_uid

__all__ = [
    "ClaimOnlySettings",
    "ClassicCount",
    "ClassicName",
    "EntryName",
    "EntrySettings",
    "ExclusiveSettings",
    "GoSchema",
    "KindSettings",
    "ObjectName",
    "Serve",
    "Slots",
    "Uid",
    "hex_id",
    "is_classic_name",
    "is_dns_label",
    "is_object_name",
    "is_selected",
    "is_uid",
    "lowercase",
    "read_yaml",
    "suggestion",
    "validate",
]

log = logging.getLogger(__name__)

_MAX_ENTRY_NAME_LENGTH = 40  # which leaves room in a device's name to tell it from the others
_ENTRY_NAME_RULES: Json = {
    "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
    "maxLength": _MAX_ENTRY_NAME_LENGTH,
}
_CLASSIC_NAME_RULES: Json = {
    "pattern": r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
    r"/[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$",
    "allOf": [{"pattern": "^[^/]{1,244}/"}],
    "not": {"pattern": r"kubernetes\.io/|^requests\."},
}


def _entry_name(name: str) -> str:
    if not is_dns_label(name) or len(name) > _MAX_ENTRY_NAME_LENGTH:
        raise ValueError(f"should be up to {_MAX_ENTRY_NAME_LENGTH} of a-z, 0-9 and inner '-'")
    return name


def is_classic_name(name: str) -> bool:
    """Whether the kubelet takes it as an extended resource, which a quota must be able to name."""
    domain, _, rest = name.partition("/")
    well_formed = re.fullmatch(r"[A-Za-z0-9]([-.\w]{0,61}[A-Za-z0-9])?", rest, re.ASCII)
    reserved = domain.endswith("kubernetes.io") or domain.startswith("requests.")
    return bool(well_formed) and is_object_name(f"requests.{domain}") and not reserved


def _classic_name(name: str) -> str:
    if not is_classic_name(name):
        raise ValueError("should be like example.com/fuse, in a domain outside kubernetes.io")
    return name


def hex_id(command: str, example: str) -> Callable[[object], str]:
    """Return a validator of a vendor's or a product's id, which `command` prints.

    A number is refused, because YAML reads 0403 as 259, and 0x1a86 as 6790.
    """

    def check(given: object) -> str:
        text = lowercase(given)
        if not (isinstance(text, str) and re.fullmatch(r"(0x)?[0-9a-f]{4}", text)):
            raise ValueError(
                f'should be four hex digits as {command} prints them, in quotes: "{example}"'
            )
        return text.removeprefix("0x")

    return check


EntryName = Annotated[str, AfterValidator(_entry_name), Field(json_schema_extra=_ENTRY_NAME_RULES)]
ClassicName = Annotated[
    str, AfterValidator(_classic_name), Field(json_schema_extra=_CLASSIC_NAME_RULES)
]
Serve = Annotated[Literal["both", "dra", "classic"], BeforeValidator(lowercase)]
# For the reference page and the chart's schema. Validators refuse the other word, with the reason.
_OneRoute = Annotated[Serve, WithJsonSchema({"enum": ["dra", "classic"], "anyCase": True})]
_NoClassicRoute = Annotated[Serve, WithJsonSchema({"enum": ["both", "dra"], "anyCase": True})]
Slots = Annotated[Integer, Field(ge=1, le=MAX_SLOTS)]
# The kubelet takes 4 MiB in one device list.
ClassicCount = Annotated[Integer, Field(ge=1, le=100_000)]


class KindSettings(Schema):
    """For a kind whose devices can be shared."""

    # A replaced plugin's environment variables, each with the key that it overrides.
    variables: ClassVar[Mapping[str, str]] = {}

    enabled: bool = True
    """`false` turns it off."""
    serve: Serve = "both"
    """Its [routes](routes.md). `both` is classic alone on a cluster without DRA."""

    def serves(self, route: Route) -> bool:
        return self.serve in ("both", route)

    def check(self, environ: Mapping[str, str]) -> None:
        """For `check-config`: raise InputError for faults in the kind's own files and variables."""

    @property
    def one_route(self) -> bool:
        """Whether the kind is withheld from its route while the other holds any of it."""
        return False

    def with_variables(self, keys: Mapping[str, str], environ: Mapping[str, str]) -> Self:
        """A replaced plugin's variables beat the file's keys. As there, a bad one only warns."""
        settings = self
        for variable, key in keys.items():
            if value := environ.get(variable):
                before = settings.model_dump(by_alias=True)
                try:
                    settings = validate(type(self), before | {key: value})
                except InputError as error:
                    log.warning("ignoring %s and using %s: %s", variable, before[key], error)
        return settings


class ExclusiveSettings(KindSettings):
    """Classic by default, so that pods written for the plugin it replaces keep running."""

    serve: _OneRoute = "classic"
    """Its one [route](routes.md): `both` is refused."""

    @property
    def one_route(self) -> bool:
        return True

    @field_validator("serve")
    @classmethod
    def _one_route(cls, serve: str) -> str:
        if serve == "both":
            raise ValueError(
                "would let the scheduler and the kubelet each hand out the same device: "
                "choose dra or classic"
            )
        return serve


class ClaimOnlySettings(KindSettings):
    """For a kind that needs a claim's parameters, which a classic request can't carry."""

    serve: _NoClassicRoute = "both"
    """It has no classic route: `both` means `dra`, and `classic` is refused."""

    @field_validator("serve")
    @classmethod
    def _dra(cls, serve: str) -> str:
        if serve == "classic":
            raise ValueError("can't carry this kind's parameters: choose dra, or enabled: false")
        return serve


class EntrySettings(KindSettings):
    """For a kind whose key holds a list. Each entry runs as a kind of its own, `<key>.<name>`."""

    distinct: ClassVar[tuple[str, ...]] = ("name",)  # the fields that no two entries may share

    name: EntryName
    """Up to 40 of `a-z`, `0-9` and `-`. It is the devices' `kind` attribute."""


def is_selected(names: Collection[str], include: Collection[str], exclude: Collection[str]) -> bool:
    """For a device known by these names. The patterns are the shell's, and `exclude` wins."""

    def matches(patterns: Collection[str]) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)

    return (not include or matches(include)) and not matches(exclude)
