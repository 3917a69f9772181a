"""Whether a selector takes a device."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from celpy.celtypes import BoolType, IntType, MapType, StringType

from dra_driver.diagnosis.explain.cel.dialect import BeyondUsError, evaluate
from dra_driver.diagnosis.explain.cel.library import Quantity, Semver
from dra_driver.model.names import Json

_SEEN_BY_SELECTORS = ("attributes", "capacity", "allowMultipleAllocations")


def selects(expression: str, driver: str, fields: Json) -> bool:
    """Raises MissingKeyError where the scheduler fails too, and BeyondUsError on any doubt."""
    return _selects(expression, driver, json.dumps([fields.get(key) for key in _SEEN_BY_SELECTORS]))


@cache  # a cluster's thousands of slots are a few devices, over and over
def _selects(expression: str, driver: str, seen: str) -> bool:
    attributes, capacity, shared = json.loads(seen)
    device = {
        "driver": StringType(driver),
        "attributes": _by_domain(driver, attributes or {}, _attribute),
        "capacity": _by_domain(driver, capacity or {}, lambda one: Quantity.parse(one["value"])),
        "allowMultipleAllocations": BoolType(bool(shared)),
    }
    return evaluate(expression, MapType({StringType(key): device[key] for key in device}))


class _Domains(MapType):
    def __missing__(self, domain: str) -> MapType:
        return MapType()


def _by_domain(driver: str, entries: Json, convert: Callable[[Json], Any]) -> MapType:
    domains: Any = _Domains()
    for qualified, entry in entries.items():
        domain, _, name = qualified.rpartition("/")
        names = domains.setdefault(StringType(domain or driver), MapType())
        names[StringType(name)] = convert(entry)
    return _Domains(domains)


def _attribute(typed: Json) -> Any:
    match typed:
        case {"string": text}:
            return StringType(text)
        case {"int": number}:
            return IntType(number)
        case {"bool": truth}:
            return BoolType(truth)
        case {"version": version}:
            return Semver.parse(version)
    raise BeyondUsError(f"this command does not know attributes of type {', '.join(typed)}")
