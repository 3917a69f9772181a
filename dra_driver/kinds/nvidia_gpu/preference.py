"""Which of the free ids a container should get."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

from dra_driver.kinds.nvidia_gpu.hardware import Gpu
from dra_driver.kinds.nvidia_gpu.units import Placement, SharingMode

_MAX_SETS = 2000  # tried one by one, on the event loop


def choose(
    placements: Mapping[str, Placement],
    available: Sequence[str],
    required: Sequence[str],
    size: int,
    *,
    packed: bool,
) -> list[str]:
    """Whole GPUs go by closeness, and the rest by load. `placements` is by classic id."""
    required = list(dict.fromkeys(required))
    offered = set(available) - set(required)
    free = [one for one in placements if one in offered]
    missing = size - len(required)
    if not (0 < missing <= len(free) and all(one in placements for one in required)):
        return required  # the kubelet chooses the rest, if it can
    if all(one.mode is SharingMode.WHOLE and not one.unit.mig for one in placements.values()):
        gpus = {one: placement.unit.gpu for one, placement in placements.items()}
        return closest(gpus, free, required, size)
    owners = {one: placement.unit.uuid for one, placement in placements.items()}
    return by_load(owners, free, required, size, packed=packed)


def closest(
    gpus: Mapping[str, Gpu], free: Sequence[str], required: Sequence[str], size: int
) -> list[str]:
    """The set whose GPUs are closest; of equals, the one that leaves the closest behind."""

    def between(one: str, other: str) -> int:
        return gpus[one].closeness.get(other, 0) + gpus[other].closeness.get(one, 0)

    ties = {one: sum(between(one, other) for other in free) for one in (*free, *required)}

    def merit(chosen: Sequence[str]) -> tuple[int, int]:
        pairs = combinations(chosen, 2)
        return sum(between(*pair) for pair in pairs), -sum(ties[one] for one in chosen)

    missing = size - len(required)
    if math.comb(len(free), missing) <= _MAX_SETS:
        return max(([*required, *rest] for rest in combinations(free, missing)), key=merit)
    return max((_grown([*required, first], free, size, between) for first in free), key=merit)


def _grown(
    chosen: list[str], free: Sequence[str], size: int, between: Callable[[str, str], int]
) -> list[str]:
    while len(chosen) < size:
        left = (one for one in free if one not in chosen)
        chosen.append(max(left, key=lambda one: sum(between(one, other) for other in chosen)))
    return chosen


def by_load(
    owners: Mapping[str, str],
    free: Sequence[str],
    required: Sequence[str],
    size: int,
    *,
    packed: bool,
) -> list[str]:
    """Ids from the least used GPUs, or if `packed` the most. `owners` gives each id's GPU."""
    left: dict[str, list[str]] = {}
    for one in reversed(free):
        left.setdefault(owners[one], []).append(one)
    totals, chosen = Counter(owners.values()), [*required]
    taken = Counter(owners[one] for one in required)

    def rank(gpu: str) -> tuple[int, int]:
        used = totals[gpu] - len(left[gpu])
        return -used if packed else used, taken[gpu]

    while len(chosen) < size:
        gpu = min((gpu for gpu in totals if left.get(gpu)), key=rank)
        chosen.append(left[gpu].pop())
        taken[gpu] += 1
    return chosen
