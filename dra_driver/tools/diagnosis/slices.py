"""Reads ResourceSlices into a compact form. A thousand nodes have over 200,000 slots."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dra_driver.agent.dra.slices import fields_of
from dra_driver.model.names import Json


@dataclass(frozen=True, slots=True)
class DeviceGroup:
    """Devices that differ only in their names, as the slots of a shared device do."""

    fields: Json
    names: list[str]


@dataclass(frozen=True, slots=True)
class Slice:
    driver: str
    pool: str
    spec: Json  # without its devices
    groups: list[DeviceGroup]

    @classmethod
    def of(cls, resource_slice: Json) -> "Slice":
        spec = resource_slice["spec"]
        groups: list[DeviceGroup] = []
        for entry in spec.pop("devices", None) or []:
            name, fields = sys.intern(entry.pop("name")), fields_of(entry)
            for group in groups:
                if group.fields == fields:
                    group.names.append(name)
                    break
            else:
                groups.append(DeviceGroup(fields, [name]))
        return cls(spec["driver"], spec["pool"]["name"], spec, groups)

    @property
    def node(self) -> str:
        return str(self.spec.get("nodeName", ""))

    @property
    def generation(self) -> int:
        return int(self.spec["pool"].get("generation", 0))


def newest_pools(slices: Iterable[Slice]) -> Iterator[list[Slice]]:
    """Yield each pool's slices of its newest generation."""
    pools = defaultdict(list)
    for resource_slice in slices:
        pools[resource_slice.driver, resource_slice.pool].append(resource_slice)
    for pool in pools.values():
        newest = max(resource_slice.generation for resource_slice in pool)
        yield [resource_slice for resource_slice in pool if resource_slice.generation == newest]


def is_complete(pool: list[Slice]) -> bool:
    """The scheduler skips a pool that lacks some of its slices."""
    return bool(len(pool) == pool[0].spec["pool"]["resourceSliceCount"])
