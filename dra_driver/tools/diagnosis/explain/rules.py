"""The tables by which a pod, a workload and a Domain are judged. Start reading at `POD`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from msgspec.json import encode

from dra_driver.kube.objects.meta import condition
from dra_driver.kube.objects.workloads import Pod
from dra_driver.model.errors import counted, excerpt, first_few
from dra_driver.tools.diagnosis.explain import findings as cause
from dra_driver.tools.diagnosis.explain.claims import (
    CLAIMS,
    DELAY,
    REFUSAL,
    TEMPLATE,
    Delay,
    Refusal,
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
    conclude,
)
from dra_driver.tools.diagnosis.explain.scheduled import SCHEDULED
from dra_driver.tools.diagnosis.explain.subjects import (
    PATIENCE,
    DomainSnapshot,
    PodSnapshot,
    TemplateOwner,
    WorkloadSnapshot,
    age_of,
    message_of,
    seconds_unchanged,
)
from dra_driver.tools.diagnosis.explain.unscheduled import UNSCHEDULED
from dra_driver.tools.diagnosis.requests import classic_requests

# The scheduler's message has a step of its own, and a pod starts in spite of the others.
_NOT_QUOTED = ("FailedScheduling", "MissingClusterDNS", "DNSConfigForming")
_QUOTED_WARNINGS = 3
_READY_FILE_PATTERN = re.compile(rb"(/run/domains/[^/]+|DRA_DOMAIN_DIR\W*)/ready")
_NEW_POD_HINT = (
    "If you change the pod's spec or its Domain, or delete and recreate its claim template, "
    "make the pod again"
)
_IDLE_CONTROLLER_FIX = (
    "ask again if the workload has just changed; otherwise check that it is not paused, "
    "and that kube-controller-manager runs"
)


def _pod_state(snapshot: PodSnapshot) -> Iterator[Step]:
    phase, node = snapshot.pod.status.phase or "Pending", snapshot.node_name
    yield Step("pod", f"{phase}, on {node}" if node else f"{phase}, with no node")
    if amounts := classic_requests(snapshot.pod):
        yield Step("limits", first_few(f"{amount} {name}" for name, amount in amounts.items()))


def _ran_to_its_end(snapshot: PodSnapshot) -> Problem | None:
    return Problem(f"it ran to its end on {snapshot.node_name}") if snapshot.has_finished else None


def _warnings(snapshot: PodSnapshot) -> Iterator[Evidence]:
    """What Kubernetes itself reports comes before any reasoning: its last word on each reason."""
    if not snapshot.pod.is_ready:
        latest = {
            event.reason: message_of(event)
            for event in snapshot.events
            if event.type == "Warning" and event.reason not in _NOT_QUOTED
        }
        for reason, message in list(latest.items())[-_QUOTED_WARNINGS:]:
            yield Step("event", f"{reason}: {excerpt(message)}")
        if not latest and snapshot.events.is_known:
            yield RuledOut("a warning from the kubelet")
    if not snapshot.cluster.dra:
        yield Step("cluster", "it serves no DRA, and drops the claims from a pod's spec")


def _claims_were_dropped(snapshot: PodSnapshot) -> Problem | None:
    text = "its manifest has claims, and this cluster serves no DRA"
    fix = "ask for the classic resource in the container's limits, or move to Kubernetes 1.34"
    return Problem(text, fix) if snapshot.has_lost_claims else None


POD: Table[PodSnapshot] = (
    Show(_pod_state),
    Rule(cause.HEALTHY, _ran_to_its_end),
    Show(_warnings),
    Rule(cause.NO_DRA, _claims_were_dropped),
    *CLAIMS,
    When(lambda it: not (it.node_name or it.pod.has_ended), UNSCHEDULED),
    *SCHEDULED,
)


def judge_pod(snapshot: PodSnapshot, trail: list[Evidence] | None = None) -> Finding:
    """A pod that has no trouble of its own is as stuck as the peers that it waits for."""
    finding = conclude(POD, snapshot, trail)
    if finding.cause.may_need_new_pod:
        return replace(finding, fix=f"{finding.fix}. {_NEW_POD_HINT}")
    if finding.cause == cause.WAITING and not finding.may_last and snapshot.is_overdue:
        minutes = seconds_unchanged(snapshot.pod, snapshot.now) // 60
        text = f"{finding.text}, and nothing has changed for {minutes:.0f} minutes"
        return Finding(text, finding.fix.removeprefix("if that lasts, "), cause=cause.UNKNOWN)
    if snapshot.waits_in and not is_stuck_by_itself(finding):
        return judge_shortfall(snapshot.waits_in)
    return finding


def is_stuck_by_itself(finding: Finding) -> bool:
    """A member may stay unready for as long as its Domain lacks others."""
    return finding.cause.needs_attention and finding.cause != cause.NOT_READY


def _pod_refusals(snapshot: WorkloadSnapshot) -> list[Refusal]:
    return [Refusal("its next pod", snapshot.refusal)] if snapshot.refusal else []


def _has_made_some_pods(snapshot: WorkloadSnapshot) -> Problem | None:
    text = f"its controller has made {snapshot.active} of {snapshot.desired} pods"
    return Problem(text) if snapshot.pods and snapshot.is_short else None


def _job_has_failed(snapshot: WorkloadSnapshot) -> Problem | None:
    if not (failed := snapshot.condition("Failed")).is_true:
        return None
    detail = excerpt(failed.message or "no reason is given")
    text = f"it has failed, and no failed pod of it is left to examine: {detail}"
    return Problem(text, "run it again, and ask while it has a pod")


def _wants_no_pods(snapshot: WorkloadSnapshot) -> Problem | None:
    return None if snapshot.desired else Problem("it wants no pods")


def _is_new(snapshot: WorkloadSnapshot) -> Problem | None:
    is_new = age_of(snapshot.workload, snapshot.now) <= PATIENCE
    return Problem("its controller has made no pod yet") if is_new else None


def _has_made_no_pod(snapshot: WorkloadSnapshot) -> Problem:
    return Problem("its controller has made no pod, and no Event says why", _IDLE_CONTROLLER_FIX)


# For a workload that none of its pods explains.
WORKLOAD: Table[WorkloadSnapshot] = (
    Each(_pod_refusals, REFUSAL),
    Rule(cause.WAITING, _has_made_some_pods),
    Rule(cause.CONTAINER, _job_has_failed),
    Rule(cause.HEALTHY, _wants_no_pods),
    Rule(cause.WAITING, _is_new),
    Rule(cause.UNKNOWN, _has_made_no_pod),
)


def _too_few_will_join(snapshot: DomainSnapshot) -> Problem | None:
    workloads = snapshot.workloads
    planned = len(snapshot.pods) + sum(one.desired - one.active for one in workloads)
    if planned >= snapshot.size:
        return None
    more, names = counted(snapshot.size - planned, "more pod"), first_few(map(str, workloads))
    fix = f"give {names} {more}" if workloads else f"create {more} with its template"
    text = f"only {counted(planned, 'pod')} will ask to join it"
    return Problem(text, f"{fix}, or lower the Domain's `size`")


def _starts_in_order(snapshot: WorkloadSnapshot) -> Problem | None:
    if snapshot.kind != "StatefulSet" or snapshot.workload.spec.pod_management_policy == "Parallel":
        return None
    for pod in snapshot.pods:
        waits = _READY_FILE_PATTERN.search(encode(pod.spec)) or _is_overdue(pod, snapshot.now)
        if waits and not pod.is_ready:
            return Problem(
                f'{snapshot} makes no more pods until "{pod.name}" is ready, '
                "which it never is if it waits for the others",
                "delete the StatefulSet, and create it with `podManagementPolicy: Parallel`",
            )
    return None


def _is_overdue(pod: Pod, now: float) -> bool:
    return seconds_unchanged(pod, now) > PATIENCE


def _others_are_overdue(snapshot: DomainSnapshot) -> Problem | None:
    if not all(_is_overdue(pod, snapshot.now) for pod in snapshot.pods):
        return None
    return Problem(f"{_others_are_due(snapshot).text}, and no Event says why", _IDLE_CONTROLLER_FIX)


def _others_are_due(snapshot: DomainSnapshot) -> Problem:
    return Problem(f"{first_few(map(str, snapshot.workloads))} has yet to make the others")


_SHORT_WORKLOAD: Table[WorkloadSnapshot] = (
    Each(_pod_refusals, REFUSAL),
    Rule(cause.TOO_FEW_MEMBERS, _starts_in_order),
)
_TOO_FEW_PODS: Table[DomainSnapshot] = (
    Rule(cause.TOO_FEW_MEMBERS, _too_few_will_join),
    Each(lambda it: (one for one in it.workloads if one.is_short), _SHORT_WORKLOAD),
    Rule(cause.UNKNOWN, _others_are_overdue),
    Rule(cause.WAITING, _others_are_due),
)


def _shortfall(snapshot: DomainSnapshot) -> str:
    name = snapshot.domain.name
    return f'Domain "{name}" has {snapshot.present} of its {snapshot.size} members, and '


def _pods_are_hidden(snapshot: DomainSnapshot) -> Problem | None:
    text = f"{_shortfall(snapshot)}you may not list its pods"
    return None if snapshot.pods.is_known else Problem(text)


def _of_pod(snapshot: PodSnapshot) -> Finding:
    finding = judge_pod(snapshot)
    state = "is stuck" if finding.cause.needs_attention else "waits"
    return finding.after(f'pod "{snapshot.pod.name}" {state}: ')


def _culprit(snapshot: DomainSnapshot) -> Finding | None:
    return _of_pod(snapshot.culprit).after(_shortfall(snapshot)) if snapshot.culprit else None


def _too_few_pods(snapshot: DomainSnapshot) -> Finding | None:
    if len(snapshot.pods) >= snapshot.size:
        return None
    return conclude(_TOO_FEW_PODS, snapshot).after(_shortfall(snapshot))


def _address_delays(snapshot: DomainSnapshot) -> Iterator[Delay]:
    if pods := snapshot.unlisted:
        names = first_few(pod.name for pod in pods)
        symptom = f"{_shortfall(snapshot)}its status lacks the address of {names}"
        is_overdue = any(_is_overdue(pod, snapshot.now) for pod in pods)
        yield Delay(symptom, is_overdue, snapshot.controller)


def _pods_are_starting(snapshot: DomainSnapshot) -> Problem:
    names = first_few(pod.name for pod in snapshot.absent)
    return Problem(f"{_shortfall(snapshot)}these pods are still starting: {names}", may_last=True)


_MISSING_MEMBERS: Table[DomainSnapshot] = (
    Rule(cause.UNKNOWN, _pods_are_hidden),
    Relay(_culprit, POD),
    Relay(_too_few_pods, _TOO_FEW_PODS),
    Each(_address_delays, DELAY),
    Rule(cause.WAITING, _pods_are_starting),
)


@lru_cache  # Each of a Domain's members asks.
def judge_shortfall(snapshot: DomainSnapshot) -> Finding:
    return conclude(_MISSING_MEMBERS, snapshot)


def _status_delays(snapshot: DomainSnapshot) -> Iterator[Delay]:
    if snapshot.is_stale:
        domain, symptom = snapshot.domain, "its status does not describe its latest spec"
        never_written = not domain.status and age_of(domain, snapshot.now) > PATIENCE
        yield Delay(symptom, never_written, snapshot.controller)


def _spec_is_invalid(snapshot: DomainSnapshot) -> Problem | None:
    ready = condition(snapshot.status.conditions, "Ready")
    fix = "correct its spec, or make the Domain again if that field can't be changed"
    return Problem(excerpt(ready.message), fix) if ready.reason == "InvalidSpec" else None


def _missing_members(snapshot: DomainSnapshot) -> Finding | None:
    """While the missing members only wait, one that is there may be stuck."""
    if not snapshot.lacks_members:
        return None
    finding, worst = judge_shortfall(snapshot), _worst_pod(snapshot)
    overrides = worst and is_stuck_by_itself(worst) and not finding.cause.needs_attention
    return worst if overrides else finding


def _worst_pod(snapshot: DomainSnapshot) -> Finding | None:
    return _of_pod(snapshot.worst) if snapshot.worst else None


def _domain_is_not_ready(snapshot: DomainSnapshot) -> Problem | None:
    ready = condition(snapshot.status.conditions, "Ready")
    return Problem(excerpt(ready.message or "it is not ready")) if ready.status == "False" else None


def _domain_is_ready(snapshot: DomainSnapshot) -> Problem:
    state = f"it is ready, with {counted(len(snapshot.members), 'member')}"
    return Problem(state if snapshot.pods.is_known else f"{state}, as far as its status shows")


# What a Domain's status alone can tell.
DOMAIN_STATUS: Table[DomainSnapshot] = (
    Show(lambda it: it.steps),
    Each(_status_delays, DELAY),
    Rule(cause.INVALID_DOMAIN, _spec_is_invalid),
    Each(lambda it: [TemplateOwner.of(it.domain)], TEMPLATE),
)
DOMAIN: Table[DomainSnapshot] = (
    *DOMAIN_STATUS,
    Relay(_missing_members, _MISSING_MEMBERS),
    Relay(_worst_pod, POD),
    Rule(cause.WAITING, _domain_is_not_ready),
    Rule(cause.HEALTHY, _domain_is_ready),
)
