"""ResourceSlices in a compact form, because a thousand nodes have over 200,000 slots."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dra_driver.kube.objects.dra import DeviceFields, ResourceSlice, SliceSpec


@dataclass(frozen=True, slots=True)
class DeviceGroup:
    """Devices that differ only in their names, as the slots of a shared device do."""

    fields: DeviceFields
    names: list[str]

    @property
    def attributes(self) -> dict[str, str | int | bool | None]:
        return {name: attribute.value for name, attribute in self.fields.attributes.items()}


@dataclass(frozen=True, slots=True)
class Slice:
    spec: SliceSpec  # without its devices
    groups: Sequence[DeviceGroup]

    @classmethod
    def of(cls, stored: ResourceSlice) -> "Slice":
        groups: list[DeviceGroup] = []
        for device in stored.spec.devices or ():
            name, fields = sys.intern(device.name), replace(device, name="").fields
            for group in reversed(groups):
                if group.fields == fields:
                    group.names.append(name)
                    break
            else:
                groups.append(DeviceGroup(fields, [name]))
        return cls(replace(stored.spec, devices=None), groups)


def newest_pools(slices: Iterable[Slice]) -> Iterator[list[Slice]]:
    """Yield each pool's slices of its newest generation."""
    pools = defaultdict(list)
    for one in slices:
        pools[one.spec.driver, one.spec.pool.name].append(one)
    for pool in pools.values():
        newest = max(one.spec.pool.generation for one in pool)
        yield [one for one in pool if one.spec.pool.generation == newest]


def is_complete(pool: Sequence[Slice]) -> bool:
    """The scheduler skips a pool that lacks some of its slices."""
    return len(pool) == pool[0].spec.pool.resource_slice_count
