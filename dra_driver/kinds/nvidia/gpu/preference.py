"""Which of the free ids a container should get."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

from dra_driver.kinds.nvidia.gpu.units import Gpu, Placement, SharingMode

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
    free = [device_id for device_id in placements if device_id in offered]
    missing = size - len(required)
    if not (0 < missing <= len(free) and all(device_id in placements for device_id in required)):
        return required  # the kubelet chooses the rest, if it can
    if all(
        device_id.mode is SharingMode.WHOLE and not device_id.unit.mig
        for device_id in placements.values()
    ):
        gpus = {device_id: placement.unit.gpu for device_id, placement in placements.items()}
        return closest(gpus, free, required, size)
    owners = {device_id: placement.unit.uuid for device_id, placement in placements.items()}
    return by_load(owners, free, required, size, packed=packed)


def closest(
    gpus: Mapping[str, Gpu], free: Sequence[str], required: Sequence[str], size: int
) -> list[str]:
    """The set whose GPUs are closest; of equals, the one that leaves the closest behind."""

    def between(first: str, second: str) -> int:
        return gpus[first].closeness.get(second, 0) + gpus[second].closeness.get(first, 0)

    ties = {
        device_id: sum(between(device_id, other) for other in free)
        for device_id in (*free, *required)
    }

    def merit(chosen: Sequence[str]) -> tuple[int, int]:
        pairs = combinations(chosen, 2)
        return sum(between(*pair) for pair in pairs), -sum(ties[device_id] for device_id in chosen)

    missing = size - len(required)
    if math.comb(len(free), missing) <= _MAX_SETS:
        return max(([*required, *rest] for rest in combinations(free, missing)), key=merit)
    return max((_grown([*required, first], free, size, between) for first in free), key=merit)


def _grown(
    chosen: list[str], free: Sequence[str], size: int, between: Callable[[str, str], int]
) -> list[str]:
    while len(chosen) < size:
        left = (device_id for device_id in free if device_id not in chosen)
        chosen.append(
            max(left, key=lambda device_id: sum(between(device_id, other) for other in chosen))
        )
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
    for device_id in reversed(free):
        left.setdefault(owners[device_id], []).append(device_id)
    totals, chosen = Counter(owners.values()), [*required]
    taken = Counter(owners[device_id] for device_id in required)

    def rank(gpu: str) -> tuple[int, int]:
        used = totals[gpu] - len(left[gpu])
        return -used if packed else used, taken[gpu]

    while len(chosen) < size:
        gpu = min((gpu for gpu in totals if left.get(gpu)), key=rank)
        chosen.append(left[gpu].pop())
        taken[gpu] += 1
    return chosen
