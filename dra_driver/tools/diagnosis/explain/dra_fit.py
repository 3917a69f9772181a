"""Checks whether a node can satisfy a pod's DRA requests.

Each finding is a reason for which the scheduler must reject the node. Constraints and counters are
not checked. They can only reject more nodes, so leaving them out never makes a finding wrong.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dra_driver.agent.dra.slices import UNHEALTHY_TAINT
from dra_driver.domains.spec import ARTIFACTS_ATTRIBUTE, NETWORK_ATTRIBUTE, selector_for
from dra_driver.model.errors import excerpt, first_few, quoted
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import name_of
from dra_driver.tools.diagnosis.explain.cel.evaluator import CannotEvaluateError, MissingKeyError
from dra_driver.tools.diagnosis.explain.devices import PublishedDevice, count_devices
from dra_driver.tools.diagnosis.explain.findings import TAKEN_FIX, Cause, Finding
from dra_driver.tools.diagnosis.explain.hypervisors import other_hypervisor_finding, probing_fix
from dra_driver.tools.diagnosis.explain.kind_matching import kinds_requested
from dra_driver.tools.diagnosis.explain.nodes import allocatable, untolerated_taints
from dra_driver.tools.diagnosis.explain.slot_features import missing_feature_finding
from dra_driver.tools.diagnosis.explain.snapshot import ClusterSnapshot
from dra_driver.tools.diagnosis.known_kinds import KnownKind
from dra_driver.tools.diagnosis.requests import Request, Subrequest, expressions


def check_dra_fit(
    snapshot: ClusterSnapshot, node: Json, requests: Sequence[Request]
) -> Iterator[Finding]:
    """Yield a finding for each request for which the node can satisfy no subrequest."""
    fits = [
        [_SubrequestFit(snapshot, node, subrequest) for subrequest in request]
        for request in requests
    ]
    without_alternatives = [alternatives[0] for alternatives in fits if len(alternatives) == 1]
    for alternatives in fits:
        findings = [finding for fit in alternatives if (finding := fit.check(without_alternatives))]
        if len(findings) == len(alternatives):
            unknown = (finding for finding in findings if finding.cause == Cause.UNKNOWN)
            yield next(unknown, findings[0])


@dataclass(eq=False)
class _SubrequestFit:
    """Compares one subrequest with the devices that one node can access."""

    snapshot: ClusterSnapshot
    node: Json
    subrequest: Subrequest

    @cached_property
    def in_class(self) -> list[PublishedDevice]:
        selectors = expressions((self.snapshot.classes or {})[self.subrequest.device_class])
        devices = self.snapshot.devices
        accessible = devices.accessible_from(self.node) if devices else []
        return [device for device in accessible if device.matches(selectors)]

    @cached_property
    def selected(self) -> list[PublishedDevice]:
        return [device for device in self.in_class if device.matches(self.subrequest.selectors)]

    @cached_property
    def matching(self) -> list[PublishedDevice]:
        """The devices that would satisfy the subrequest if they were not allocated."""
        return [
            device
            for device in self.selected
            if device.available_allocations(self.subrequest, ignore_allocations=True)
        ]

    def check(self, competitors: Sequence["_SubrequestFit"]) -> Finding | None:
        if self.snapshot.devices is None or self.snapshot.classes is None:
            return Finding(Cause.UNKNOWN, "you may not list the cluster's devices")
        selector = f"a selector for {self.subrequest.label}"
        try:
            if not self.in_class:
                return self._no_device_finding()
            if not self.matching:
                return self._no_match_finding()
        except MissingKeyError as key:
            return Finding(
                Cause.SELECTOR_ERROR,
                f'{selector} reads "{key}", which a device on {name_of(self.node)} lacks',
                probing_fix(str(key), self._devices_on_node())
                or "correct the name, or test for it first with has()",
            )
        except CannotEvaluateError as error:
            return Finding(Cause.UNKNOWN, f"{selector} was not evaluated: {error}")
        return self._check_availability(self._total_needed(competitors))

    def _kinds(self) -> list[KnownKind]:
        known = self.snapshot.agents.kinds(name_of(self.node))
        return kinds_requested([self.subrequest], self.snapshot.classes, known)

    def _devices_on_node(self) -> list[PublishedDevice]:
        return self.snapshot.driver_devices_on(name_of(self.node))

    def _no_device_finding(self) -> Finding:
        snapshot, node, kinds = self.snapshot, name_of(self.node), self._kinds()
        description = f'device of class "{self.subrequest.device_class}"'
        if kinds and (finding := snapshot.check_agent(node)):
            return finding
        if snapshot.devices and node in snapshot.devices.incomplete_nodes:
            return Finding(
                Cause.NOT_OFFERED,
                f"the scheduler skips the devices of {node}, as some of its slices are missing",
                f"run {snapshot.agents.command_on(node, 'doctor')}",
            )
        offered = allocatable(self.node)
        served = [name for kind in kinds for name in kind.classic_names if offered[name]]
        if served and snapshot.agents.route(node, kinds) == "classic":
            return Finding(
                Cause.CLASSIC_ONLY,
                f"{node} serves each {description} on the classic route alone",
                f"ask for {served[0]} in the container's limits, "
                f"or set `serve: dra` in kinds.{kinds[0].key}",
            )
        if snapshot.agents.unhealthy_message(node, kinds):
            problem = f"every {description} on {node} is unhealthy"
            finding = snapshot.unhealthy_finding(node, problem, kinds)
            # The Event may be out of date, so the agent is asked too.
            return replace(finding, agent_checks=(node, {kind.key for kind in kinds}))
        finding = other_hypervisor_finding(node, kinds, self._devices_on_node())
        return finding or snapshot.not_offered_finding(node, description, kinds)

    def _no_match_finding(self) -> Finding:
        subrequest = self.subrequest
        for attribute in (NETWORK_ATTRIBUTE, ARTIFACTS_ATTRIBUTE):
            if selector_for(attribute)["cel"]["expression"] in subrequest.selectors and (
                finding := missing_feature_finding(name_of(self.node), self.in_class[0], attribute)
            ):
                return finding
        if self.selected:
            requirement = f"has capacity {', '.join(map('='.join, subrequest.capacity.items()))}"
        else:
            unmet = [
                selector
                for selector in subrequest.selectors
                if not _any_device_matches(self.in_class, selector)
            ]
            requirement = f"matches `{excerpt(' && '.join(unmet or subrequest.selectors))}`"
        problem = (
            f'no device of class "{subrequest.device_class}" on {name_of(self.node)} {requirement}'
        )
        descriptions = (_describe_device(device, requirement) for device in self.in_class)
        if offered := first_few(filter(None, descriptions)):
            problem += f": its devices have {offered}"
        fix = f"change {subrequest.label}, or add a node with such a device"
        return Finding(Cause.NO_MATCH, problem, probing_fix(requirement, self.in_class) or fix)

    def _check_availability(self, needed: int) -> Finding | None:
        subrequest, matching, node = self.subrequest, self.matching, name_of(self.node)
        blocking_taints = {
            device: untolerated_taints(device.taints, subrequest.tolerations) for device in matching
        }
        available = {device: device.available_allocations(subrequest) for device in matching}
        if subrequest.count is None:
            available = {
                device: min(count, len(device.names)) for device, count in available.items()
            }
        free = sum(count for device, count in available.items() if not blocking_taints[device])
        description = f'matching devices of class "{subrequest.device_class}" on {node}'
        if subrequest.count and count_devices(matching) < subrequest.count <= free:
            return Finding(
                Cause.TOO_FEW,
                f"{subrequest.label} needs {subrequest.count} distinct {description}, "
                f"which has {count_devices(matching)}",
                "to share one device several times, make that many requests for one",
            )
        if free >= needed:
            return None
        total = sum(
            device.available_allocations(subrequest, ignore_allocations=True) for device in matching
        )
        if needed > total:
            problem = f"the pod needs {needed} {description}, and there is room for {total} in all"
            return Finding(Cause.TOO_FEW, problem, "ask for fewer, or add a node that has more")
        if sum(available.values()) < needed:
            holders = first_few(
                allocation.holder for device in matching for allocation in device.allocations
            )
            problem = f"the {description} are taken ({free} free, {needed} needed), by {holders}"
            return Finding(Cause.TAKEN, problem, TAKEN_FIX)
        taints = {key for keys in blocking_taints.values() for key in keys}
        names = first_few(
            name for device in matching if blocking_taints[device] for name in device.names
        )
        if UNHEALTHY_TAINT["key"] in taints:
            problem = f"of the {description}, these are unhealthy: {names}"
            return self.snapshot.unhealthy_finding(node, problem, self._kinds())
        problem = f"of the {description}, these are tainted with {first_few(taints)}: {names}"
        fix = f"remove the taint, or tolerate it in {subrequest.label}"
        return Finding(Cause.DEVICE_TAINT, problem, fix)

    @property
    def count(self) -> int:
        return self.subrequest.count or count_devices(self.matching)

    def _total_needed(self, competitors: Sequence["_SubrequestFit"]) -> int:
        """Count the devices needed by this request and by others limited to the same devices."""
        if self.subrequest.count is None or self.subrequest.admin_access:
            return self.count
        return self.count + sum(other.count for other in competitors if self._competes_with(other))

    def _competes_with(self, other: "_SubrequestFit") -> bool:
        ours, theirs = self.subrequest, other.subrequest
        alike = theirs.capacity == ours.capacity and theirs.tolerations == ours.tolerations
        if other is self or theirs.admin_access or not alike:
            return False
        try:
            return bool(other.matching) and set(other.matching) <= set(self.matching)
        except (CannotEvaluateError, MissingKeyError):
            return False  # The other request gets its own finding.


def _any_device_matches(devices: Sequence[PublishedDevice], selector: str) -> bool:
    try:
        return any(device.matches([selector]) for device in devices)
    except (CannotEvaluateError, MissingKeyError):
        return True  # An earlier selector stops the scheduler before it evaluates this one.


def _describe_device(device: PublishedDevice, requirement: str) -> str:
    """Format the device's attributes and capacities that the request mentions."""
    capacity = {
        name: entry["value"] for name, entry in (device.fields.get("capacity") or {}).items()
    }
    words = set(re.findall(r"\w+", requirement))
    values = (device.attributes | capacity).items()
    return " ".join(
        f"{name}={quoted(value)}" for name, value in values if name.rpartition("/")[2] in words
    )
