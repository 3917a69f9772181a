"""Pools as the chart's values."""

import re
from collections.abc import Sequence

from dra_driver.kinds.registry import ON_BY_DEFAULT
from dra_driver.model.errors import quoted
from dra_driver.model.names import Json, shortened
from dra_driver.tools.migration.naming import MAX_STEM_LENGTH, unused_name
from dra_driver.tools.migration.plugins.pools import Pool
from dra_driver.tools.migration.plugins.selection import as_selector_terms


def values_for(pools: Sequence[Pool]) -> Json:
    if len(pools) == 1:
        return {"agent": _settings(pools[0])}
    named: dict[str, Pool] = {}
    for pool in pools:
        words = re.findall(
            "[a-z0-9]+", " ".join(assignment.name for assignment in pool.assignments).lower()
        )
        stem = shortened("-".join(words), MAX_STEM_LENGTH)
        named[unused_name(stem, named)] = pool
    return {"pools": [{"name": name} | _settings(pool) for name, pool in named.items()]}


def _settings(pool: Pool) -> Json:
    selection = {"nodeSelector": pool.labels, "nodeSelectorTerms": as_selector_terms(pool.terms)}
    settings: Json = {key: value for key, value in selection.items() if value}
    settings["tolerations"] = _tolerations(pool)
    for assignment in pool.assignments:
        for key, value in assignment.settings.items():
            if key != "tolerations" and settings.setdefault(key, value) != value:
                assignment.notes.warn(
                    f"where it shares a node with another plugin, {key} is "
                    f"{quoted(settings[key])} and not {quoted(value)}"
                )
    return settings | {"config": {"kinds": _kinds(pool)}}


def _tolerations(pool: Pool) -> list[Json]:
    """Even none are written, since the chart's default is to tolerate everything."""
    every: list[Json] = []
    for assignment in pool.assignments:
        every += [
            toleration
            for toleration in assignment.settings["tolerations"]
            if toleration not in every
        ]
    for assignment in pool.assignments:
        if any(toleration not in assignment.settings["tolerations"] for toleration in every):
            assignment.notes.note(
                "where it shares a node with another plugin it gets that one's tolerations too, "
                "so its devices may appear on tainted nodes that it kept off"
            )
    return every


def _kinds(pool: Pool) -> Json:
    given: Json = {}
    for assignment in pool.assignments:
        given |= {key: value for key, value in assignment.kinds.items() if key not in given}
    kinds: Json = {}
    for key, settings in given.items():
        kind, _, entry = key.partition(".")
        kinds[kind] = [*kinds.get(kind, []), settings] if entry else settings
    return kinds | {key: {"enabled": False} for key in ON_BY_DEFAULT if key not in kinds}
