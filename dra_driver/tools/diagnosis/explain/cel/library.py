"""The functions and types that Kubernetes adds to CEL, as far as selectors use them.

For an invalid argument a function raises TypeError or ValueError, which celpy turns into an error
value. An expression that calls a function that is not listed here is not evaluated.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from celpy.celtypes import BoolType, DoubleType, IntType, ListType, StringType
from kubernetes.utils.quantity import parse_quantity

_NUMBER = "(0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([-.\w]+))?(?:\+[-.\w]+)?", re.ASCII)


@dataclass(frozen=True, order=True)
class Quantity:
    amount: Decimal

    @classmethod
    def parse(cls, text: str) -> "Quantity":
        return cls(parse_quantity(str(text)))


@dataclass(frozen=True, order=True)
class Semver:
    """A version whose fields sort in the order that Semantic Versioning 2.0.0 defines."""

    numbers: tuple[int, ...]
    released: bool
    prerelease: tuple[tuple[bool, int, str], ...]

    @classmethod
    def parse(cls, text: str) -> "Semver":
        if not (match := _SEMVER.fullmatch(text)):
            raise ValueError(text)
        *numbers, label = match.groups()
        parts = label.split(".") if label else []
        ranks = ((False, int(part), "") if part.isdecimal() else (True, 0, part) for part in parts)
        return cls(tuple(map(int, numbers)), not parts, tuple(ranks))


@dataclass(frozen=True)
class Optional:
    value: Any = None


def _validator_for(parse: Callable[[str], object]) -> Callable[[str], BoolType]:
    def is_valid(text: str) -> BoolType:
        try:
            parse(text)
        except ValueError:
            return BoolType(False)
        return BoolType(True)

    return is_valid


def _compare(left: Any, right: Any) -> IntType:
    if not isinstance(left, Quantity | Semver):
        raise TypeError(left)
    return IntType((left > right) - (left < right))


def _amount(value: Quantity | int) -> Decimal:
    return value.amount if isinstance(value, Quantity) else Decimal(int(value))


def _as_integer(quantity: Quantity) -> IntType:
    if quantity.amount % 1:
        raise ValueError(quantity)
    return IntType(int(quantity.amount))


def _case_converter(letters: str, convert: Callable[[str], str]) -> Callable[[str], StringType]:
    return lambda text: StringType(re.sub(letters, lambda match: convert(match[0]), text))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity": Quantity.parse,
    "isQuantity": _validator_for(Quantity.parse),
    "add": lambda left, right: Quantity(left.amount + _amount(right)),
    "sub": lambda left, right: Quantity(left.amount - _amount(right)),
    "asInteger": _as_integer,
    "asApproximateFloat": lambda quantity: DoubleType(float(quantity.amount)),
    "semver": Semver.parse,
    "isSemver": _validator_for(Semver.parse),
    "major": lambda version: IntType(version.numbers[0]),
    "minor": lambda version: IntType(version.numbers[1]),
    "patch": lambda version: IntType(version.numbers[2]),
    "compareTo": _compare,
    "isGreaterThan": lambda left, right: BoolType(int(_compare(left, right)) > 0),
    "isLessThan": lambda left, right: BoolType(int(_compare(left, right)) < 0),
    "lowerAscii": _case_converter("[A-Z]+", str.lower),
    "upperAscii": _case_converter("[a-z]+", str.upper),
    "trim": lambda text: StringType(text.strip()),
    "split": lambda text, separator: ListType([StringType(part) for part in text.split(separator)]),
    "_optional": lambda fields, name: Optional(dict(fields).get(name)),  # This implements `.?name`.
    "hasValue": lambda optional: BoolType(optional.value is not None),
    "orValue": lambda optional, other: other if optional.value is None else optional.value,
}
