"""Reads ResourceSlices into a compact form. A thousand nodes have over 200,000 slots."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from msgspec import Raw
from msgspec.json import Decoder, encode

from dra_driver.agent.dra.slices import fields_of
from dra_driver.model.names import Json

_Unparsed = dict[str, Raw]  # An object whose values are still JSON text.


_parse_devices = Decoder(list[_Unparsed] | None).decode
_parse_value = Decoder().decode


@dataclass(frozen=True, slots=True)
class DeviceGroup:
    """Devices that differ only in their names, as the slots of a shared device do."""

    fields: Json
    names: Sequence[str]


@dataclass(frozen=True, slots=True)
class Slice:
    driver: str
    pool: str
    spec: Json  # without its devices
    groups: Sequence[DeviceGroup]

    @classmethod
    def of(cls, resource_slice: Json) -> "Slice":
        spec = dict(resource_slice["spec"])
        groups = _group(encode(spec.pop("devices", None)))
        return cls(spec["driver"], spec["pool"]["name"], spec, groups)

    @property
    def node(self) -> str:
        return str(self.spec.get("nodeName", ""))

    @property
    def generation(self) -> int:
        return int(self.spec["pool"].get("generation", 0))


@lru_cache(maxsize=32)  # Nodes with the same hardware and config publish the same slots.
def _group(devices: bytes) -> Sequence[DeviceGroup]:
    """Compare the devices as text, so that only one of each group has to be parsed."""
    groups: list[tuple[_Unparsed, list[str]]] = []
    for device in _parse_devices(devices) or []:
        name = sys.intern(_parse_value(device.pop("name")))
        for fields, names in groups:
            if fields == device:
                names.append(name)
                break
        else:
            groups.append((device, [name]))
    return [DeviceGroup(fields_of(_parse_fields(fields)), names) for fields, names in groups]


def _parse_fields(fields: _Unparsed) -> Json:
    return {key: _parse_value(text) for key, text in fields.items()}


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
