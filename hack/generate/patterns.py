"""Regular expressions for the values that the agent reads from text.

They use only what Go, in which Helm is written, has in common with Python.
"""

import re
from collections.abc import Iterable

from dra_driver.model.names import Json

DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
FALSE_WORDS = ("false", "f", "no", "n", "off", "0")

_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)"
_DURATION = rf"^\s*\+?({_NUMBER}(ns|us|µs|μs|ms|s|m|h|d|w|mm|y))+\s*$"
# Zero, or a single term below 10ms.
_TOO_SHORT = (
    r"^\s*\+?(([0.]+[a-zµμ]+)+|0*\.00[0-9]*s|0*([0-9]?(\.[0-9]*)?ms"
    r"|[0-9]{0,4}(\.[0-9]*)?[uµμ]s|[0-9]{0,7}(\.[0-9]*)?ns))\s*$"
)
_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def one_of(words: Iterable[str]) -> str:
    return f"({'|'.join(map(re.escape, words))})"


def integer_text(low: int | None, high: int | None) -> str:
    """Match an integer in quotes, without anchors. A range that goes below 0 is not checked."""
    if low is None or low < 0:
        return r"[-+]?[0-9]+(\.0+)?"
    digits = len(str(low))
    if high is None:
        return rf"\+?0*({_between(low, 10**digits - 1)}|[1-9][0-9]{{{digits},}})(\.0+)?"
    return rf"\+?0*({_between(low, high)})(\.0+)?"


def duration(max_seconds: float | None) -> Json:
    """The bounds are checked for each term by itself, since a pattern can't add terms up."""
    refused = [_TOO_SHORT]
    for unit, size in _MILLISECONDS.items() if max_seconds else ():
        whole, rest = divmod(int((max_seconds or 0) * 1000), size)
        digits = len(str(whole + 1))
        above = rf"({_between(whole + 1, 10**digits - 1)}|[1-9][0-9]{{{digits},}})(\.[0-9]*)?"
        if not rest:
            above += rf"|{whole}\.0*[1-9][0-9]*"
        refused.append(rf"(^|[^.0-9])0*({above}){unit}($|[^a-z])")
    return {"type": "string", "pattern": _DURATION, "not": {"pattern": "|".join(refused)}}


def _between(low: int, high: int) -> str:
    """Match the numbers from low to high, as blocks such as 20[0-3][0-9] for 2000 to 2039."""
    blocks = []
    while low <= high:
        free = 0  # how many trailing digits may be anything
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        prefix, first = divmod(low // 10**free, 10)
        last = min(9, first + (high + 1 - low) // 10**free - 1)
        digit = f"[{first}-{last}]" if last > first else str(first)
        blocks.append(f"{prefix or ''}{digit}" + (f"[0-9]{{{free}}}" if free else ""))
        low += (last - first + 1) * 10**free
    return "|".join(blocks)
