"""Devices as ResourceSlices. Nothing here talks to the API server."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import itemgetter

from dra_driver.kube.own_node import DEFAULT_PODS
from dra_driver.model.claims import Result
from dra_driver.model.devices import (
    MAX_SLOTS,
    NUMA_NODE,
    Device,
    Shared,
    device_of_slot,
    slot_names,
    typed_attribute,
)
from dra_driver.model.errors import first_few
from dra_driver.model.names import UNHEALTHY_TAINT_KEY, Json
from dra_driver.model.quantities import as_quantity

_UNHEALTHY_TAINT = {"key": UNHEALTHY_TAINT_KEY, "effect": "NoSchedule"}
_MAX_ATTRIBUTES_AND_CAPACITIES = 32
_MAX_DEVICES = 128
_MAX_DEVICES_WITH_TAINTS = 64
_MAX_DEVICES_IN_A_CLAIM = 32


@dataclass(frozen=True)
class SliceFeatures:
    """How devices are written for one cluster and node."""

    version: str = "v1"
    shares: bool = False  # the cluster keeps allowMultipleAllocations and capacity policies
    taints: bool = False  # the cluster keeps device taints
    pods: int = DEFAULT_PODS
    short_slices: bool = True  # the scheduler survives a slice with fewer devices than a request

    def slots(self, shared: Shared) -> int:
        return min(shared.slots or self.pods, MAX_SLOTS)

    def names(self, device: Device) -> list[str]:
        """The names under which the scheduler sees the device."""
        if device.shared is None or self.shares:
            return [device.name]
        return slot_names(device.name, self.slots(device.shared))


def device_lists(devices: Iterable[Device], features: SliceFeatures) -> list[list[Json]]:
    """The `devices` of each slice in the pool. An unhealthy one is tainted, or else left out."""
    offered = [device for device in devices if features.taints or not device.problem]
    tainted = any(device.problem for device in offered)
    size = _MAX_DEVICES_WITH_TAINTS if tainted else _MAX_DEVICES
    listed = _spread([list(_listed(device, features)) for device in offered])
    starts = list(range(0, len(listed), size))
    if len(starts) > 1 and not features.short_slices:
        # A pool's only slice may be short: a request runs out of devices before it overruns that.
        starts[-1] = min(starts[-1], len(listed) - _MAX_DEVICES_IN_A_CLAIM)
    return [listed[start:end] for start, end in pairwise([*starts, len(listed)])]


def _spread(groups: list[list[Json]]) -> list[Json]:
    """Each device's slots, spaced evenly through the pool.

    For every pod and node, the scheduler takes the slices in no set order and runs CEL on each free
    device until one matches. A long run of another kind's slots would be most of its work.
    """
    placed = [(n / len(group), device) for group in groups for n, device in enumerate(group)]
    return [device for _, device in sorted(placed, key=itemgetter(0))]


def fields_of(device: Json) -> Json:
    """A device's fields, which v1beta1 alone nests under `basic`."""
    fields: Json = device.get("basic", device)
    return fields


def as_written(listed: list[Json]) -> list[Json]:
    """A stored slice's devices, less the time that the API server adds to each taint."""
    for device in listed:
        for taint in fields_of(device).get("taints", []):
            taint.pop("timeAdded", None)
    return listed


def _listed(device: Device, features: SliceFeatures) -> Iterator[Json]:
    attributes = {"kind": device.kind, **device.attributes}
    fields: Json = {
        "attributes": {key: typed_attribute(value) for key, value in attributes.items()}
    }
    capacity: Json = {key: {"value": as_quantity(value)} for key, value in device.capacity.items()}
    if device.shared and features.shares:
        fields["allowMultipleAllocations"] = True
        # A request that names no amount takes all of a capacity, unless a default says otherwise.
        for amount in capacity.values():
            amount["requestPolicy"] = {"default": "0", "validValues": ["0"]}
        capacity["slots"] = {
            "value": as_quantity(features.slots(device.shared)),
            "requestPolicy": {"default": "1", "validValues": ["1"]},
        }
    has_room = len(attributes) + len(capacity) < _MAX_ATTRIBUTES_AND_CAPACITIES
    if device.numa_node is not None and has_room:
        fields["attributes"][NUMA_NODE] = typed_attribute(device.numa_node)
    if capacity:
        fields["capacity"] = capacity
    if device.problem:
        fields["taints"] = [_UNHEALTHY_TAINT]
    for name in features.names(device):
        yield {"name": name, **({"basic": fields} if features.version == "v1beta1" else fields)}


def fewer_slots_note(devices: Iterable[str]) -> str:
    names = first_few(devices)
    return f"fewer slots of {names} are published until the claims that hold earlier slots end"


def within_limits(
    devices: Sequence[Device], features: SliceFeatures, allocated: Iterable[Result]
) -> list[Device]:
    """Return the devices with only the slots that may be published. Some may be left with none.

    The scheduler counts only the claims that hold a name in today's slices. A claim may hold
    another: a slot above a count that was since lowered, or a name from before consumable capacity
    was turned on or off. The node publishes fewer slots for as long as such claims last.
    """
    held = Counter(result.device for result in allocated if not result.admin_access)
    limited = []
    for device in devices:
        if device.shared is None:
            limited.append(device)
        elif slots := _slots_to_publish(device.name, device.shared, features, held):
            is_whole = slots == features.slots(device.shared)
            limited.append(device if is_whole else replace(device, shared=Shared(slots)))
    return limited


def _slots_to_publish(
    device: str, shared: Shared, features: SliceFeatures, held: Counter[str]
) -> int:
    """Return the most slots with which the limit holds, even if every one of them is taken."""
    limit = features.slots(shared)
    slot_holders = sum(count for name, count in held.items() if device_of_slot(name) == device)
    if features.shares:
        return max(limit - slot_holders, 0)
    most, unseen_holders = 0, slot_holders + held[device]
    for count, name in enumerate(slot_names(device, limit), start=1):
        unseen_holders -= held[name]
        if count + unseen_holders <= limit:
            most = count
    return most
