"""Several things measured in turn, so that the machine's noise hits them all."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_turns(sides: Sequence[Callable[[T], R]], items: Iterable[T]) -> list[list[R]]:
    """Each side's results for every item. Who goes first rotates."""
    results: list[list[R]] = [[] for _ in sides]
    order = deque(zip(sides, results, strict=True))
    for item in items:
        for side, its_results in order:
            its_results.append(side(item))
        order.rotate()
    return results
