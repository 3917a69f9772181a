"""The kernel's CPU lists, such as `1,4-7` and `0-15:2/8`."""

import re
from collections.abc import Iterable
from itertools import groupby

from dra_driver.model.errors import DriverError, quoted

_MAX_CPUS = 8192  # the kernel's own limit
_NUMBER = "([0-9]{1,5})"
_PART = re.compile(f"{_NUMBER}(?:-{_NUMBER}(?::{_NUMBER}/{_NUMBER})?)?")


def parse_cpus(text: str, source: str) -> frozenset[int]:
    """All of the list or none of it: one bad part is an error that names the `source`."""
    cpus: set[int] = set()
    for part in filter(None, re.split(r"[,\s]+", text)):
        if (named := _cpus_of(part)) is None:
            raise DriverError(
                f"{source} holds {quoted(text)}, in which {quoted(part)} is not a CPU or a rising "
                "range of CPUs: write a list such as 2-3,6-7"
            )
        cpus.update(named)
    return frozenset(cpus)


def _cpus_of(part: str) -> list[int] | None:
    if not (match := _PART.fullmatch(part)):
        return None
    first, last = int(match[1]), int(match[2] or match[1])
    used, group = int(match[3] or 1), int(match[4] or 1)  # of each `group` CPUs, the first `used`
    if not (first <= last < _MAX_CPUS and used <= group and group):
        return None
    return [cpu for cpu in range(first, last + 1) if (cpu - first) % group < used]


def as_ranges(cpus: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(cpus)), key=lambda pair: pair[1] - pair[0])
    spans = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else f"{span[0]}" for span in spans)
