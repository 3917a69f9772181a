"""Rules on a pod that has a node: one that has ended, is being deleted, is starting, or runs."""

import re
from collections.abc import Iterator
from dataclasses import replace

from dra_driver.domains.spec import needed_attributes, selector_for
from dra_driver.kube.objects.core import Event
from dra_driver.kube.objects.meta import seconds_since
from dra_driver.kube.objects.workloads import Pod
from dra_driver.model.errors import excerpt, first_few
from dra_driver.model.names import DRIVER
from dra_driver.model.reasons import Reason, reason_of_prepare_error
from dra_driver.tools.diagnosis.explain import findings as cause
from dra_driver.tools.diagnosis.explain.claims import DELAY, TEMPLATE, Delay
from dra_driver.tools.diagnosis.explain.containers import (
    CONTAINERS,
    claim_is_unused,
    clash_behind,
    clash_note,
)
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
    When,
    advised,
    judge,
)
from dra_driver.tools.diagnosis.explain.fit import (
    AGENT,
    selector_advice,
    should_have_agent,
)
from dra_driver.tools.diagnosis.explain.matching import kinds_requested
from dra_driver.tools.diagnosis.explain.nodes import node_is_down
from dra_driver.tools.diagnosis.explain.subjects import (
    PATIENCE,
    PodSnapshot,
    latest_message,
    message_of,
)
from dra_driver.tools.diagnosis.installation import NODE_DOWN_FIX, POOL_LABEL, kubectl_arguments
from dra_driver.tools.diagnosis.known_kinds import kinds_named
from dra_driver.tools.diagnosis.requests import classic_amounts, classic_requests
from dra_driver.tools.diagnosis.snapshot import NodeDriver

_FAILED_PREPARE = "FailedPrepareDynamicResources"
# The kubelet starts no container while it reports one of these.
_SETUP_FAILURES = (
    "FailedAttachVolume",
    "FailedCreatePodContainer",
    "FailedCreatePodSandBox",
    "FailedMapVolume",
    "FailedMount",
    "NetworkNotReady",
)
_PROGRESS = ("Pulling", "Pulled", "Created", "Started")
_ALLOCATE_ERROR = re.compile("Allocate failed .*? desc = (.*: .*), which is unexpected")
_RETRY_HINT = "the kubelet tries again within 90 s"


def _placement(snapshot: PodSnapshot) -> Iterator[Evidence]:
    for claim in snapshot.claims:
        if devices := first_few(f"{it.device} ({it.driver})" for it in claim.results):
            yield Step("allocation", f"{claim.name} has {devices}")
    if agent := snapshot.driver.agent:
        yield Step("agent", f"{agent.ref} is {'' if agent.is_ready else 'not '}ready")
        if agent.is_ready:
            yield RuledOut("an agent that is not ready")


def _was_turned_away(snapshot: PodSnapshot) -> Problem | None:
    status = snapshot.pod.status
    if status.reason != "UnexpectedAdmissionError" and not status.reason.startswith("OutOf"):
        return None
    detail = excerpt(status.message or status.reason)
    fix = "that is final, so delete the pod"
    if refusal := _ALLOCATE_ERROR.search(status.message):
        fix += f", and {excerpt(_problem_and_fix(refusal[1])[1])}"
    else:
        fix += "; after a reboot it means that the agent started too late"
    return Problem(f"the kubelet on {snapshot.node_name} turned it away: {detail}", fix)


def _taint_turned_it_away(snapshot: PodSnapshot) -> Problem | None:
    """The kubelet checks NoExecute taints itself, for a pod that names its node."""
    text = f"the kubelet on {snapshot.node_name} turned it away, for a taint with NoExecute"
    fix = "tolerate that taint or remove it, and make the pod again"
    return Problem(text, fix) if snapshot.pod.status.reason == "TaintToleration" else None


def _was_evicted(snapshot: PodSnapshot, reason: str, where: str) -> Problem | None:
    target = snapshot.condition("DisruptionTarget")
    if not (target.is_true and target.reason == reason):
        return None
    text = f"it was evicted for a taint with NoExecute on {where}"
    return Problem(text, "remove that taint, or tolerate it with no tolerationSeconds")


def _evicted_from_node(snapshot: PodSnapshot) -> Problem | None:
    return _was_evicted(snapshot, "DeletionByTaintManager", snapshot.node_name)


def _evicted_from_device(snapshot: PodSnapshot) -> Problem | None:
    where = "one of its devices, which a DeviceTaintRule may have added"
    return _was_evicted(snapshot, "DeletionByDeviceTaintManager", where)


_EVICTED: Table[PodSnapshot] = (
    Rule(cause.NODE_TAINT, _evicted_from_node),
    Rule(cause.DEVICE_TAINT, _evicted_from_device),
)


def _problem_and_fix(error: str) -> tuple[str, str]:
    """The fix follows the last colon, but for one in a line of YAML that it quotes."""
    *problem, fix = re.split(r": (?!\[)", error)
    return ": ".join(problem), fix


def _has_failed(snapshot: PodSnapshot) -> Problem:
    status = snapshot.pod.status
    detail = excerpt(status.message or status.reason or "no reason is given")
    return Problem(f"it has failed: {detail}", "see `kubectl describe pod`")


_ENDED: Table[PodSnapshot] = (
    Rule(cause.ADMISSION, _was_turned_away),
    Rule(cause.NODE_TAINT, _taint_turned_it_away),
    *CONTAINERS,
    Rule(cause.CONTAINER, _has_failed),
)


def _own_node_is_down(snapshot: PodSnapshot) -> Problem | None:
    if snapshot.node:
        return node_is_down(snapshot.node)
    for event in snapshot.events.items[-1:]:
        if event.reason == "NodeNotReady" and not snapshot.pod.is_ready:
            text = f'its last Event says of {snapshot.node_name}: "{message_of(event)}"'
            return Problem(text, NODE_DOWN_FIX)
    return None


def _needed_agent(snapshot: PodSnapshot, *, is_unregistered: bool = False) -> list[NodeDriver]:
    driver = snapshot.driver
    has_published = bool(driver.devices) or not snapshot.cluster.slices.is_known
    is_needed = any(claim.our_devices for claim in snapshot.claims)
    is_expected = should_have_agent(driver, has_published=has_published and not is_unregistered)
    return [driver] if is_needed and is_expected else []


def _cannot_be_unprepared(snapshot: PodSnapshot) -> Finding | None:
    if not (_needed_agent(snapshot) and (finding := judge(AGENT, snapshot.driver))):
        return None
    force = f"`kubectl delete pod {kubectl_arguments(snapshot.pod)} --force`"
    finding = replace(finding, fix=f"{finding.fix}; if the driver is gone for good, run {force}")
    return finding.after("it can't be deleted until its claims are unprepared, and ")


def _deletion_is_overdue(snapshot: PodSnapshot) -> Problem | None:
    metadata = snapshot.pod.metadata
    # This time is the end of the pod's grace period.
    if seconds_since(metadata.deletion_timestamp or "", snapshot.now) <= PATIENCE:
        return None
    fix = "ask what set them" if metadata.finalizers else "read the kubelet's log"
    return Problem(f"{_is_being_deleted(snapshot).text}, long after its grace period", fix)


def _is_being_deleted(snapshot: PodSnapshot) -> Problem:
    finalizers = first_few(snapshot.pod.metadata.finalizers)
    held = f", and has the finalizers {finalizers}" if finalizers else ""
    return Problem(f"it is being deleted{held}", may_last=True)


_DELETED: Table[PodSnapshot] = (
    Relay(_cannot_be_unprepared, AGENT),
    Rule(cause.UNKNOWN, _deletion_is_overdue),
    *_EVICTED,
    Rule(cause.WAITING, _is_being_deleted),
)


def _skipped_the_scheduler(snapshot: PodSnapshot) -> Problem | None:
    for entry in snapshot.claims:
        if not entry.is_reserved_for(snapshot.pod):
            return Problem(
                f"it is bound to {snapshot.node_name}, but no scheduler has given it "
                f'claim "{entry.name}"',
                "choose the node with a nodeSelector: nodeName skips the scheduler",
            )
    return None


def _kubelet_says(snapshot: PodSnapshot) -> tuple[str, str]:
    """Return the reason and message of the kubelet's last failure or progress in starting the pod.

    An Event outlasts its cause, so only later progress shows that a failure is over.
    """

    def order(event: Event) -> tuple[str, int]:  # Times are whole seconds.
        return event.last_seen, _PROGRESS.index(event.reason) if event.reason in _PROGRESS else -1

    reasons = (_FAILED_PREPARE, *_SETUP_FAILURES, *_PROGRESS)
    latest = max((it for it in snapshot.events if it.reason in reasons), key=order, default=None)
    return (latest.reason, excerpt(message_of(latest))) if latest else ("", "")


def _prepare_error(snapshot: PodSnapshot) -> str:
    reason, message = _kubelet_says(snapshot)
    return message if reason == _FAILED_PREPARE else ""


def _is_unregistered(snapshot: PodSnapshot) -> bool:
    """Those are the kubelet's words."""
    return DRIVER in (error := _prepare_error(snapshot)) and "not registered" in error


def _setup_has_failed(snapshot: PodSnapshot) -> Problem | None:
    reason, message = _kubelet_says(snapshot)
    if reason not in _SETUP_FAILURES:
        return None
    text = f"the kubelet on {snapshot.node_name} can't set it up: {reason}: {message}"
    if snapshot.pod.metadata.label(POOL_LABEL) is not None:
        return Problem(text, "run `kubectl dra doctor`, which checks the driver's own pods")
    return Problem(text, "correct what that error names, and the kubelet tries again")


def _domains_found(snapshot: PodSnapshot) -> Iterator[Evidence]:
    for named in snapshot.domains:
        if found := named.snapshot:
            yield RuledOut("a missing Domain")
            yield from found.steps
            if names := first_few(artifact.name for artifact in found.domain.spec.artifacts):
                where = "`dra-driver claims` on the node shows which are cached"
                yield Step("artifacts", f"{named.name} names {names}; {where}")
        elif snapshot.is_prepared:
            effects = "the pod keeps its last files, and any network of its guests has stopped"
            yield Step("domain", f"{named.name} has been deleted; {effects}")


def _domain_is_missing(snapshot: PodSnapshot) -> Problem | None:
    if not (named := next((it for it in snapshot.domains if not it.snapshot), None)):
        return None
    if named.found:
        text = f'the Domain "{named.name}" that its claim names by UID was deleted and made again'
        return Problem(text, "make the pod and its claim again too")
    text = f'Domain "{named.name}" does not exist in namespace "{snapshot.pod.namespace}"'
    return Problem(text, "create it there, and the pod starts at the kubelet's next try")


def _kubelet_finds_no_agent(snapshot: PodSnapshot) -> Problem | None:
    if snapshot.driver.agent or not _is_unregistered(snapshot):
        return None
    text = f"the kubelet on {snapshot.node_name} found no agent to prepare its claims"
    fix = f"have the agent there checked; {_RETRY_HINT}"
    return Problem(f"{text}: {_prepare_error(snapshot)}", fix)


def _is_downloading(snapshot: PodSnapshot) -> Problem | None:
    reason, words = reason_of_prepare_error(_prepare_error(snapshot))
    if reason != Reason.DOWNLOADING:
        return None
    text = f"the agent on {snapshot.node_name} is busy with {words}"
    return Problem(text, "the pod starts once the files are there", may_last=True)


def _artifact_has_failed(snapshot: PodSnapshot) -> Problem | None:
    reason, words = reason_of_prepare_error(_prepare_error(snapshot))
    if reason != Reason.ARTIFACT_FAILED:
        return None
    what, fix = _problem_and_fix(words)
    return Problem(
        f"on its last try, the agent on {snapshot.node_name} could not get {what}",
        f"{fix}. The pod can stay: {_RETRY_HINT}, and this error shows until then",
    )


def _index_delays(snapshot: PodSnapshot) -> Iterator[Delay]:
    """Any other error from Prepare comes first."""
    error = _prepare_error(snapshot)
    if reason_of_prepare_error(error)[0] == Reason.NO_INDEX if error else snapshot.domains.is_known:
        for name in snapshot.unindexed_in:
            yield Delay(f'it has no index in Domain "{name}"', bool(error), snapshot.controller)


def _prepare_has_failed(snapshot: PodSnapshot) -> Problem | None:
    if not (error := _prepare_error(snapshot)):
        return None
    doctor = f"if that lasts, run {snapshot.driver.command('doctor')}"
    fix = doctor if _is_unregistered(snapshot) else "correct what that error names"
    text = f"the last try to prepare its claims on {snapshot.node_name} failed: {error}"
    return Problem(text, f"{fix}; {_RETRY_HINT}")


def _is_starting(snapshot: PodSnapshot) -> Problem:
    reason, message = _kubelet_says(snapshot)
    if reason == "Pulling":
        return Problem(f"the kubelet on {snapshot.node_name} says: {message}", may_last=True)
    text = f"the kubelet on {snapshot.node_name} has not started its containers yet"
    return Problem(text, "if that lasts, read the kubelet's log")


_UNPREPARED: Table[PodSnapshot] = (
    Rule(cause.SCHEDULER_SKIPPED, _skipped_the_scheduler),
    Rule(cause.SETUP_FAILED, _setup_has_failed),
    Each(lambda it: _needed_agent(it, is_unregistered=_is_unregistered(it)), AGENT),
    Show(_domains_found),
    Rule(cause.MISSING_DOMAIN, _domain_is_missing),
    Rule(cause.NO_AGENT, _kubelet_finds_no_agent),
    Rule(cause.WAITING, _is_downloading),
    Rule(cause.ARTIFACT_FAILED, _artifact_has_failed),
    Each(_index_delays, DELAY),
    Rule(cause.PREPARE_FAILED, _prepare_has_failed),
    Rule(cause.WAITING, _is_starting),
)


def _runtime_warning(snapshot: PodSnapshot) -> Iterator[Step]:
    if snapshot.claims and (runtime := snapshot.runtime).startswith("containerd://1."):
        yield Step(
            "runtime", f"{runtime} gives a claim's devices only with enable_cdi: see `doctor`"
        )


def _holds_unhealthy_device(snapshot: PodSnapshot) -> Problem | None:
    unhealthy = first_few(_unhealthy_on_node(snapshot)) or first_few(
        unhealthy_in_status(snapshot.pod)
    )
    if not unhealthy:
        return None
    command = snapshot.driver.command("devices")
    return Problem(
        f"a device that it holds on {snapshot.node_name} is unhealthy: {unhealthy}",
        f"mend the device, or move the pod; {command} says what is wrong",
    )


def _unhealthy_on_node(snapshot: PodSnapshot) -> Iterator[str]:
    cluster, driver = snapshot.cluster, snapshot.driver
    for claim in snapshot.claims if cluster.slices.is_known else ():
        for name in claim.our_devices:
            device = next((device for device in driver.devices if name in device.names), None)
            if device and not device.is_unhealthy:
                continue
            # In a cluster without device taints, an unhealthy device is removed from its slice. A
            # renamed device is too, so a missing one counts only if the agent has reported it.
            kinds = kinds_requested(claim.classes, cluster.class_specs, driver.kinds)
            if (message := driver.ill_health(kinds)) or device:
                yield message or name
    healthy = classic_amounts(snapshot.node.status.allocatable) if snapshot.node else {}
    for resource in classic_requests(snapshot.pod):
        # The API does not say which device the pod has, so all of them have to be unhealthy.
        message = driver.ill_health(kinds_named([resource], driver.kinds))
        if message and healthy.get(resource) == 0:
            yield message


def unhealthy_in_status(pod: Pod) -> Iterator[str]:
    for status in pod.container_statuses:
        for allocation in status.allocated_resources_status:
            yield from (it.resource_id for it in allocation.resources if it.health == "Unhealthy")


def _agent_cannot_serve_domain(snapshot: PodSnapshot) -> Problem | None:
    """A claim without the template's selectors may get the slot of such an agent."""
    driver = snapshot.driver
    domains = (named.found.domain for named in snapshot.domains if named.found)
    for attribute in (name for domain in domains for name in needed_attributes(domain)):
        selector = selector_for(attribute)["cel"]["expression"]
        unmet = Problem(f"no device on {driver.node} matches `{selector}`")
        if problem := advised(unmet, selector_advice(driver, selector, driver.devices)):
            fix = f"{problem.fix}; to keep claims off such nodes, select on `{selector}`"
            return replace(problem, fix=fix)
    return None


def _is_initialising(snapshot: PodSnapshot) -> Problem | None:
    for status in snapshot.pod.status.init_container_statuses:
        if status.state.running:
            text = f'its init container "{status.name}" still runs'
            return Problem(text, "if that lasts, read its log", may_last=True)
    return None


_PENDING: Table[PodSnapshot] = (
    Rule(cause.WAITING, _is_initialising),
    Rule(cause.SETUP_FAILED, _setup_has_failed),
    Rule(cause.WAITING, _is_starting),
)


def _why_unready(snapshot: PodSnapshot) -> str:
    probe = latest_message(snapshot.events, "Unhealthy")
    return excerpt(probe or snapshot.condition("Ready").message or "no reason is given")


def _is_not_ready_yet(snapshot: PodSnapshot) -> Problem | None:
    problem = _is_not_ready(snapshot)
    return None if snapshot.is_overdue else replace(problem, fix=f"if that lasts, {problem.fix}")


def _is_not_ready(snapshot: PodSnapshot) -> Problem:
    text = f"it runs on {snapshot.node_name}, and is not ready: {_why_unready(snapshot)}"
    fix = f"read `kubectl logs {kubectl_arguments(snapshot.pod)}`"
    return Problem(text + clash_note(snapshot), fix)


_UNREADY: Table[PodSnapshot] = (
    Each(lambda it: clash_behind(it, [_why_unready(it)]), TEMPLATE),
    Rule(cause.WAITING, _is_not_ready_yet),
    Rule(cause.NOT_READY, _is_not_ready),
)


def _runs(snapshot: PodSnapshot) -> Problem:
    runs = f"it runs on {snapshot.node_name}"
    held = [result.device for claim in snapshot.claims for result in claim.results]
    held += [f"{amount} {name}" for name, amount in classic_requests(snapshot.pod).items()]
    if held:
        return Problem(f"{runs} with {first_few(held)}")
    if snapshot.entries:
        return Problem(f"{runs}, so its claims were prepared")
    return Problem(f"{runs}, and asks for no device")


SCHEDULED: Table[PodSnapshot] = (
    Show(_placement),
    When(lambda it: it.pod.has_ended and not it.pod.is_being_deleted, _ENDED),
    Rule(cause.NODE_NOT_READY, _own_node_is_down),
    Show(lambda it: [RuledOut("a node that is not ready")] if it.node else []),
    When(lambda it: it.pod.is_being_deleted, _DELETED),
    When(lambda it: not it.is_prepared, _UNPREPARED),
    Show(_runtime_warning),
    Show(_domains_found),
    Rule(cause.UNHEALTHY, _holds_unhealthy_device),
    Rule(cause.NOT_OFFERED, _agent_cannot_serve_domain),
    *CONTAINERS,
    Rule(cause.CLAIM_UNUSED, claim_is_unused),
    When(lambda it: it.pod.status.phase != "Running", _PENDING),
    When(lambda it: it.condition("Ready").status == "False", _UNREADY),
    Rule(cause.HEALTHY, _runs),
)
