"""A node runs one agent, so nodes that ran several plugins need a pool that does the work of all.

The chart gives a node to the first pool whose nodeSelector it matches. So there is a pool for each
combination of the plugins' selectors, narrowest first. Where node affinity divides such a pool's
nodes further, it becomes several with the same selector and terms that exclude each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins.selection import (
    EVERYWHERE,
    Labels,
    Terms,
    complement,
    intersection,
    joined,
    selects,
    simplified,
)

MAX_POOLS = 128


@dataclass(frozen=True, eq=False)
class Assignment:
    """The kinds that do one plugin's work, and the nodes that get them."""

    name: str
    labels: Labels
    terms: Terms
    kinds: Json  # by key, and an entry of a list as <key>.<name>
    settings: Json  # other keys of a pool
    notes: Notes


@dataclass(frozen=True)
class Pool:
    labels: Labels
    terms: Terms
    assignments: tuple[Assignment, ...]


# Some of the nodes that one selector matches, and what they get.
_Part = tuple[Terms, tuple[Assignment, ...]]


def pools_for(assignments: Sequence[Assignment]) -> list[Pool]:
    """Of two assignments with the same kind, the first has the nodes that both select."""
    kept: list[tuple[Labels, list[_Part]]] = []  # narrowest first
    for labels in reversed(_combinations(assignments)):
        parts = _divide(
            labels, [assignment for assignment in assignments if selects(assignment.labels, labels)]
        )
        fallback = next((found for wider, found in kept if selects(wider, labels)), [])
        if parts != fallback:  # or else these nodes need no pools of their own
            kept.insert(0, (labels, parts))
    pools = [Pool(labels, *part) for labels, parts in kept for part in parts]
    _check_limit(len(pools))
    return pools


def _combinations(assignments: Sequence[Assignment]) -> list[Labels]:
    """Every union of their selectors that a node could match, narrowest first."""
    found: list[Labels] = [{}]
    for assignment in assignments:
        for labels in list(found):
            union = joined(labels, assignment.labels)
            if union is not None and union not in found:
                found.append(union)
        _check_limit(len(found))
    return sorted(found, key=len, reverse=True)


def _divide(labels: Labels, assignments: Sequence[Assignment]) -> list[_Part]:
    """Splits the nodes with these labels wherever an assignment's affinity covers only some."""
    parts: list[_Part] = [(EVERYWHERE, ())]
    for assignment in assignments:
        affinity = simplified(labels, assignment.terms)
        divided: list[_Part] = []
        for terms, earlier in parts:
            inside = intersection(terms, affinity)
            if not (inside and _adds_a_kind(assignment, earlier)):
                divided.append((terms, earlier))
                continue
            divided.append((inside, (*earlier, assignment)))
            # Not every affinity has a complement, so it is left out where those nodes get nothing.
            rest_matters = earlier or assignment is not assignments[-1]
            if rest_matters and (rest := intersection(terms, complement(affinity))):
                divided.append((rest, earlier))
        parts = divided
        _check_limit(len(parts))
    return [(terms, assigned) for terms, assigned in parts if assigned]


def _adds_a_kind(assignment: Assignment, earlier: Sequence[Assignment]) -> bool:
    """Warns of each kind that another DaemonSet has given the same nodes already."""
    for other in earlier:
        shared = other.kinds.keys() & assignment.kinds.keys()
        if shared and other.notes.subject != assignment.notes.subject:
            assignment.notes.warn(
                f"on a node that {other.notes.subject} selects too, that one's settings for "
                f"{', '.join(sorted(shared))} apply"
            )
    return bool(assignment.kinds.keys() - {key for other in earlier for key in other.kinds})


def _check_limit(count: int) -> None:
    if count > MAX_POOLS:
        raise DriverError(
            f"the plugins' nodes can overlap in over {MAX_POOLS} ways, and each would be a pool: "
            "select nodes by different values of one label, which can't overlap"
        )
