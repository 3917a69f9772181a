"""A node runs one agent, so nodes that ran several plugins need a pool that does the work of all.

The chart gives a node to the first pool whose nodeSelector it matches. So there is a pool for each
combination of the plugins' selectors, narrowest first. Where node affinity divides such a pool's
nodes further, it becomes several with the same selector and terms that exclude each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dra_driver.migration.notes import Notes
from dra_driver.migration.plugins.selection import EVERYWHERE, Terms, among, both, outside
from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json

MOST_POOLS = 128

Labels = dict[str, str]


@dataclass(frozen=True, eq=False)
class Service:
    """What one plugin does, on the nodes where it does just that."""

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
    services: tuple[Service, ...]


def pools_for(services: Sequence[Service]) -> list[Pool]:
    """Of two services with the same kind, the first has the nodes that both select."""
    groups: list[tuple[Labels, list[tuple[Terms, tuple[Service, ...]]]]] = []
    for labels in reversed(_combinations(services)):
        parts = _divide(labels, [one for one in services if one.labels.items() <= labels.items()])
        wider = next((found for one, found in groups if one.items() <= labels.items()), [])
        if parts != wider:  # or else these nodes can fall through to that
            groups.insert(0, (labels, parts))
    pools = [Pool(labels, *part) for labels, parts in groups for part in parts]
    _within_limit(len(pools))
    return pools


def _combinations(services: Sequence[Service]) -> list[Labels]:
    found: list[Labels] = [{}]
    for service in services:
        for labels in list(found):
            joined = labels | service.labels
            if labels.items() <= joined.items() and joined not in found:
                found.append(joined)
        _within_limit(len(found))
    return sorted(found, key=len, reverse=True)


def _divide(labels: Labels, services: Sequence[Service]) -> list[tuple[Terms, tuple[Service, ...]]]:
    parts: list[tuple[Terms, tuple[Service, ...]]] = [(EVERYWHERE, ())]
    for position, service in enumerate(services, 1):
        own, divided = among(labels, service.terms), []
        for terms, serving in parts:
            if not (inside := both(terms, own)) or not _adds_to(serving, service):
                divided.append((terms, serving))
                continue
            divided.append((inside, (*serving, service)))
            if (serving or position < len(services)) and (rest := both(terms, outside(own))):
                divided.append((rest, serving))
        parts = divided
        _within_limit(len(parts))
    return [part for part in parts if part[1]]


def _adds_to(serving: Sequence[Service], service: Service) -> bool:
    for earlier in serving:
        shared = earlier.kinds.keys() & service.kinds.keys()
        if shared and earlier.notes.subject != service.notes.subject:
            service.notes.warn(
                f"on a node that {earlier.notes.subject} selects too, that one's settings for "
                f"{', '.join(sorted(shared))} apply"
            )
    return bool(service.kinds.keys() - {key for one in serving for key in one.kinds})


def _within_limit(count: int) -> None:
    if count > MOST_POOLS:
        raise DriverError(
            f"the plugins' nodes can overlap in over {MOST_POOLS} ways, and each would be a pool: "
            "select nodes by different values of one label, which can't overlap"
        )
