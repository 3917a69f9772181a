"""celpy's evaluator, corrected to give the same answers as the one in Kubernetes."""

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

from dra_driver.model.errors import DriverError
from dra_driver.tools.diagnosis.explain.cel.library import FUNCTIONS, Quantity, Semver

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


class CannotEvaluateError(DriverError):
    """This evaluator can't evaluate the expression, although the scheduler may be able to."""


class MissingKeyError(DriverError):
    """The expression reads a key that the device lacks, which fails in the scheduler too."""


def evaluate(expression: str, device: Any) -> bool:
    tree = _parse(expression)
    try:
        result = _Evaluator(tree, Activation(functions=_FUNCTIONS), count()).run({"device": device})
    except CannotEvaluateError:
        raise
    except Exception:  # celpy lets any exception escape when an operand has an unexpected type.
        result = None
    if isinstance(result, BoolType):
        return bool(result)
    if key := _missing_key(result):
        raise MissingKeyError(key)
    raise CannotEvaluateError("it gave neither true nor false")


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
        if name not in {*_MACROS, *_STANDARD_FUNCTIONS, *FUNCTIONS}:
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
    if left[0] != right[0] and any(isinstance(operand, Quantity | Semver) for operand in operands):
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


_FUNCTIONS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "_&&_": partial(_logical_operator, False),
    "_||_": partial(_logical_operator, True),
    "_==_": partial(_equality_operator, True),
    "_!=_": partial(_equality_operator, False),
}
