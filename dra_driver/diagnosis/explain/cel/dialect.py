"""celpy's evaluator, held to what Kubernetes' own would answer."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from typing import Any

import lark
from celpy import Environment
from celpy.celparser import CELParseError
from celpy.celtypes import BoolType
from celpy.evaluation import Activation, CELEvalError, Evaluator

from dra_driver.diagnosis.explain.cel.library import FUNCTIONS, Quantity, Semver
from dra_driver.model.errors import DriverError

_MOST_STEPS = 2000  # the API server admits selectors that would keep celpy busy for minutes
_MACROS = {"has", "all", "exists", "exists_one", "filter", "map", "bind", "dyn"}
_STANDARD = {"size", "contains", "startsWith", "endsWith", "matches", "int", "double", "string"}
_STRING_OR_OPTIONAL = re.compile(
    r"""'''.*?'''|\"\"\".*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\.\?\s*(?P<field>\w+)""", re.S
)


class CannotEvaluateError(DriverError):
    """The scheduler may well have an answer. This evaluator has none."""


class MissingKeyError(DriverError):
    """The expression reads what the device lacks, which fails in the scheduler too."""


def evaluate(expression: str, device: Any) -> bool:
    tree = _parse(expression)
    try:
        result = _Evaluator(tree, Activation(functions=_FUNCTIONS), count()).run({"device": device})
    except CannotEvaluateError:
        raise
    except Exception:  # celpy lets through whatever an odd operand provokes
        result = None
    if isinstance(result, BoolType):
        return bool(result)
    if key := _missing_key(result):
        raise MissingKeyError(key)
    raise CannotEvaluateError("it gave neither true nor false")


@cache
def _parse(expression: str) -> "lark.Tree[lark.Token]":
    # celpy's grammar predates `.?name`.
    text = _STRING_OR_OPTIONAL.sub(
        lambda found: f'._optional("{found["field"]}")' if found["field"] else found[0], expression
    )
    try:
        tree: lark.Tree[lark.Token] = Environment().compile(text)
    except CELParseError:
        raise CannotEvaluateError("it uses syntax that this command does not know") from None
    for call in tree.find_pred(lambda node: node.data in ("member_dot_arg", "ident_arg")):
        name = next(child for child in call.children if isinstance(child, lark.Token))
        if name not in {*_MACROS, *_STANDARD, *FUNCTIONS}:
            raise CannotEvaluateError(f"this command does not know {name}()")
    return tree


class _Evaluator(Evaluator):
    def __init__(self, tree: Any, activation: Activation, steps: Iterator[int]) -> None:
        super().__init__(tree, activation)
        self._steps = steps

    def run(self, variables: dict[str, Any]) -> Any:
        """An error is a value, which `||` and `&&` may yet discard."""
        try:
            return self.evaluate(variables)
        except CELEvalError as error:
            return error

    def sub_evaluator(self, ast: Any) -> "_Evaluator":
        return _Evaluator(ast, self.activation, self._steps)

    def member(self, tree: Any) -> Any:
        if next(self._steps) > _MOST_STEPS:
            raise CannotEvaluateError(f"it takes over {_MOST_STEPS} steps")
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


def _junction(decisive: bool, *sides: Any) -> Any:
    """celpy forgets why, when both sides of `&&` or `||` fail."""
    failed = [side for side in sides if not isinstance(side, BoolType)]
    if any(isinstance(side, BoolType) and bool(side) == decisive for side in sides):
        return BoolType(decisive)
    return min(failed, key=lambda side: bool(_missing_key(side)), default=BoolType(not decisive))


def _equality(same: bool, *sides: Any) -> Any:
    """In celpy, true equals 1, and a string can't be compared with a number."""
    if failed := [side for side in sides if isinstance(side, CELEvalError)]:
        return failed[0]
    left, right = map(_plain, sides)
    if left[0] != right[0] and any(isinstance(side, Quantity | Semver) for side in sides):
        raise TypeError(sides)
    return BoolType((left == right) == same)


def _plain(value: Any) -> tuple[str, object]:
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


_FUNCTIONS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "_&&_": partial(_junction, False),
    "_||_": partial(_junction, True),
    "_==_": partial(_equality, True),
    "_!=_": partial(_equality, False),
}
