"""Evaluates device selectors, which are CEL with Kubernetes' extensions, as the scheduler does.

This corrects cel-python instead of using another library. cel-expr-python (0.1.4) has no wheels for
Python 3.15, and common-expression-language (0.10) lacks `cel.bind` and `.?`. Neither accepts a
Python class as a value, which quantities, versions and the empty map for an unknown domain need.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from itertools import count
from typing import Any

import lark
from celpy import Environment
from celpy.celparser import CELParseError
from celpy.celtypes import BoolType, DoubleType, IntType, ListType, MapType, StringType
from celpy.evaluation import Activation, CELEvalError, Evaluator

from dra_driver.kube.objects.dra import Attribute, DeviceFields
from dra_driver.kube.objects.meta import decode
from dra_driver.model.errors import DriverError
from dra_driver.model.quantities import parse_quantity
from dra_driver.tools.diagnosis.explain.selectors import CannotEvaluateError, MissingKeyError

_MAX_STEPS = 2000  # The API server accepts selectors that would keep celpy busy for minutes.
_MACROS = {"has", "all", "exists", "exists_one", "filter", "map", "bind", "dyn"}
_STANDARD_FUNCTIONS = {
    "size",
    "contains",
    "startsWith",
    "endsWith",
    "matches",
    "int",
    "double",
    "string",
}
_STRING_OR_OPTIONAL = re.compile(
    r"""'''.*?'''|\"\"\".*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\.\?\s*(?P<field>\w+)""", re.S
)
_NUMBER = "(0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([-.\w]+))?(?:\+[-.\w]+)?", re.ASCII)


@cache  # celpy takes milliseconds, and most of a cluster's devices are alike.
def evaluate(expression: str, driver: str, device: bytes) -> bool | DriverError:
    try:
        variables = {"device": _device_variable(driver, device)}
        evaluator = _Evaluator(_parse(expression), Activation(functions=_FUNCTIONS), count())
        result = evaluator.run(variables)
    except CannotEvaluateError as error:
        return error
    except Exception:  # celpy lets any exception escape when an operand has an unexpected type.
        result = None
    if isinstance(result, BoolType):
        return bool(result)
    if key := _missing_key(result):
        return MissingKeyError(key)
    return CannotEvaluateError("it gave neither true nor false")


@cache
def _device_variable(driver: str, text: bytes) -> MapType:
    fields = decode(text, DeviceFields)
    attributes = {name: _attribute_value(name, one) for name, one in fields.attributes.items()}
    capacity = {name: _Quantity.parse(one.value) for name, one in fields.capacity.items()}
    device = {
        "driver": StringType(driver),
        "attributes": _by_domain(driver, attributes),
        "capacity": _by_domain(driver, capacity),
        "allowMultipleAllocations": BoolType(fields.allow_multiple_allocations),
    }
    return MapType({StringType(key): value for key, value in device.items()})


def _attribute_value(name: str, attribute: Attribute) -> Any:
    match attribute.value:
        case str(text):
            return StringType(text) if attribute.version is None else _Semver.parse(text)
        case bool(truth):
            return BoolType(truth)
        case int(number):
            return IntType(number)
    raise CannotEvaluateError(f'this command does not know the type of attribute "{name}"')


class _DomainMap(MapType):
    """As in Kubernetes, looking up a domain that the device lacks gives an empty map."""

    def __missing__(self, domain: str) -> MapType:
        return MapType()


def _by_domain(driver: str, values: Mapping[str, Any]) -> MapType:
    domains: Any = _DomainMap()
    for qualified, value in values.items():
        domain, _, name = qualified.rpartition("/")
        domains.setdefault(StringType(domain or driver), MapType())[StringType(name)] = value
    return _DomainMap(domains)


@cache
def _parse(expression: str) -> "lark.Tree[lark.Token]":
    # celpy can't parse `.?name`, so it is rewritten as a function call.
    text = _STRING_OR_OPTIONAL.sub(
        lambda match: f'._optional("{match["field"]}")' if match["field"] else match[0], expression
    )
    try:
        tree: lark.Tree[lark.Token] = Environment().compile(text)
    except CELParseError:
        raise CannotEvaluateError("it uses syntax that this command does not know") from None
    for call in tree.find_pred(lambda node: node.data in ("member_dot_arg", "ident_arg")):
        name = next(child for child in call.children if isinstance(child, lark.Token))
        if name not in {*_MACROS, *_STANDARD_FUNCTIONS, *_FUNCTIONS}:
            raise CannotEvaluateError(f"this command does not know {name}()")
    return tree


class _Evaluator(Evaluator):
    def __init__(self, tree: Any, activation: Activation, steps: Iterator[int]) -> None:
        super().__init__(tree, activation)
        self._steps = steps

    def run(self, variables: dict[str, Any]) -> Any:
        """Evaluate, and return any error as a value that `||` and `&&` may discard."""
        try:
            return self.evaluate(variables)
        except CELEvalError as error:
            return error

    def sub_evaluator(self, ast: Any) -> "_Evaluator":
        return _Evaluator(ast, self.activation, self._steps)

    def member(self, tree: Any) -> Any:
        if next(self._steps) > _MAX_STEPS:
            raise CannotEvaluateError(f"it takes over {_MAX_STEPS} steps")
        return super().member(tree)

    def member_dot_arg(self, tree: Any) -> Any:
        if tree.children[1] != "bind":
            return super().member_dot_arg(tree)
        variable, value, body = tree.children[2].children
        [name] = next(variable.find_data("ident")).children
        return self.sub_evaluator(body).run({name.value: self.visit(value)})


def _missing_key(value: object) -> str | None:
    match value.args if isinstance(value, CELEvalError) else None:
        case ("no such key", _, (key,)):
            return str(key)
        case (str(message), *_) if message.startswith("no such member in mapping"):
            return message.split("'")[1]
    return None


def _logical_operator(short_circuit_value: bool, *operands: Any) -> Any:
    """Implement `&&` and `||`. celpy's own operators lose the cause when both operands fail."""
    failed = [operand for operand in operands if not isinstance(operand, BoolType)]
    if any(
        isinstance(operand, BoolType) and bool(operand) == short_circuit_value
        for operand in operands
    ):
        return BoolType(short_circuit_value)
    return min(
        failed,
        key=lambda operand: bool(_missing_key(operand)),
        default=BoolType(not short_circuit_value),
    )


def _equality_operator(want_equal: bool, *operands: Any) -> Any:
    """Implement `==` and `!=`.

    In celpy, true equals 1, and comparing a string with a number fails.
    """
    if failed := [operand for operand in operands if isinstance(operand, CELEvalError)]:
        return failed[0]
    left, right = map(_comparable, operands)
    if left[0] != right[0] and any(
        isinstance(operand, _Quantity | _Semver) for operand in operands
    ):
        raise TypeError(operands)
    return BoolType((left == right) == want_equal)


def _comparable(value: Any) -> tuple[str, object]:
    match value:
        case BoolType():
            return "bool", bool(value)
        case int():
            return "number", int(value)
        case float():
            return "number", float(value)
        case str():
            return "string", value.encode()
    return type(value).__name__, value


@dataclass(frozen=True, order=True)
class _Quantity:
    amount: Decimal

    @classmethod
    def parse(cls, text: str) -> "_Quantity":
        return cls(parse_quantity(str(text)))


@dataclass(frozen=True, order=True)
class _Semver:
    """A version whose fields sort in the order that Semantic Versioning 2.0.0 defines."""

    numbers: tuple[int, ...]
    released: bool
    prerelease: tuple[tuple[bool, int, str], ...]

    @classmethod
    def parse(cls, text: str) -> "_Semver":
        if not (match := _SEMVER.fullmatch(text)):
            raise ValueError(text)
        *numbers, label = match.groups()
        parts = label.split(".") if label else []
        ranks = ((False, int(part), "") if part.isdecimal() else (True, 0, part) for part in parts)
        return cls(tuple(map(int, numbers)), not parts, tuple(ranks))


@dataclass(frozen=True)
class _Optional:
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
    if not isinstance(left, _Quantity | _Semver):
        raise TypeError(left)
    return IntType((left > right) - (left < right))


def _amount(value: _Quantity | int) -> Decimal:
    return value.amount if isinstance(value, _Quantity) else Decimal(int(value))


def _as_integer(quantity: _Quantity) -> IntType:
    if quantity.amount % 1:
        raise ValueError(quantity)
    return IntType(int(quantity.amount))


def _case_converter(letters: str, convert: Callable[[str], str]) -> Callable[[str], StringType]:
    return lambda text: StringType(re.sub(letters, lambda match: convert(match[0]), text))


# The functions that Kubernetes adds to CEL, as far as selectors use them, and the corrected
# operators. For an invalid argument one raises TypeError or ValueError, which celpy turns into an
# error value. An expression that calls any other function is not evaluated.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity": _Quantity.parse,
    "isQuantity": _validator_for(_Quantity.parse),
    "add": lambda left, right: _Quantity(left.amount + _amount(right)),
    "sub": lambda left, right: _Quantity(left.amount - _amount(right)),
    "asInteger": _as_integer,
    "asApproximateFloat": lambda quantity: DoubleType(float(quantity.amount)),
    "semver": _Semver.parse,
    "isSemver": _validator_for(_Semver.parse),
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
    "_optional": lambda fields, name: _Optional(
        dict(fields).get(name)
    ),  # This implements `.?name`.
    "hasValue": lambda optional: BoolType(optional.value is not None),
    "orValue": lambda optional, other: other if optional.value is None else optional.value,
    "_&&_": partial(_logical_operator, False),
    "_||_": partial(_logical_operator, True),
    "_==_": partial(_equality_operator, True),
    "_!=_": partial(_equality_operator, False),
}
