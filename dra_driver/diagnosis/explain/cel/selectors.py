"""Whether a selector takes a device."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from celpy.celtypes import BoolType, IntType, MapType, StringType

from dra_driver.diagnosis.explain.cel.dialect import CannotEvaluateError, MissingKeyError, evaluate
from dra_driver.diagnosis.explain.cel.library import Quantity, Semver
from dra_driver.model.names import Json

_SEEN_BY_SELECTORS = ("attributes", "capacity", "allowMultipleAllocations")


def view_of(driver: str, fields: Json) -> str:
    """All that a selector can see of a device. The slots of one device have the same."""
    return json.dumps([driver, *(fields.get(key) for key in _SEEN_BY_SELECTORS)])


def selects(expression: str, view: str) -> bool:
    """Raises MissingKeyError where the scheduler fails too, and CannotEvaluateError on doubt."""
    if isinstance(outcome := _outcome(expression, view), bool):
        return outcome
    raise outcome.with_traceback(None)


@cache
def _outcome(expression: str, view: str) -> bool | CannotEvaluateError | MissingKeyError:
    try:
        return evaluate(expression, _device(view))
    except (CannotEvaluateError, MissingKeyError) as failure:
        return failure


@cache
def _device(view: str) -> MapType:
    driver, attributes, capacity, shared = json.loads(view)
    device = {
        "driver": StringType(driver),
        "attributes": _by_domain(driver, attributes or {}, _attribute),
        "capacity": _by_domain(driver, capacity or {}, lambda one: Quantity.parse(one["value"])),
        "allowMultipleAllocations": BoolType(bool(shared)),
    }
    return MapType({StringType(key): value for key, value in device.items()})


class _Domains(MapType):
    """As in Kubernetes, a domain that the device lacks is empty, and no error."""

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
    raise CannotEvaluateError(f"this command does not know attributes of type {', '.join(typed)}")
