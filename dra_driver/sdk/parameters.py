"""Checks the opaque parameters of a claim, for the agent and for the controller."""

from collections.abc import Iterable

from dra_driver.infra.schema import Schema, suggestion, validate
from dra_driver.model.claims import OpaqueConfig
from dra_driver.model.errors import InputError, TenantError, quoted
from dra_driver.sdk.interface import Kind


def parse_parameters(config: OpaqueConfig, schemas: Iterable[type[Schema]]) -> Schema:
    by_name = {schema.__name__: schema for schema in schemas}
    name = config.parameters.get("kind")
    if not isinstance(name, str) or name not in by_name:
        hint = suggestion(str(name), by_name)
        raise TenantError(f"bad opaque parameters: kind {quoted(name)} is unknown: {hint}")
    try:
        return validate(by_name[name], config.parameters)
    except InputError as error:
        raise TenantError(f"bad opaque parameters in {name}: {error}") from None


def check_fit(
    config: OpaqueConfig, parameters: Schema, requests: Iterable[tuple[str, str, type[Kind]]]
) -> None:
    """Refuse a config if none of the requests that it names takes such parameters.

    Each request is given as its name, its kind's key and its kind.
    """
    named = [(name, key, kind) for name, key, kind in requests if config.names(name)]
    if named and not any(type(parameters) in kind.parameter_schemas for _, _, kind in named):
        name, key, _ = named[0]
        raise TenantError(
            f"{type(parameters).__name__} does not apply to request {quoted(name)}, "
            f"which got a {key} device: correct the config's `requests`"
        )
