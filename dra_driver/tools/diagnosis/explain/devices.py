"""The devices in the cluster's ResourceSlices, and the claims to which they are allocated."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from kubernetes.utils.quantity import parse_quantity

from dra_driver.kube.claims import allocated
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.api_objects import attributes_of, full_name, name_of, status_of
from dra_driver.tools.diagnosis.explain.cel.selectors import matches_selector, selector_input
from dra_driver.tools.diagnosis.explain.nodes import matches_node_selector
from dra_driver.tools.diagnosis.requests import Subrequest
from dra_driver.tools.diagnosis.untyped_slices import DeviceGroup, Slice, is_complete, newest_pools

_UNLIMITED = 2**31


@dataclass(frozen=True, slots=True)
class Allocation:
    device: tuple[str, str, str]  # The driver, the pool and the device's name.
    holder: str
    consumed: Json | None  # None if the whole device is allocated.


@dataclass(frozen=True, eq=False)
class PublishedDevice:
    """One device, or several free ones that differ only in their names."""

    driver: str
    names: Sequence[str]
    fields: Json
    selector_input: str
    allocations: Sequence[Allocation]

    @property
    def taints(self) -> list[Json]:
        return self.fields.get("taints") or []

    @property
    def attributes(self) -> Json:
        return attributes_of(self.fields)

    def matches(self, selectors: Iterable[str]) -> bool:
        return all(matches_selector(selector, self.selector_input) for selector in selectors)

    def available_allocations(
        self, subrequest: Subrequest, *, ignore_allocations: bool = False
    ) -> int:
        """Return how many more allocations for the subrequest the device has capacity for.

        The result may be too high, but is never too low.
        """
        allocations = () if ignore_allocations or subrequest.admin_access else self.allocations
        capacity = self._unqualified(self.fields.get("capacity"))
        requested = self._unqualified(subrequest.capacity)
        if (
            any(allocation.consumed is None for allocation in allocations)
            or requested.keys() - capacity.keys()
        ):
            return 0
        shared = self.fields.get("allowMultipleAllocations")
        consumed = [self._unqualified(allocation.consumed) for allocation in allocations]
        limits = [_UNLIMITED if shared else 1]
        for name, entry in capacity.items():
            used = sum(parse_quantity(amounts.get(name, 0)) for amounts in consumed)
            consumed_each = (
                _consumed_capacity(entry, requested.get(name))
                if shared
                else parse_quantity(requested.get(name, 0))
            )
            if consumed_each:
                limits.append(int((parse_quantity(entry["value"]) - used) / consumed_each))
        return max(min(limits), 0) * len(self.names)

    def _unqualified(self, by_name: object) -> Json:
        """Remove the driver's own domain from capacity names, since that prefix is optional."""
        named: Json = by_name if isinstance(by_name, dict) else {}
        return {name.removeprefix(f"{self.driver}/"): value for name, value in named.items()}


def _consumed_capacity(capacity: Json, requested: str | None) -> Decimal:
    """Return the capacity that one allocation consumes, as its request policy rounds it."""
    policy, unsatisfiable = capacity.get("requestPolicy") or {}, Decimal("Infinity")
    if requested is None:
        return Decimal(parse_quantity(policy.get("default", capacity["value"])))
    amount: Decimal = parse_quantity(requested)
    if valid := policy.get("validValues"):
        return min(
            (value for value in map(parse_quantity, valid) if value >= amount),
            default=unsatisfiable,
        )
    limits = {key: parse_quantity(value) for key, value in (policy.get("validRange") or {}).items()}
    return (
        unsatisfiable
        if amount > limits.get("max", amount)
        else max(amount, limits.get("min", amount))
    )


class PublishedDevices:
    """The devices that the scheduler would consider.

    A pool counts only when all the slices of its newest generation exist.
    """

    def __init__(self, slices: Iterable[Slice], allocations: Iterable[Allocation] = ()) -> None:
        self.incomplete_nodes: set[str] = set()  # Nodes with a pool that lacks some of its slices.
        self._node_local: dict[str, list[PublishedDevice]] = defaultdict(list)
        self._multi_node: list[tuple[Json | None, PublishedDevice]] = []
        self._allocations: dict[tuple[str, str], dict[str, list[Allocation]]] = defaultdict(dict)
        for allocation in allocations:
            driver, pool_name, name = allocation.device
            self._allocations[driver, pool_name].setdefault(name, []).append(allocation)
        for pool in newest_pools(slices):
            if not is_complete(pool):
                self.incomplete_nodes.add(pool[0].node)
                continue
            for resource_slice in pool:
                for group in resource_slice.groups:
                    self._add(resource_slice, group)

    def driver_devices_on(self, node: str) -> list[PublishedDevice]:
        return [device for device in self._node_local.get(node, []) if device.driver == DRIVER]

    def accessible_from(self, node: Json) -> list[PublishedDevice]:
        multi_node = [
            device for selector, device in self._multi_node if matches_node_selector(node, selector)
        ]
        return [*self._node_local.get(name_of(node), []), *multi_node]

    def _add(self, resource_slice: Slice, group: DeviceGroup) -> None:
        driver, spec = resource_slice.driver, resource_slice.spec
        taken = self._allocations[driver, resource_slice.pool]
        serialized = selector_input(driver, group.fields)
        devices = [
            PublishedDevice(driver, [name], group.fields, serialized, taken[name])
            for name in group.names
            if name in taken
        ]
        if free := [name for name in group.names if name not in taken]:
            devices.append(PublishedDevice(driver, free, group.fields, serialized, ()))
        node_selection = group.fields if spec.get("perDeviceNodeSelection") else spec
        if node := node_selection.get("nodeName"):
            self._node_local[node] += devices
        else:
            self._multi_node += [(node_selection.get("nodeSelector"), device) for device in devices]


def allocations_of(claim: Json) -> list[Allocation]:
    namespace = claim["metadata"]["namespace"]
    users = [
        f"pod {namespace}/{user['name']}" for user in status_of(claim).get("reservedFor") or []
    ]
    return [
        Allocation(
            device=(result["driver"], result["pool"], result["device"]),
            holder=users[0] if users else f"claim {full_name(claim)}",
            consumed=result.get("consumedCapacity", {}) if result.get("shareID") else None,
        )
        for result in allocated(claim, "results")
        if not result.get("adminAccess")
    ]


def count_devices(devices: Iterable[PublishedDevice]) -> int:
    return sum(len(device.names) for device in devices)
