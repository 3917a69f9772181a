"""Evaluates a CEL selector against a device."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from celpy.celtypes import BoolType, IntType, MapType, StringType

from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.explain.cel.evaluator import (
    CannotEvaluateError,
    MissingKeyError,
    evaluate,
)
from dra_driver.tools.diagnosis.explain.cel.library import Quantity, Semver

_SELECTOR_FIELDS = ("attributes", "capacity", "allowMultipleAllocations")


def selector_input(driver: str, fields: Json) -> str:
    """Serialize the parts of a device that a selector can read, for use as a cache key.

    All the slots of one device give the same result.
    """
    return json.dumps([driver, *(fields.get(key) for key in _SELECTOR_FIELDS)])


def matches_selector(expression: str, device_json: str) -> bool:
    """Return whether the device matches the selector.

    Raise MissingKeyError if the scheduler would fail too, and CannotEvaluateError if its answer is
    not known.
    """
    if isinstance(outcome := _evaluate_cached(expression, device_json), bool):
        return outcome
    raise outcome.with_traceback(None)


@cache
def _evaluate_cached(
    expression: str, device_json: str
) -> bool | CannotEvaluateError | MissingKeyError:
    try:
        return evaluate(expression, _device_variable(device_json))
    except (CannotEvaluateError, MissingKeyError) as failure:
        return failure


@cache
def _device_variable(device_json: str) -> MapType:
    driver, attributes, capacity, shared = json.loads(device_json)
    device = {
        "driver": StringType(driver),
        "attributes": _by_domain(driver, attributes or {}, _attribute_value),
        "capacity": _by_domain(
            driver, capacity or {}, lambda entry: Quantity.parse(entry["value"])
        ),
        "allowMultipleAllocations": BoolType(bool(shared)),
    }
    return MapType({StringType(key): value for key, value in device.items()})


class _DomainMap(MapType):
    """As in Kubernetes, looking up a domain that the device lacks gives an empty map."""

    def __missing__(self, domain: str) -> MapType:
        return MapType()


def _by_domain(driver: str, entries: Json, convert: Callable[[Json], Any]) -> MapType:
    domains: Any = _DomainMap()
    for qualified, entry in entries.items():
        domain, _, name = qualified.rpartition("/")
        names = domains.setdefault(StringType(domain or driver), MapType())
        names[StringType(name)] = convert(entry)
    return _DomainMap(domains)


def _attribute_value(typed: Json) -> Any:
    match typed:
        case {"string": text}:
            return StringType(text)
        case {"int": number}:
            return IntType(number)
        case {"bool": boolean}:
            return BoolType(boolean)
        case {"version": version}:
            return Semver.parse(version)
    raise CannotEvaluateError(f"this command does not know attributes of type {', '.join(typed)}")
