"""The settings that every kind has."""

import logging
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator

from dra_driver.infra.parsing.schema import Integer, Schema, lowercase, validate
from dra_driver.model.devices import MAX_SLOTS, Route
from dra_driver.model.errors import InputError
from dra_driver.model.names import Json, is_dns_label

log = logging.getLogger(__name__)

_MAX_ENTRY_NAME_LENGTH = 40  # which leaves room in a device's name to tell it from the others
_ENTRY_NAME_RULES: Json = {
    "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
    "maxLength": _MAX_ENTRY_NAME_LENGTH,
}

Serve = Annotated[Literal["both", "dra", "classic"], BeforeValidator(lowercase)]
# For the reference page and the chart's schema. Validators refuse the other word, with the reason.
_OneRoute = Annotated[Serve, WithJsonSchema({"enum": ["dra", "classic"], "anyCase": True})]
_NoClassicRoute = Annotated[Serve, WithJsonSchema({"enum": ["both", "dra"], "anyCase": True})]
Slots = Annotated[Integer, Field(ge=1, le=MAX_SLOTS)]
# The kubelet takes 4 MiB in one device list.
ClassicCount = Annotated[Integer, Field(ge=1, le=100_000)]


class KindSettings(Schema):
    """For a kind whose devices can be shared."""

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

    name: Annotated[str, Field(json_schema_extra=_ENTRY_NAME_RULES)]
    """Up to 40 of `a-z`, `0-9` and `-`. It is the devices' `kind` attribute."""

    @field_validator("name")
    @classmethod
    def _label(cls, name: str) -> str:
        if not is_dns_label(name) or len(name) > _MAX_ENTRY_NAME_LENGTH:
            raise ValueError(f"should be up to {_MAX_ENTRY_NAME_LENGTH} of a-z, 0-9 and inner '-'")
        return name
