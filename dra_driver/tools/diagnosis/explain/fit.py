"""Rules on why one node can't meet one request: through a claim, or as a classic resource."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dra_driver.kube.objects.core import Node
from dra_driver.kube.objects.dra import Alternative
from dra_driver.kube.objects.meta import Taint
from dra_driver.model.errors import DriverError, excerpt, first_few, quoted
from dra_driver.model.names import UNHEALTHY_TAINT_KEY
from dra_driver.sdk.diagnosis import Advice
from dra_driver.tools.diagnosis.explain import findings as cause
from dra_driver.tools.diagnosis.explain.findings import Each, Problem, Rule, Table, When, advised
from dra_driver.tools.diagnosis.explain.matching import (
    class_for,
    expressions,
    kinds_published,
    kinds_requested,
    matches_node_selector,
    may_match,
    room_for,
    untolerated,
)
from dra_driver.tools.diagnosis.explain.selectors import (
    CannotEvaluateError,
    MissingKeyError,
    matches_selector,
)
from dra_driver.tools.diagnosis.installation import kubectl_arguments, not_ready_reason
from dra_driver.tools.diagnosis.known_kinds import KnownKind, classes_of, kinds_named, our_drivers
from dra_driver.tools.diagnosis.requests import ClassicUser, classic_amounts
from dra_driver.tools.diagnosis.slices import PublishedDevice, RuleTaint
from dra_driver.tools.diagnosis.snapshot import NodeDriver

_TAKEN_FIX = "wait for one of them to end, or add a node"
_TOO_FEW_FIX = "ask for fewer, or add a node that has more"


def should_have_agent(driver: NodeDriver, *, has_published: bool) -> bool:
    """Where no agent is seen at all, one that the chart did not start may have published."""
    agents = driver.cluster.agents
    return agents.is_known and (bool(agents) or not has_published)


def _agent_is_missing(driver: NodeDriver) -> Problem | None:
    fix = "install the chart, or change its nodeSelector and tolerations to include the node"
    return None if driver.agent else Problem(f"no dra-driver agent runs on {driver.node}", fix)


def _agent_is_not_ready(driver: NodeDriver) -> Problem | None:
    if not (agent := driver.agent) or agent.is_ready:
        return None
    return Problem(
        f"the agent on {driver.node}, pod {agent.ref}, is not ready: {not_ready_reason(agent)}",
        f"see `kubectl describe pod {kubectl_arguments(agent)}`, and its log",
    )


AGENT: Table[NodeDriver] = (
    Rule(cause.NO_AGENT, _agent_is_missing),
    Rule(cause.AGENT_NOT_READY, _agent_is_not_ready),
)


@dataclass(eq=False)
class _Fit:
    driver: NodeDriver
    node: Node

    @cached_property
    def kinds(self) -> Sequence[KnownKind]:
        """Those of ours that could meet the request."""
        raise NotImplementedError

    def needed_agent(self) -> list[NodeDriver]:
        is_expected = should_have_agent(self.driver, has_published=bool(self.driver.devices))
        return [self.driver] if self.kinds and is_expected else []

    def unhealthy(self, text: str) -> Problem:
        message = self.driver.ill_health(self.kinds)
        source = self.driver.command("devices") if self.kinds else "its device plugin's log"
        fix = f"mend the device, and it is offered again by itself; {source} says what is wrong"
        return Problem(f"{text} ({message})" if message else text, fix)

    def not_offered(self, what: str) -> Problem:
        if not self.kinds:
            fix = "check the name, and the plugin or driver that should offer it"
        elif self.driver.route(self.kinds) == "off":
            fix = f"turn on {self.kinds[0].setting} in the config of that node's pool"
        else:
            fix = f"{self.driver.command('devices')} says why, or else the agent's log does"
        checks = frozenset(name for kind in self.kinds for name in (kind.key, *kind.classic_names))
        return Problem(f"{self.node.name} offers no {what}", fix, checks=checks)


@dataclass(eq=False)
class DraFit(_Fit):
    """One way to meet a request, against the devices that one node can reach."""

    label: str  # how messages refer to the request
    way: Alternative
    competitors: Sequence["DraFit"] = ()  # the pod's requests that have no alternative
    is_limit: bool = False  # It stands for a classic resource, which has no tolerations.

    @cached_property
    def kinds(self) -> Sequence[KnownKind]:
        classes = self.driver.cluster.class_specs
        return kinds_requested([self.way.device_class_name], classes, self.driver.kinds)

    @property
    def of_class(self) -> str:
        return f'of class "{self.way.device_class_name}"'

    @property
    def description(self) -> str:
        return f"matching devices {self.of_class} on {self.node.name}"

    @property
    def wants_all(self) -> bool:
        return self.way.allocation_mode == "All"

    @cached_property
    def in_class(self) -> list[PublishedDevice]:
        cluster = self.driver.cluster
        devices = cluster.devices.local.get(self.node.name, []) + [
            device
            for selector, device in cluster.devices.remote
            if matches_node_selector(self.node, selector)
        ]
        spec = cluster.class_specs[self.way.device_class_name]
        return _selected(devices, expressions(spec.selectors))

    @cached_property
    def selected(self) -> list[PublishedDevice]:
        return _selected(self.in_class, expressions(self.way.selectors))

    @cached_property
    def selector_error(self) -> DriverError | None:
        """Unless this is None, `in_class` or `selected` would raise it."""
        try:
            _ = self.selected
        except (CannotEvaluateError, MissingKeyError) as error:
            return error
        return None

    @cached_property
    def matching(self) -> list[PublishedDevice]:
        """The devices that would do if they were free."""
        return [device for device in self.selected if room_for(self.way, device, if_free=True)]

    @property
    def distinct(self) -> int:
        return sum(len(device.names) for device in self.matching)

    @property
    def count(self) -> int:
        return self.distinct if self.wants_all else self.way.count or 1

    @cached_property
    def needed(self) -> int:
        """The devices needed by this request, and by others that are limited to the same ones."""
        if self.wants_all or self.way.admin_access:
            return self.count
        return self.count + sum(it.count for it in self.competitors if self._competes_with(it))

    def _competes_with(self, other: "DraFit") -> bool:
        ours, theirs = self.way, other.way
        is_alike = theirs.capacity == ours.capacity and theirs.tolerations == ours.tolerations
        if other is self or theirs.admin_access or not is_alike or other.selector_error:
            return False
        return bool(other.matching) and set(other.matching) <= set(self.matching)

    def taints_on(self, device: PublishedDevice) -> list[Taint]:
        return untolerated(device.fields.taints, self.way.tolerations)

    @property
    def tainted(self) -> list[PublishedDevice]:
        return list(filter(self.taints_on, self.matching))

    def room_in(self, devices: Iterable[PublishedDevice]) -> int:
        rooms = ((room_for(self.way, device), len(device.names)) for device in devices)
        return sum(min(room, most) if self.wants_all else room for room, most in rooms)

    @cached_property
    def free(self) -> int:
        return self.room_in(device for device in self.matching if not self.taints_on(device))


def _selected(
    devices: Iterable[PublishedDevice], selectors: Sequence[str]
) -> list[PublishedDevice]:
    return [
        device
        for device in devices
        if all(matches_selector(selector, device.driver, device.fields) for selector in selectors)
    ]


def _devices_are_hidden(fit: DraFit) -> Problem | None:
    cluster = fit.driver.cluster
    is_known = cluster.slices.is_known and cluster.classes.is_known
    return None if is_known else Problem("you may not list the cluster's devices")


def _selector_reads_absent_key(fit: DraFit) -> Problem | None:
    if not isinstance(key := fit.selector_error, MissingKeyError):
        return None
    text = f'a selector for {fit.label} reads "{key}", which a device on {fit.node.name} lacks'
    problem = Problem(text, "correct the name, or test for it first with has()")
    return advised(problem, selector_advice(fit.driver, str(key), fit.driver.devices)) or problem


def _selector_is_beyond_us(fit: DraFit) -> Problem | None:
    error = fit.selector_error
    return Problem(f"a selector for {fit.label} was not evaluated: {error}") if error else None


def _pool_is_incomplete(fit: DraFit) -> Problem | None:
    if fit.node.name not in fit.driver.cluster.devices.incomplete_nodes:
        return None
    text = f"the scheduler skips the devices of {fit.node.name}, as some of its slices are missing"
    return Problem(text, f"run {fit.driver.command('doctor')}")


def _is_classic_only(fit: DraFit) -> Problem | None:
    offered = classic_amounts(fit.node.status.allocatable)
    served = [name for kind in fit.kinds for name in kind.classic_names if offered[name]]
    if not served or fit.driver.route(fit.kinds) != "classic":
        return None
    return Problem(
        f"{fit.node.name} serves each device {fit.of_class} on the classic route alone",
        f"ask for {served[0]} in the container's limits, "
        f"or set `serve: dra` in kinds.{fit.kinds[0].key}",
    )


def _all_were_withdrawn(fit: DraFit) -> Problem | None:
    if not fit.driver.ill_health(fit.kinds):
        return None
    problem = fit.unhealthy(f"every device {fit.of_class} on {fit.node.name} is unhealthy")
    # The Event may be out of date, so the agent is asked too.
    return replace(problem, checks=frozenset(kind.key for kind in fit.kinds))


def _class_is_not_offered(fit: DraFit) -> Problem:
    problem = fit.not_offered(f"device {fit.of_class}")
    if len(fit.kinds) != 1:
        return problem
    kind, devices = fit.kinds[0], [device.attributes for device in fit.driver.devices]
    advice = kind.diagnostics.not_offered(fit.node.name, kind.device_type, devices)
    return advised(replace(problem, checks=frozenset([kind.key])), [advice]) or problem


def selector_advice(
    driver: NodeDriver, selectors: str, devices: Iterable[PublishedDevice]
) -> Iterator[Advice | None]:
    """Ask the kind of each device that is ours why the selectors fail on it."""
    for device in devices:
        for kind in (
            kinds_published([device], driver.kinds) if device.driver in our_drivers() else ()
        ):
            yield kind.diagnostics.not_selected(driver.node, selectors, device.attributes)


def _nothing_matches(fit: DraFit) -> Problem | None:
    if fit.matching:
        return None
    if fit.selected:
        amounts = (f"{name}={amount}" for name, amount in fit.way.capacity.requests.items())
        requirement = f"has capacity {', '.join(amounts)}"
    else:
        selectors = expressions(fit.way.selectors)
        # An earlier selector may stop the scheduler before it gets to one that would fail.
        unmet = [
            selector
            for selector in selectors
            if not any(may_match(selector, it.driver, it.fields) for it in fit.in_class)
        ]
        requirement = f"matches `{excerpt(' && '.join(unmet or selectors))}`"
    text = f"no device {fit.of_class} on {fit.node.name} {requirement}"
    if offered := first_few(filter(None, (_mentioned(it, requirement) for it in fit.in_class))):
        text += f": its devices have {offered}"
    problem = Problem(text, f"change {fit.label}, or add a node with such a device")
    return advised(problem, selector_advice(fit.driver, requirement, fit.in_class)) or problem


def _mentioned(device: PublishedDevice, requirement: str) -> str:
    """Format the device's attributes and capacities that the requirement mentions."""
    words = set(re.findall(r"\w+", requirement))
    values = device.attributes | {name: it.value for name, it in device.fields.capacity.items()}
    return " ".join(
        f"{name}={quoted(it)}" for name, it in values.items() if name.rpartition("/")[2] in words
    )


def _too_few_distinct(fit: DraFit) -> Problem | None:
    if not fit.distinct < fit.count <= fit.free:
        return None
    return Problem(
        f"{fit.label} needs {fit.count} distinct {fit.description}, which has {fit.distinct}",
        "to share one device several times, make that many requests for one",
    )


def _too_few_in_all(fit: DraFit) -> Problem | None:
    total = sum(room_for(fit.way, device, if_free=True) for device in fit.matching)
    text = f"the pod needs {fit.needed} {fit.description}, and there is room for {total} in all"
    return Problem(text, _TOO_FEW_FIX) if fit.needed > total else None


def _devices_are_taken(fit: DraFit) -> Problem | None:
    if fit.room_in(fit.matching) >= fit.needed:
        return None
    holders = first_few(holding.holder for device in fit.matching for holding in device.holdings)
    counts = f"{fit.free} free, {fit.needed} needed"
    return Problem(f"the {fit.description} are taken ({counts}), by {holders}", _TAKEN_FIX)


def _devices_are_unhealthy(fit: DraFit) -> Problem | None:
    """If mending them would still leave too few, another taint is the cause."""
    keys = {it: {taint.key for taint in fit.taints_on(it)} for it in fit.matching}
    unhealthy = [device for device in keys if keys[device] == {UNHEALTHY_TAINT_KEY}]
    if fit.free + fit.room_in(unhealthy) < fit.needed:
        return None
    names = first_few(name for device in unhealthy for name in device.names)
    return fit.unhealthy(f"of the {fit.description}, these are unhealthy: {names}")


def _devices_are_tainted(fit: DraFit) -> Problem:
    taints = [taint for device in fit.matching for taint in fit.taints_on(device)]
    keys = first_few(taint.key for taint in taints)
    rules = first_few(taint.rule for taint in taints if isinstance(taint, RuleTaint))
    names = first_few(name for device in fit.tainted for name in device.names)
    text = f"of the {fit.description}, these are tainted with {keys}: {names}"
    remove = f"have DeviceTaintRule {rules} deleted" if rules else "remove the taint"
    where = f"a claim in place of {fit.label}" if fit.is_limit else fit.label
    return Problem(text, f"{remove}, or tolerate the taint in {where}")


_NONE_IN_CLASS: Table[DraFit] = (
    Each(DraFit.needed_agent, AGENT),
    Rule(cause.NOT_OFFERED, _pool_is_incomplete),
    Rule(cause.CLASSIC_ONLY, _is_classic_only),
    Rule(cause.UNHEALTHY, _all_were_withdrawn),
    Rule(cause.NOT_OFFERED, _class_is_not_offered),
)
_TOO_FEW_FREE: Table[DraFit] = (
    Rule(cause.TOO_FEW, _too_few_in_all),
    Rule(cause.TAKEN, _devices_are_taken),
    Rule(cause.UNHEALTHY, _devices_are_unhealthy),
    Rule(cause.DEVICE_TAINT, _devices_are_tainted),
)
DRA_FIT: Table[DraFit] = (
    Rule(cause.UNKNOWN, _devices_are_hidden),
    Rule(cause.SELECTOR_ERROR, _selector_reads_absent_key),
    Rule(cause.UNKNOWN, _selector_is_beyond_us),
    When(lambda it: not it.in_class, _NONE_IN_CLASS),
    Rule(cause.NO_MATCH, _nothing_matches),
    Rule(cause.TOO_FEW, _too_few_distinct),
    When(lambda it: it.free < it.needed, _TOO_FEW_FREE),
)


@dataclass(eq=False)
class ClassicFit(_Fit):
    """A pod's limit for a classic resource, against what one node's kubelet counts."""

    resource: str
    needed: int
    users: Sequence[ClassicUser]  # of any classic resource on the node

    @cached_property
    def kinds(self) -> Sequence[KnownKind]:
        return kinds_named([self.resource], self.driver.kinds)

    @cached_property
    def published(self) -> list[KnownKind]:
        """Those of its kinds that the node offers on the DRA route."""
        return kinds_published(
            (it for it in self.driver.devices if not it.is_unhealthy), self.kinds
        )

    @cached_property
    def capacity(self) -> int:
        return classic_amounts(self.node.status.capacity)[self.resource]

    @cached_property
    def healthy(self) -> int:
        return classic_amounts(self.node.status.allocatable)[self.resource]

    @cached_property
    def used(self) -> int:
        return sum(user.amounts[self.resource] for user in self.users)

    @property
    def is_withdrawn(self) -> bool:
        """The kubelet lists a resource as unhealthy for five minutes after its plugin has gone."""
        return not self.capacity or bool(self.published)


def _is_dra_only(fit: ClassicFit) -> Problem | None:
    # If the agent's config can't be read, the published devices show the route.
    cluster, route = fit.driver.cluster, fit.driver.route(fit.kinds)
    if not (route == "dra" or (route is None and fit.published)):
        return None
    kind = (fit.published or fit.kinds)[0]
    text = f"the pod asks for {fit.resource}, but {fit.node.name} serves those devices by DRA alone"
    fix = f"serve that name on the classic route (`serve` in kinds.{kind.key})"
    if not cluster.dra:
        return Problem(f"{text}, and this cluster has no DRA", fix)
    if class_for(fit.resource, cluster.class_specs):
        text += ", and Kubernetes 1.34 does not map a name that the node has listed before"
    by_claim = f'ask through a claim of class "{classes_of(kind.attributes)[0]}"'
    return Problem(text, f"{by_claim}, as `migrate` can write it, or {fix}")


def _may_be_mapped(fit: ClassicFit) -> Problem | None:
    text = f"{fit.node.name} offers no {fit.resource}, unless a DeviceClass maps it"
    return Problem(text) if fit.is_withdrawn and not fit.driver.cluster.classes.is_known else None


def _resource_is_not_offered(fit: ClassicFit) -> Problem | None:
    return fit.not_offered(fit.resource) if fit.is_withdrawn else None


def _resource_is_unhealthy(fit: ClassicFit) -> Problem | None:
    unhealthy = fit.capacity - fit.healthy
    if unhealthy <= 0 or (fit.healthy and fit.capacity - fit.used < fit.needed):
        return None
    return fit.unhealthy(
        f"{unhealthy} of the {fit.capacity} {fit.resource} on {fit.node.name} are unhealthy"
    )


def _resource_is_too_small(fit: ClassicFit) -> Problem | None:
    text = (
        f"the pod needs {fit.needed} {fit.resource}, and {fit.node.name} has {fit.healthy} in all"
    )
    return Problem(text, _TOO_FEW_FIX) if fit.needed > fit.healthy else None


def _resource_is_taken(fit: ClassicFit) -> Problem:
    holders = first_few(f"pod {user.pod}" for user in fit.users if fit.resource in user.amounts)
    counts = f"{max(fit.healthy - fit.used, 0)} free, {fit.needed} needed"
    text = f"the {fit.resource} on {fit.node.name} are taken ({counts}), by {holders}"
    return Problem(text, _TAKEN_FIX)


_NONE_HEALTHY: Table[ClassicFit] = (
    Each(ClassicFit.needed_agent, AGENT),
    Rule(cause.DRA_ONLY, _is_dra_only),
    Rule(cause.UNKNOWN, _may_be_mapped),
    Rule(cause.NOT_OFFERED, _resource_is_not_offered),
)
_TOO_FEW_LEFT: Table[ClassicFit] = (
    Rule(cause.UNHEALTHY, _resource_is_unhealthy),
    Rule(cause.TOO_FEW, _resource_is_too_small),
    Rule(cause.TAKEN, _resource_is_taken),
)
CLASSIC_FIT: Table[ClassicFit] = (
    When(lambda it: not it.healthy, _NONE_HEALTHY),
    When(lambda it: it.healthy - it.used < it.needed, _TOO_FEW_LEFT),
)
