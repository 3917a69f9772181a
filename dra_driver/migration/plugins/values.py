"""Pools as the chart's values."""

import re
from collections.abc import Sequence
from itertools import count

from dra_driver.kinds.registry import ON_BY_DEFAULT
from dra_driver.migration.plugins.pools import Pool
from dra_driver.migration.plugins.selection import written
from dra_driver.model.errors import quoted
from dra_driver.model.names import Json, shortened

_LONGEST_NAME = 40


def values_for(pools: Sequence[Pool]) -> Json:
    if len(pools) == 1:
        return {"agent": _settings(pools[0])}
    named: dict[str, Pool] = {}
    for pool in pools:
        words = re.findall("[a-z0-9]+", " ".join(one.name for one in pool.services).lower())
        stem = shortened("-".join(words), _LONGEST_NAME)
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        named[next(name for name in names if name not in named)] = pool
    return {"pools": [{"name": name} | _settings(pool) for name, pool in named.items()]}


def _settings(pool: Pool) -> Json:
    selection = {"nodeSelector": pool.labels, "nodeSelectorTerms": written(pool.terms)}
    settings: Json = {key: value for key, value in selection.items() if value}
    settings["tolerations"] = _tolerations(pool)
    for service in pool.services:
        for key, value in service.settings.items():
            if key != "tolerations" and settings.setdefault(key, value) != value:
                service.notes.warn(
                    f"where it shares a node with another plugin, {key} is "
                    f"{quoted(settings[key])} and not {quoted(value)}"
                )
    return settings | {"config": {"kinds": _kinds(pool)}}


def _tolerations(pool: Pool) -> list[Json]:
    """Even none are written, since the chart's default is to tolerate everything."""
    every: list[Json] = []
    for service in pool.services:
        every += [one for one in service.settings["tolerations"] if one not in every]
    for service in pool.services:
        if any(one not in service.settings["tolerations"] for one in every):
            service.notes.note(
                "where it shares a node with another plugin it gets that one's tolerations too, "
                "so its devices may appear on tainted nodes that it kept off"
            )
    return every


def _kinds(pool: Pool) -> Json:
    given: Json = {}
    for service in pool.services:
        given |= {key: value for key, value in service.kinds.items() if key not in given}
    kinds: Json = {}
    for key, settings in given.items():
        kind, _, entry = key.partition(".")
        kinds[kind] = [*kinds.get(kind, []), settings] if entry else settings
    return kinds | {key: {"enabled": False} for key in ON_BY_DEFAULT if key not in kinds}
