"""The table's lines, and how they print."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Line:
    measure: str
    result: str
    target: str = ""
    met: bool | None = None  # None: there is no target, or it could not be measured here

    def __str__(self) -> str:
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        return f"| {self.measure} | {self.result} | {self.target} | {verdict} |"


def compared(measure: str, seconds: float, base: float, of: str, most: float | None) -> Line:
    """A time against that `of` something else, which it may be at `most` so many times."""
    result = f"{duration(seconds)}, {seconds / base:.2f} times {of} ({duration(base)})"
    if most is None:
        return Line(measure, result)
    return Line(measure, result, f"at most {most:g} times", seconds <= most * base)


def markdown(lines: Iterable[Line]) -> str:
    return "\n".join(["| Measure | Result | Target | |", "|---|---|---|---|", *map(str, lines)])


def percentile(values: Sequence[float], rank: int) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:.1f} MiB"
