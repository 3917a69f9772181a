"""The settings that every kind has."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from dra_driver.model.devices import MOST_SLOTS, Route
from dra_driver.parsing.schema import Integer, Schema, lowercase

Serve = Annotated[Literal["both", "dra", "classic"], BeforeValidator(lowercase)]
Slots = Annotated[Integer, Field(ge=1, le=MOST_SLOTS)]
# The kubelet takes 4 MiB in one device list.
ClassicCount = Annotated[Integer, Field(ge=1, le=100_000)]


class KindSettings(Schema):
    """For a kind whose devices can be shared."""

    enabled: bool = True
    serve: Serve = "both"

    def serves(self, route: Route) -> bool:
        return self.serve in ("both", route)

    @property
    def one_route(self) -> bool:
        """Whether the kind is withheld from its route while the other holds any of it."""
        return False


class ExclusiveSettings(KindSettings):
    """Classic by default, so that pods written for the plugin it replaces keep running."""

    serve: Serve = "classic"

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

    @field_validator("serve")
    @classmethod
    def _dra(cls, serve: str) -> str:
        if serve == "classic":
            raise ValueError("can't carry this kind's parameters: choose dra, or enabled: false")
        return serve
