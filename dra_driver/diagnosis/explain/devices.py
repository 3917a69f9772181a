"""The devices in the cluster's slices, and the claims that hold them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from kubernetes.utils.quantity import parse_quantity

from dra_driver.cluster.claims import allocated
from dra_driver.cluster.slices import fields_of
from dra_driver.diagnosis.api_objects import attributes_of, full_name, name_of, status_of
from dra_driver.diagnosis.explain.cel.selectors import selects, view_of
from dra_driver.diagnosis.explain.nodes import fits_selector
from dra_driver.diagnosis.explain.requests import Subrequest
from dra_driver.model.names import DRIVER, Json

_UNLIMITED = 2**31


@dataclass(frozen=True)
class Hold:
    holder: str
    consumed: Json | None  # None: the whole device


@dataclass(frozen=True, eq=False)
class PublishedDevice:
    driver: str
    pool: str
    name: str
    fields: Json
    holds: Sequence[Hold]

    @property
    def taints(self) -> list[Json]:
        return self.fields.get("taints") or []

    @property
    def attributes(self) -> Json:
        return attributes_of(self.fields)

    @cached_property
    def _view(self) -> str:
        return view_of(self.driver, self.fields)

    def meets(self, selectors: Iterable[str]) -> bool:
        return all(selects(selector, self._view) for selector in selectors)

    def room(self, subrequest: Subrequest, *, if_free: bool = False) -> int:
        """How many more times the device could meet the subrequest. Never too low."""
        holds = () if if_free or subrequest.admin else self.holds
        capacity = self._unqualified(self.fields.get("capacity"))
        asked = self._unqualified(subrequest.capacity)
        if any(hold.consumed is None for hold in holds) or asked.keys() - capacity.keys():
            return 0
        shared = self.fields.get("allowMultipleAllocations")
        consumed = [self._unqualified(hold.consumed) for hold in holds]
        times = [_UNLIMITED if shared else 1]
        for name, entry in capacity.items():
            used = sum(parse_quantity(amounts.get(name, 0)) for amounts in consumed)
            share = _share(entry, asked.get(name)) if shared else parse_quantity(asked.get(name, 0))
            if share:
                times.append(int((parse_quantity(entry["value"]) - used) / share))
        return max(min(times), 0)

    def _unqualified(self, by_name: object) -> Json:
        """A capacity of the device's own driver may be named with that prefix or without."""
        named: Json = by_name if isinstance(by_name, dict) else {}
        return {name.removeprefix(f"{self.driver}/"): value for name, value in named.items()}


def _share(capacity: Json, asked: str | None) -> Decimal:
    """What one allocation takes, as the capacity's policy rounds it."""
    policy, refused = capacity.get("requestPolicy") or {}, Decimal("Infinity")
    if asked is None:
        return Decimal(parse_quantity(policy.get("default", capacity["value"])))
    amount: Decimal = parse_quantity(asked)
    if valid := policy.get("validValues"):
        return min((one for one in map(parse_quantity, valid) if one >= amount), default=refused)
    limits = {key: parse_quantity(one) for key, one in (policy.get("validRange") or {}).items()}
    return refused if amount > limits.get("max", amount) else max(amount, limits.get("min", amount))


class Devices:
    """Those that the scheduler would consider: a pool counts once its newest slices are all in."""

    def __init__(self, slices: Iterable[Json], claims: Iterable[Json] = ()) -> None:
        self.incomplete: set[str] = set()  # the nodes with a pool that lacks some of its slices
        self._local: dict[str, list[PublishedDevice]] = defaultdict(list)
        self._roaming: list[tuple[Json | None, PublishedDevice]] = []
        holds = _holds(claims)
        for spec in self._current(slices):
            for entry in spec.get("devices") or []:
                names = spec["driver"], spec["pool"]["name"], entry["name"]
                device = PublishedDevice(*names, fields_of(entry), holds.get(names, ()))
                reach = device.fields if spec.get("perDeviceNodeSelection") else spec
                if reach.get("nodeName"):
                    self._local[reach["nodeName"]].append(device)
                else:
                    self._roaming.append((reach.get("nodeSelector"), device))

    def ours_on(self, node: str) -> list[PublishedDevice]:
        return [device for device in self._local.get(node, []) if device.driver == DRIVER]

    def reached_from(self, node: Json) -> list[PublishedDevice]:
        roaming = [device for selector, device in self._roaming if fits_selector(node, selector)]
        return [*self._local.get(name_of(node), []), *roaming]

    def _current(self, slices: Iterable[Json]) -> Iterator[Json]:
        pools = defaultdict(list)
        for spec in (one["spec"] for one in slices):
            pools[spec["driver"], spec["pool"]["name"]].append(spec)
        for specs in pools.values():
            generation = max(spec["pool"].get("generation", 0) for spec in specs)
            newest = [spec for spec in specs if spec["pool"].get("generation", 0) == generation]
            if len(newest) == newest[0]["pool"]["resourceSliceCount"]:
                yield from newest
            else:
                self.incomplete.add(newest[0].get("nodeName", ""))


def _holds(claims: Iterable[Json]) -> dict[tuple[str, str, str], list[Hold]]:
    holds = defaultdict(list)
    for claim in claims:
        status, namespace = status_of(claim), claim["metadata"]["namespace"]
        users = [f"pod {namespace}/{user['name']}" for user in status.get("reservedFor") or []]
        holder = users[0] if users else f"claim {full_name(claim)}"
        for result in allocated(claim, "results"):
            if not result.get("adminAccess"):
                consumed = result.get("consumedCapacity", {}) if result.get("shareID") else None
                names = result["driver"], result["pool"], result["device"]
                holds[names].append(Hold(holder, consumed))
    return holds
