"""Why a node can't meet a pod's DRA requests.

Each finding is one that the scheduler can't get past. What is not weighed here, such as constraints
and counters, can only hold the pod back further, so it never makes a finding wrong.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from dra_driver.cluster.slices import UNHEALTHY_TAINT
from dra_driver.diagnosis.api_objects import name_of
from dra_driver.diagnosis.explain.cel.dialect import CannotEvaluateError, MissingKeyError
from dra_driver.diagnosis.explain.devices import PublishedDevice
from dra_driver.diagnosis.explain.findings import TAKEN_FIX, Cause, Finding
from dra_driver.diagnosis.explain.kind_matching import kinds_requested
from dra_driver.diagnosis.explain.nodes import allocatable, untolerated
from dra_driver.diagnosis.explain.requests import Request, Subrequest, expressions
from dra_driver.diagnosis.explain.supply import Supply
from dra_driver.kinds.known import KnownKind
from dra_driver.model.errors import quoted
from dra_driver.model.names import Json
from dra_driver.model.wording import excerpt, first_few


def dra_obstacles(supply: Supply, node: Json, requests: Sequence[Request]) -> Iterator[Finding]:
    """One for each request that the node can meet in none of its ways."""
    fits = [[_Fit(supply, node, way) for way in request] for request in requests]
    without_alternatives = [ways[0] for ways in fits if len(ways) == 1]
    for ways in fits:
        found = [obstacle for fit in ways if (obstacle := fit.obstacle(without_alternatives))]
        if len(found) == len(ways):
            yield next((one for one in found if one.cause == Cause.UNKNOWN), found[0])


@dataclass(eq=False)
class _Fit:
    """One subrequest, against the devices that one node can reach."""

    supply: Supply
    node: Json
    asked: Subrequest

    @cached_property
    def in_class(self) -> list[PublishedDevice]:
        selectors = expressions((self.supply.classes or {})[self.asked.device_class])
        reached = self.supply.devices.reached_from(self.node) if self.supply.devices else []
        return [device for device in reached if device.meets(selectors)]

    @cached_property
    def selected(self) -> list[PublishedDevice]:
        return [device for device in self.in_class if device.meets(self.asked.selectors)]

    @cached_property
    def matching(self) -> list[PublishedDevice]:
        """Those that would do, if they were free."""
        return [device for device in self.selected if device.room(self.asked, if_free=True)]

    def obstacle(self, competitors: Sequence["_Fit"]) -> Finding | None:
        if self.supply.devices is None or self.supply.classes is None:
            return Finding(Cause.UNKNOWN, "you may not list the cluster's devices")
        selector = f"a selector for {self.asked.label}"
        try:
            if not self.in_class:
                return self._absence()
            if not self.matching:
                return self._mismatch()
        except MissingKeyError as key:
            return Finding(
                Cause.SELECTOR_ERROR,
                f'{selector} reads "{key}", which a device on {name_of(self.node)} lacks',
                "correct the name, or test for it first with has()",
            )
        except CannotEvaluateError as why:
            return Finding(Cause.UNKNOWN, f"{selector} was not evaluated: {why}")
        return self._shortage(self._demand(competitors))

    def _kinds(self) -> list[KnownKind]:
        known = self.supply.agents.kinds(name_of(self.node))
        return kinds_requested([self.asked], self.supply.classes, known)

    def _absence(self) -> Finding:
        supply, node, kinds = self.supply, name_of(self.node), self._kinds()
        what = f'device of class "{self.asked.device_class}"'
        if kinds and (trouble := supply.agent_trouble(node)):
            return trouble
        if supply.devices and node in supply.devices.incomplete:
            return Finding(
                Cause.NOT_OFFERED,
                f"the scheduler skips the devices of {node}, as some of its slices are missing",
                f"run {supply.agents.command_on(node, 'doctor')}",
            )
        offered = allocatable(self.node)
        served = [name for kind in kinds for name in kind.classic_names if offered[name]]
        if served and supply.agents.route(node, kinds) == "classic":
            return Finding(
                Cause.CLASSIC_ONLY,
                f"{node} serves each {what} on the classic route alone",
                f"ask for {served[0]} in the container's limits, "
                f"or set `serve: dra` in kinds.{kinds[0].key}",
            )
        if supply.agents.ill_health(node, kinds):
            return supply.unhealthy(node, f"every {what} on {node} is unhealthy", kinds)
        return supply.not_offered(node, what, kinds)

    def _mismatch(self) -> Finding:
        asked = self.asked
        if self.selected:
            wanted = f"has capacity {', '.join(map('='.join, asked.capacity.items()))}"
        else:
            unmet = [one for one in asked.selectors if not _any_meets(self.in_class, one)]
            wanted = f"matches `{excerpt(' && '.join(unmet or asked.selectors))}`"
        problem = f'no device of class "{asked.device_class}" on {name_of(self.node)} {wanted}'
        if offered := first_few(filter(None, (_described(one, wanted) for one in self.in_class))):
            problem += f": its devices have {offered}"
        fix = f"change {asked.label}, or add a node with such a device"
        return Finding(Cause.NO_MATCH, problem, fix)

    def _shortage(self, need: int) -> Finding | None:
        asked, matching, node = self.asked, self.matching, name_of(self.node)
        barred = {device: untolerated(device.taints, asked.tolerations) for device in matching}
        rooms = {device: device.room(asked) for device in matching}
        if asked.count is None:
            rooms = {device: min(room, 1) for device, room in rooms.items()}
        free = sum(room for device, room in rooms.items() if not barred[device])
        what = f'matching devices of class "{asked.device_class}" on {node}'
        if asked.count and len(matching) < asked.count <= free:
            return Finding(
                Cause.TOO_FEW,
                f"{asked.label} needs {asked.count} distinct {what}, which has {len(matching)}",
                "to share one device several times, make that many requests for one",
            )
        if free >= need:
            return None
        if need > (total := sum(device.room(asked, if_free=True) for device in matching)):
            problem = f"the pod needs {need} {what}, and there is room for {total} in all"
            return Finding(Cause.TOO_FEW, problem, "ask for fewer, or add a node that has more")
        if sum(rooms.values()) < need:
            holders = first_few(hold.holder for device in matching for hold in device.holds)
            problem = f"the {what} are taken ({free} free, {need} needed), by {holders}"
            return Finding(Cause.TAKEN, problem, TAKEN_FIX)
        taints = {key for keys in barred.values() for key in keys}
        names = first_few(device.name for device in matching if barred[device])
        if UNHEALTHY_TAINT["key"] in taints:
            problem = f"of the {what}, these are unhealthy: {names}"
            return self.supply.unhealthy(node, problem, self._kinds())
        problem = f"of the {what}, these are tainted with {first_few(taints)}: {names}"
        fix = f"remove the taint, or tolerate it in {asked.label}"
        return Finding(Cause.DEVICE_TAINT, problem, fix)

    @property
    def count(self) -> int:
        return self.asked.count or len(self.matching)

    def _demand(self, competitors: Sequence["_Fit"]) -> int:
        """Its own, and that of the pod's other requests which have only these same devices."""
        if self.asked.count is None or self.asked.admin:
            return self.count
        return self.count + sum(other.count for other in competitors if self._shares_with(other))

    def _shares_with(self, other: "_Fit") -> bool:
        ours, theirs = self.asked, other.asked
        alike = theirs.capacity == ours.capacity and theirs.tolerations == ours.tolerations
        if other is self or theirs.admin or not alike:
            return False
        try:
            return bool(other.matching) and set(other.matching) <= set(self.matching)
        except (CannotEvaluateError, MissingKeyError):
            return False  # that request has its own finding


def _any_meets(devices: Sequence[PublishedDevice], selector: str) -> bool:
    try:
        return any(device.meets([selector]) for device in devices)
    except (CannotEvaluateError, MissingKeyError):
        return True  # an earlier selector keeps the scheduler from this one


def _described(device: PublishedDevice, asked: str) -> str:
    """Those of the device's values that the request mentions."""
    capacity = {name: one["value"] for name, one in (device.fields.get("capacity") or {}).items()}
    words = set(re.findall(r"\w+", asked))
    values = (device.attributes | capacity).items()
    return " ".join(
        f"{name}={quoted(value)}" for name, value in values if name.rpartition("/")[2] in words
    )
