"""The devices in the cluster's ResourceSlices, and the claims that hold them.

A thousand nodes have over 200,000 slots, so devices that differ only in their names are kept once.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product

from msgspec.structs import replace

from dra_driver.kube.objects.dra import (
    AllocatedClaim,
    DeviceFields,
    DeviceTaintRule,
    ResourceSlice,
    SliceSpec,
)
from dra_driver.kube.objects.meta import NodeSelector, Taint
from dra_driver.model.names import DRIVER, UNHEALTHY_TAINT_KEY


@dataclass(frozen=True, eq=False, slots=True)
class DeviceGroup:
    """Devices that differ only in their names, as the slots of a shared device do."""

    fields: DeviceFields
    names: list[str]

    @property
    def attributes(self) -> dict[str, str | int | bool | None]:
        return {name: attribute.value for name, attribute in self.fields.attributes.items()}

    @property
    def is_unhealthy(self) -> bool:
        return any(taint.key == UNHEALTHY_TAINT_KEY for taint in self.fields.taints)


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


class RuleTaint(Taint, frozen=True):
    """One that no slice shows, since the scheduler adds it for a DeviceTaintRule."""

    rule: str = ""


class TaintRules:
    """The DeviceTaintRules that keep claims away."""

    def __init__(self, rules: Iterable[DeviceTaintRule]) -> None:
        self.unchecked: list[str] = []
        # By driver and pool, and then by device. None stands for any.
        self._taints: dict[tuple[str | None, str | None], dict[str | None, list[Taint]]] = {}
        for rule in (rule for rule in rules if rule.spec.taint.keeps_away):
            wanted, taint = rule.spec.device_selector, rule.spec.taint
            # With no selector it should match nothing, but matches everything in some schedulers:
            # kubernetes/kubernetes#141620.
            if wanted is None or wanted.device_class_name or wanted.selectors:
                self.unchecked.append(rule.name)
                continue
            added = RuleTaint(taint.key, taint.value, taint.effect, rule.name)
            by_device = self._taints.setdefault((wanted.driver, wanted.pool), {})
            by_device.setdefault(wanted.device, []).append(added)

    def applied_to(self, one: Slice) -> Slice:
        keys = product((one.spec.driver, None), (one.spec.pool.name, None))
        if not (matching := [self._taints[key] for key in keys if key in self._taints]):
            return one
        groups = []
        for group in one.groups:
            by_taints = defaultdict(list)
            for name in group.names:
                found = (it.get(device, ()) for it in matching for device in (name, None))
                by_taints[tuple(chain(group.fields.taints, *found))].append(name)
            for taints, names in by_taints.items():
                groups.append(DeviceGroup(replace(group.fields, taints=taints), names))
        return Slice(one.spec, groups)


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


@dataclass(frozen=True, slots=True)
class Holding:
    """One claim's hold on one device."""

    driver: str
    pool: str
    device: str
    holder: str
    consumed: Mapping[str, str] | None  # None if it has the whole device


def holdings_of(claim: AllocatedClaim) -> list[Holding] | None:
    """Admin access takes nothing away from others, and is left out."""
    users = claim.status.reserved_for
    kind = "PodGroup" if users and users[0].is_pod_group else "pod"
    holder = f"{kind} {claim.namespace}/{users[0].name}" if users else f"claim {claim.ref}"
    return [
        Holding(
            it.driver, it.pool, it.device, holder, it.consumed_capacity if it.share_id else None
        )
        for it in claim.allocated.results
        if not it.admin_access
    ] or None


@dataclass(frozen=True, eq=False, slots=True)
class PublishedDevice(DeviceGroup):
    """One device that is held, or a group of free ones."""

    driver: str
    holdings: Sequence[Holding]


class PublishedDevices:
    """The devices that the scheduler would consider: those of complete pools."""

    def __init__(self, slices: Iterable[Slice], holdings: Iterable[Holding]) -> None:
        self.incomplete_nodes: set[str] = set()  # Nodes with a pool that lacks some of its slices.
        self.local: dict[str, list[PublishedDevice]] = defaultdict(list)  # by node
        self.remote: list[tuple[NodeSelector | None, PublishedDevice]] = []
        held: dict[tuple[str, str], dict[str, list[Holding]]] = defaultdict(dict)
        for holding in holdings:
            held[holding.driver, holding.pool].setdefault(holding.device, []).append(holding)
        for pool in newest_pools(slices):
            if not is_complete(pool):
                self.incomplete_nodes.add(pool[0].spec.node_name)
                continue
            for one in pool:
                for group in one.groups:
                    self._add(one.spec, group, held[one.spec.driver, one.spec.pool.name])

    def ours_on(self, node: str) -> list[PublishedDevice]:
        return [device for device in self.local.get(node, []) if device.driver == DRIVER]

    def _add(self, spec: SliceSpec, group: DeviceGroup, held: Mapping[str, list[Holding]]) -> None:
        devices = [
            PublishedDevice(group.fields, [name], spec.driver, held[name])
            for name in group.names
            if name in held
        ]
        if free := [name for name in group.names if name not in held]:
            devices.append(PublishedDevice(group.fields, free, spec.driver, ()))
        reach = group.fields if spec.per_device_node_selection else spec
        if reach.node_name:
            self.local[reach.node_name] += devices
        else:
            self.remote += [(reach.node_selector, device) for device in devices]
