"""The devices in the cluster's ResourceSlices, and the claims to which they are allocated."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from kubernetes.utils.quantity import parse_quantity

from dra_driver.agent.dra.slices import fields_of
from dra_driver.infra.cluster.claims import allocated
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.api_objects import attributes_of, full_name, name_of, status_of
from dra_driver.tools.diagnosis.explain.cel.selectors import matches_selector, selector_input
from dra_driver.tools.diagnosis.explain.nodes import matches_node_selector
from dra_driver.tools.diagnosis.explain.requests import Subrequest

_UNLIMITED = 2**31


@dataclass(frozen=True)
class Allocation:
    holder: str
    consumed: Json | None  # None if the whole device is allocated.


@dataclass(frozen=True, eq=False)
class PublishedDevice:
    driver: str
    pool: str
    name: str
    fields: Json
    allocations: Sequence[Allocation]

    @property
    def taints(self) -> list[Json]:
        return self.fields.get("taints") or []

    @property
    def attributes(self) -> Json:
        return attributes_of(self.fields)

    @cached_property
    def _selector_input(self) -> str:
        return selector_input(self.driver, self.fields)

    def matches(self, selectors: Iterable[str]) -> bool:
        return all(matches_selector(selector, self._selector_input) for selector in selectors)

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
        return max(min(limits), 0)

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

    def __init__(self, slices: Iterable[Json], claims: Iterable[Json] = ()) -> None:
        self.incomplete_nodes: set[str] = set()  # Nodes with a pool that lacks some of its slices.
        self._node_local: dict[str, list[PublishedDevice]] = defaultdict(list)
        self._multi_node: list[tuple[Json | None, PublishedDevice]] = []
        allocations = _allocations_by_device(claims)
        for spec in self._complete_pool_specs(slices):
            for entry in spec.get("devices") or []:
                device_id = spec["driver"], spec["pool"]["name"], entry["name"]
                device = PublishedDevice(
                    *device_id, fields_of(entry), allocations.get(device_id, ())
                )
                node_selection = device.fields if spec.get("perDeviceNodeSelection") else spec
                if node_selection.get("nodeName"):
                    self._node_local[node_selection["nodeName"]].append(device)
                else:
                    self._multi_node.append((node_selection.get("nodeSelector"), device))

    def driver_devices_on(self, node: str) -> list[PublishedDevice]:
        return [device for device in self._node_local.get(node, []) if device.driver == DRIVER]

    def accessible_from(self, node: Json) -> list[PublishedDevice]:
        multi_node = [
            device for selector, device in self._multi_node if matches_node_selector(node, selector)
        ]
        return [*self._node_local.get(name_of(node), []), *multi_node]

    def _complete_pool_specs(self, slices: Iterable[Json]) -> Iterator[Json]:
        pools = defaultdict(list)
        for spec in (resource_slice["spec"] for resource_slice in slices):
            pools[spec["driver"], spec["pool"]["name"]].append(spec)
        for specs in pools.values():
            generation = max(spec["pool"].get("generation", 0) for spec in specs)
            newest = [spec for spec in specs if spec["pool"].get("generation", 0) == generation]
            if len(newest) == newest[0]["pool"]["resourceSliceCount"]:
                yield from newest
            else:
                self.incomplete_nodes.add(newest[0].get("nodeName", ""))


def _allocations_by_device(claims: Iterable[Json]) -> dict[tuple[str, str, str], list[Allocation]]:
    allocations = defaultdict(list)
    for claim in claims:
        status, namespace = status_of(claim), claim["metadata"]["namespace"]
        users = [f"pod {namespace}/{user['name']}" for user in status.get("reservedFor") or []]
        holder = users[0] if users else f"claim {full_name(claim)}"
        for result in allocated(claim, "results"):
            if not result.get("adminAccess"):
                consumed = result.get("consumedCapacity", {}) if result.get("shareID") else None
                device_id = result["driver"], result["pool"], result["device"]
                allocations[device_id].append(Allocation(holder, consumed))
    return allocations
