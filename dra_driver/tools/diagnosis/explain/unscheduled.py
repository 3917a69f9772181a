"""Rules on why a pod has no node: by the search of the nodes, or else by the scheduler's word."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from dra_driver.model.checks import Check
from dra_driver.model.errors import excerpt, first_few
from dra_driver.model.names import DRIVER
from dra_driver.model.reasons import Reason
from dra_driver.tools.diagnosis.explain import findings as cause
from dra_driver.tools.diagnosis.explain.claims import REFUSAL, Refusal
from dra_driver.tools.diagnosis.explain.findings import (
    Each,
    Evidence,
    Finding,
    Problem,
    Relay,
    Rule,
    RuledOut,
    Show,
    Step,
    Table,
)
from dra_driver.tools.diagnosis.explain.matching import kinds_requested
from dra_driver.tools.diagnosis.explain.nodes import REJECTIONS
from dra_driver.tools.diagnosis.explain.subjects import PodSnapshot
from dra_driver.tools.diagnosis.installation import POOL_LABEL, config_of
from dra_driver.tools.diagnosis.known_kinds import all_kinds, kinds_named, known_kinds
from dra_driver.tools.diagnosis.requests import classic_requests
from dra_driver.tools.diagnosis.slices import TaintRules

_NO_NODE_PATTERN = re.compile(
    r"no nodes available|0/(\d+) nodes are available: \1 node\(s\) didn't match Pod's node affinity"
)
# This must not match "persistentvolumeclaim".
_DEVICES_PATTERN = re.compile(r"\b(?:resource)?claim|\bdevices\b")
_GROUP_PATTERN = re.compile(r"pod ?group|minCount", re.IGNORECASE)
_CEL_ERROR = "CEL runtime error"
_SCALE_FIX = "add a node to that pool: an autoscaler may not grow an empty one for a pod's devices"


def _scheduler_says(snapshot: PodSnapshot) -> str:
    message = snapshot.condition("PodScheduled").message
    verdict = re.split("no new claims|still not schedulable|(?:pod group )?preemption:", message)[0]
    return excerpt(verdict.rstrip(", "))


def _is_gated(snapshot: PodSnapshot) -> Problem | None:
    gates = first_few(gate.name for gate in snapshot.pod.spec.scheduling_gates)
    text = f"it has the scheduling gates {gates}"
    return Problem(text, "ask what set them", may_last=True) if gates else None


def _classes_found(snapshot: PodSnapshot) -> Iterator[Evidence]:
    if message := _scheduler_says(snapshot):
        yield Step("scheduler", message)
    if snapshot.unallocated_classes and snapshot.cluster.classes.is_known:
        for name in snapshot.unallocated_classes:
            if name == snapshot.missing_class:
                return
            yield Step("class", f"{name} exists")
        yield RuledOut("a missing DeviceClass")


def _class_is_missing(snapshot: PodSnapshot) -> Problem | None:
    return _no_such_class(snapshot.missing_class) if snapshot.missing_class else None


def _no_such_class(name: str) -> Problem:
    correct = "correct the name (`kubectl get deviceclasses` lists them)"
    if kinds := kinds_requested([name], {}, known_kinds({})):
        setting = kinds[0].setting
        fix = f"turn on {setting} for a pool whose nodes have the device, with `helm upgrade`"
    elif name.endswith(f".{DRIVER}"):
        key = next(key for key, it in all_kinds().items() if it.has_entries)
        fix = f"{correct}, or add an entry of that name to kinds.{key}"
    else:
        fix = f"{correct}, or install the driver that has this class"
    return Problem(f'DeviceClass "{name}" does not exist', fix)


def _nodes_searched(snapshot: PodSnapshot) -> Iterator[Evidence]:
    if not (search := snapshot.search):
        return
    for resource, device_class in search.mappings:
        yield Step("class", f"{resource} is mapped onto {device_class}")
    total = len(snapshot.cluster.nodes)
    yield Step("nodes", f"the pod's selectors take {search.selected} of {total}")
    if search.selected:
        yield RuledOut("a selector that matches no node")
    if feasible := first_few(search.feasible):
        yield Step("node", f"nothing that was checked keeps it from {feasible}")
        yield RuledOut(f"taints on {feasible}")
    for _, finding in search.rejections[0 if feasible else 1 :]:
        yield Step("node", finding.text)


def _selects_no_node(snapshot: PodSnapshot) -> Problem | None:
    return _no_node(snapshot) if snapshot.search and not snapshot.search.selected else None


def _no_node(snapshot: PodSnapshot) -> Problem:
    spec, parts = snapshot.pod.spec, []
    if spec.node_selector:
        parts.append(f"nodeSelector {','.join(map('='.join, spec.node_selector.items()))}")
    if spec.affinity.node_affinity.required:
        parts.append("node affinity")
    if not parts:
        return Problem("the cluster has no nodes", _SCALE_FIX)
    text = f"no node matches the pod's {' and '.join(parts)}"
    return Problem(text, f"correct the selector, or {_SCALE_FIX}")


def _pools_are_empty(snapshot: PodSnapshot) -> Problem | None:
    """A pod can depend on a pool without selecting it, just by requesting its devices.

    The pools are read only if the pod selects every node, and the closest does not offer them.
    """
    empty, with_nodes = defaultdict(list), set()
    for pool in snapshot.cluster.pools:
        config = config_of(pool.spec.template)
        enabled = [kind for kind in config.known_kinds if kind.is_on(config.settings)]
        claimed = kinds_requested(
            snapshot.unallocated_classes, snapshot.cluster.class_specs, enabled
        )
        for kind in (*claimed, *kinds_named(classic_requests(snapshot.pod), enabled)):
            if pool.status.desired_number_scheduled:
                with_nodes.add(kind.key)
            else:
                empty[kind.key].append(pool.metadata.label(POOL_LABEL) or "")
    if (key := min(empty.keys() - with_nodes, default=None)) is None:
        return None
    text = f"the pools that have kinds.{key} on have no nodes: {first_few(empty[key])}"
    return Problem(text, _SCALE_FIX)


def _agents_word(snapshot: PodSnapshot) -> tuple[str, list[Check]]:
    """Return the closest node, and those checks of its agent that bear on the finding."""
    if not (closest := snapshot.search and snapshot.search.closest):
        return "", []
    node, finding = closest
    checks = report.checks if (report := snapshot.cluster.reports.get(node)) else ()
    return node, [check for check in checks if check.name in finding.checks]


def _quoted(checks: list[Check]) -> str:
    details = excerpt("; ".join(check.detail for check in checks))
    return f" (the agent says: {details})" if details else ""


def _slots_are_withheld(snapshot: PodSnapshot) -> Problem | None:
    node, checks = _agents_word(snapshot)
    if snapshot.unallocated_classes and any(one.reason == Reason.FEWER_SLOTS for one in checks):
        fix = "wait for pods that hold the device to end, raise the kind's `slots`, or add a node"
        return Problem(f"{node} has no free slot{_quoted(checks)}", fix)
    return None


def _closest_node(snapshot: PodSnapshot) -> Finding | None:
    if not (closest := snapshot.search and snapshot.search.closest):
        return None
    finding = closest[1]
    # The scheduler stops at the first suitable device, so it may never evaluate the selector on the
    # device for which it fails.
    unreached = finding.cause == cause.SELECTOR_ERROR and _CEL_ERROR not in _scheduler_says(
        snapshot
    )
    if unreached or finding.cause == cause.UNKNOWN:
        return None
    return replace(finding, text=finding.text + _quoted(_agents_word(snapshot)[1]))


def _devices_are_being_attached(snapshot: PodSnapshot) -> Problem | None:
    """The scheduler reserves such a claim, and binds the pod once the conditions hold."""
    for claim in (claim for claim in snapshot.claims if claim.is_reserved_for(snapshot.pod)):
        for result in claim.results:
            if result.binding_conditions and not _scheduler_says(snapshot):
                conditions = first_few(result.binding_conditions)
                text = f"the scheduler waits for {result.device} to have {conditions}"
                return Problem(text, f"ask the driver {result.driver}", may_last=True)
    return None


def _group_is_not_queued(snapshot: PodSnapshot) -> Problem | None:
    """The scheduler says nothing while the PodGroup is missing, or has too few pods."""
    if not snapshot.pod.group or _scheduler_says(snapshot):
        return None
    text = f'the scheduler has not placed its PodGroup "{snapshot.pod.group}" yet'
    fix = "if that lasts, check that the group exists and has its minCount of pods"
    return Problem(text, f"{fix}: {snapshot.describe_group}")


def _group_is_refused(snapshot: PodSnapshot) -> Problem | None:
    message = _scheduler_says(snapshot)
    if not (snapshot.pod.group and _GROUP_PATTERN.search(message)):
        return None
    text = f'the scheduler can\'t place enough pods of its PodGroup "{snapshot.pod.group}"'
    fix = f"make room for all of them at once, devices included; {snapshot.describe_group}"
    return Problem(f"{text}: {message}", fix)


def _scheduler_is_silent(snapshot: PodSnapshot) -> Problem | None:
    text = f'scheduler "{snapshot.pod.spec.scheduler_name}" has not looked at it yet'
    fix = "if that lasts, check that the scheduler runs"
    return None if _scheduler_says(snapshot) else Problem(text, fix)


def _scheduler_refusals(snapshot: PodSnapshot) -> Iterator[Refusal]:
    if "exceeded quota" in (message := _scheduler_says(snapshot)):
        yield Refusal("the claim that the scheduler makes for its classic resources", message)


def _scheduler_lacks_class(snapshot: PodSnapshot) -> Problem | None:
    match = re.search(r"device class (\S+) does not exist", _scheduler_says(snapshot))
    return _no_such_class(match[1]) if match else None


def _selector_fails_in_scheduler(snapshot: PodSnapshot) -> Problem | None:
    if _CEL_ERROR not in (message := _scheduler_says(snapshot)):
        return None
    text = f"a selector fails in the scheduler: {message}"
    return Problem(text, "correct it, or guard it with has()")


def _scheduler_finds_no_node(snapshot: PodSnapshot) -> Problem | None:
    return _no_node(snapshot) if _NO_NODE_PATTERN.match(_scheduler_says(snapshot)) else None


def _unchecked(snapshot: PodSnapshot) -> Iterator[str]:
    yield from ("a constraint", "a counter")
    if snapshot.pod.group:
        yield "the need of its PodGroup's other pods"
    if not (rules := snapshot.cluster.taint_rules).is_known:
        yield "a DeviceTaintRule"
    elif names := first_few(TaintRules(rules).unchecked):
        yield f"DeviceTaintRule {names}"


def _scheduler_finds_no_devices(snapshot: PodSnapshot) -> Problem | None:
    message, search = _scheduler_says(snapshot), snapshot.search
    is_short = any(f"Insufficient {name}" in message for name in classic_requests(snapshot.pod))
    if not (is_short or _DEVICES_PATTERN.search(message)):
        return None
    if not search:
        caveat = "you may not list the nodes to learn why"
    elif search.closest:
        caveat = search.closest[1].text
    else:
        *others, last = _unchecked(snapshot)
        caveat = (
            f"{first_few(search.feasible)} should have them, unless {', '.join(others)} or {last} "
            "says otherwise: none was checked"
        )
    return Problem(
        f'the scheduler finds no devices for it ("{message}"), and {caveat}',
        "ask someone who can see more to run this command"
        if snapshot.is_partial
        else "compare its requests with `kubectl get resourceslices -o yaml`",
    )


def _scheduler_refuses(snapshot: PodSnapshot) -> Problem:
    text = f"the scheduler refuses it for something other than devices: {_scheduler_says(snapshot)}"
    return Problem(text, "see `kubectl describe pod`")


UNSCHEDULED: Table[PodSnapshot] = (
    Rule(cause.WAITING, _is_gated),
    Show(_classes_found),
    Rule(cause.MISSING_CLASS, _class_is_missing),
    Show(_nodes_searched),
    Rule(cause.EMPTY_POOL, _selects_no_node),
    Rule(cause.EMPTY_POOL, _pools_are_empty),
    Rule(cause.TAKEN, _slots_are_withheld),
    Relay(_closest_node, REJECTIONS),
    # The rest goes by the scheduler's message, which may be all that a tenant can read.
    Rule(cause.WAITING, _devices_are_being_attached),
    Rule(cause.WAITING, _group_is_not_queued),
    Rule(cause.WAITING, _scheduler_is_silent),
    Each(_scheduler_refusals, REFUSAL),
    Rule(cause.MISSING_CLASS, _scheduler_lacks_class),
    Rule(cause.SELECTOR_ERROR, _selector_fails_in_scheduler),
    Rule(cause.EMPTY_POOL, _scheduler_finds_no_node),
    Rule(cause.UNKNOWN, _scheduler_finds_no_devices),
    Rule(cause.POD_GROUP, _group_is_refused),
    Rule(cause.UNSCHEDULABLE, _scheduler_refuses),
)
