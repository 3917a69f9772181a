"""Why a node can't meet a pod's DRA requests.

Each finding is one that the scheduler can't get past. What is not weighed here, such as constraints
and counters, can only hold the pod back further, so it never makes a finding wrong.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from dra_driver.cluster.slices import UNHEALTHY_TAINT
from dra_driver.diagnosis.api_objects import name_of
from dra_driver.diagnosis.explain.cel.dialect import BeyondUsError, MissingKeyError
from dra_driver.diagnosis.explain.devices import Published
from dra_driver.diagnosis.explain.findings import TAKEN_FIX, Cause, Finding
from dra_driver.diagnosis.explain.kind_matching import kinds_requested
from dra_driver.diagnosis.explain.nodes import allocatable, untolerated
from dra_driver.diagnosis.explain.requests import Request, Wish, expressions
from dra_driver.diagnosis.explain.supply import Supply
from dra_driver.diagnosis.wording import excerpt, first_few
from dra_driver.kinds.known import KnownKind
from dra_driver.model.errors import quoted
from dra_driver.model.names import Json


class DraFit:
    def __init__(self, supply: Supply, node: Json, requests: Sequence[Request]) -> None:
        self._supply, self._node, self._requests = supply, node, requests
        self._name = name_of(node)
        self._devices = supply.devices.reached_from(node) if supply.devices else []
        self._matches: dict[Wish, list[Published]] = {}

    def obstacles(self) -> Iterator[Finding]:
        for request in self._requests:
            found = [obstacle for wish in request if (obstacle := self._obstacle(wish))]
            if len(found) == len(request):
                yield min(found, key=lambda obstacle: obstacle.cause != Cause.UNKNOWN)

    def _obstacle(self, wish: Wish) -> Finding | None:
        if self._supply.devices is None or self._supply.classes is None:
            return Finding(Cause.UNKNOWN, "you may not list the cluster's devices")
        try:
            if not (in_class := self._in_class(wish)):
                return self._absence(wish)
            if not (matching := self._matching(wish)):
                return self._mismatch(wish, in_class)
        except MissingKeyError as key:
            return Finding(
                Cause.SELECTOR_ERROR,
                f'a selector for {wish.label} reads "{key}", which a device on {self._name} lacks',
                "correct the name, or test for it first with has()",
            )
        except BeyondUsError as why:
            return Finding(Cause.UNKNOWN, f"a selector for {wish.label} was not evaluated: {why}")
        return self._shortage(wish, matching)

    def _class(self, wish: Wish) -> Json:
        return (self._supply.classes or {})[wish.device_class]

    def _in_class(self, wish: Wish) -> list[Published]:
        selectors = expressions(self._class(wish))
        return [device for device in self._devices if device.meets(selectors)]

    def _matching(self, wish: Wish) -> list[Published]:
        if wish not in self._matches:
            selected = (device for device in self._in_class(wish) if device.meets(wish.selectors))
            self._matches[wish] = [device for device in selected if device.room(wish, if_free=True)]
        return self._matches[wish]

    def _kinds(self, wish: Wish) -> list[KnownKind]:
        return kinds_requested([wish], self._supply.classes, self._supply.agents.kinds(self._name))

    def _absence(self, wish: Wish) -> Finding:
        supply, node, kinds = self._supply, self._name, self._kinds(wish)
        what = f'device of class "{wish.device_class}"'
        if kinds and (trouble := supply.agent_trouble(node)):
            return trouble
        if supply.devices and node in supply.devices.incomplete:
            problem = (
                f"the scheduler skips the devices of {node}, as some of its slices are missing"
            )
            return Finding(Cause.NOT_OFFERED, problem, f"run {supply.agents.ask(node, 'doctor')}")
        served = [name for kind in kinds for name in kind.classic_names]
        served = [name for name in served if allocatable(self._node)[name]]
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

    def _mismatch(self, wish: Wish, in_class: Sequence[Published]) -> Finding:
        unmet = [one for one in wish.selectors if not _any_meets(in_class, one)] or wish.selectors
        selected = any(device.meets(wish.selectors) for device in in_class)
        amounts = ", ".join(map("=".join, wish.capacity.items()))
        asked = (
            f"has capacity {amounts}" if selected else f"matches `{excerpt(' && '.join(unmet))}`"
        )
        offered = first_few(filter(None, (_described(device, asked) for device in in_class)))
        return Finding(
            Cause.NO_MATCH,
            f'no device of class "{wish.device_class}" on {self._name} {asked}'
            + (f": its devices have {offered}" if offered else ""),
            f"change {wish.label}, or add a node with such a device",
        )

    def _shortage(self, wish: Wish, matching: Sequence[Published]) -> Finding | None:
        barred = {device: untolerated(device.taints, wish.tolerations) for device in matching}
        rooms = {device: device.room(wish) for device in matching}
        if wish.count is None:
            rooms = {device: min(room, 1) for device, room in rooms.items()}
        need = self._demand(wish, matching)
        free = sum(room for device, room in rooms.items() if not barred[device])
        what = f'matching devices of class "{wish.device_class}" on {self._name}'
        if free >= (wish.count or 0) > len(matching):
            problem = f"{wish.label} needs {wish.count} distinct {what}, which has {len(matching)}"
            fix = "to share one device several times, make that many requests for one"
            return Finding(Cause.TOO_FEW, problem, fix)
        if free >= need:
            return None
        if need > (total := sum(device.room(wish, if_free=True) for device in matching)):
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
            return self._supply.unhealthy(self._name, problem, self._kinds(wish))
        problem = f"of the {what}, these are tainted with {first_few(taints)}: {names}"
        return Finding(
            Cause.DEVICE_TAINT, problem, f"remove the taint, or tolerate it in {wish.label}"
        )

    def _demand(self, wish: Wish, matching: Sequence[Published]) -> int:
        """With the pod's other requests that have only these same devices to draw on."""
        if wish.count is None or wish.admin:
            return wish.count or len(matching)
        need = wish.count
        for other, *alternatives in self._requests:
            if other is wish or alternatives or other.admin or other.capacity != wish.capacity:
                continue
            with suppress(BeyondUsError, MissingKeyError):  # that request has its own finding
                theirs = set(self._matching(other))
                if theirs and theirs <= set(matching) and other.tolerations == wish.tolerations:
                    need += other.count or len(theirs)
        return need


def _any_meets(devices: Sequence[Published], selector: str) -> bool:
    try:
        return any(device.meets([selector]) for device in devices)
    except (BeyondUsError, MissingKeyError):
        return True  # an earlier selector keeps the scheduler from this one


def _described(device: Published, asked: str) -> str:
    """Those of the device's values that the request mentions."""
    capacity = {name: one["value"] for name, one in (device.fields.get("capacity") or {}).items()}
    words = set(re.findall(r"\w+", asked))
    values = (device.attributes | capacity).items()
    return " ".join(
        f"{name}={quoted(value)}" for name, value in values if name.rpartition("/")[2] in words
    )
