"""Explains why a Domain has fewer members than its size."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from dra_driver.domains.members import MEMBER_LABEL, count_with_address, members_of
from dra_driver.kube.claims import owner_pod
from dra_driver.kube.untyped import CLAIMS, PODS
from dra_driver.model.errors import counted, first_few
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import (
    has_condition,
    is_being_deleted,
    name_of,
    status_of,
)
from dra_driver.tools.diagnosis.explain import workloads
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.controller import explain_controller_delay
from dra_driver.tools.diagnosis.explain.domain_status import template_name, templates_of
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader

DiagnosePod = Callable[[PodContext], Awaitable[Finding]]

_READY_FILE_PATTERN = re.compile(r"(/run/domains/[^/]+|DRA_DOMAIN_DIR\W*)/ready")
AT_ONCE = 16  # pods that are examined


@dataclass(frozen=True)
class JoiningPods:
    """The pods that are, were or ask to be members of a Domain."""

    pods: Sequence[Json]

    @property
    def active(self) -> list[Json]:
        return list(filter(workloads.is_active, self.pods))

    @property
    def latest_failures(self) -> list[Json]:
        """A failed pod stays until it is deleted, so it counts only until a later one is made."""
        others = (_created_at(pod) for pod in self.pods if not _has_failed(pod))
        latest = max(others, default="")
        return [pod for pod in self.pods if _has_failed(pod) and _created_at(pod) >= latest]

    @property
    def unreplaced_failures(self) -> list[Json]:
        """The latest failures, and earlier ones that no workload has made up for."""
        latest = {name_of(pod) for pod in self.latest_failures}
        return [
            pod
            for pod in filter(_has_failed, self.pods)
            if name_of(pod) in latest or not pod["metadata"].get("ownerReferences")
        ]


def _has_failed(pod: Json) -> bool:
    return status_of(pod).get("phase") == "Failed"


def _created_at(pod: Json) -> str:
    return str(pod["metadata"]["creationTimestamp"])


async def joining_pods(reader: ClusterReader, domain: Json) -> JoiningPods | None:
    """Return None if the user may not list the pods."""
    namespace = domain["metadata"]["namespace"]
    labels = f"{MEMBER_LABEL}={name_of(domain)}"
    owners = await reader.collect(CLAIMS, owner_pod, namespace, labels=labels) or []
    uids = {owner.uid for owner in owners} | {member.pod_uid for member in members_of(domain)}

    def keep(pod: Json) -> Json | None:
        joins = pod["metadata"]["uid"] in uids or template_name(domain) in templates_of(pod)
        return pod if joins and not is_being_deleted(pod) else None

    pods = await reader.collect(PODS, keep, namespace)
    return None if pods is None else JoiningPods(pods)


async def worst_pod(
    reader: ClusterReader, pods: Sequence[Json], diagnose: DiagnosePod
) -> tuple[Json, Finding] | None:
    """Return the first pod that is stuck, or else the first that waits. None if all are fine.

    Only a stuck pod ends the search, so callers put the likeliest first.
    """
    waiting = None
    for start in range(0, len(pods), AT_ONCE):
        batch = pods[start : start + AT_ONCE]
        findings = await asyncio.gather(*(diagnose(PodContext(reader, pod)) for pod in batch))
        for pod, finding in zip(batch, findings, strict=True):
            if finding.needs_attention:
                return pod, finding
            if finding.cause == Cause.WAITING:
                waiting = waiting or (pod, finding)
    return waiting


async def check_pods(
    reader: ClusterReader, pods: Sequence[Json], diagnose: DiagnosePod
) -> Finding | None:
    """Return the worst pod's finding, with the pod's name in it. None if all are fine."""
    pods = sorted(pods, key=lambda pod: (has_condition(pod, "Ready"), "podIP" in status_of(pod)))
    if not (worst := await worst_pod(reader, pods, diagnose)):
        return None
    pod, finding = worst
    state = "is stuck" if finding.needs_attention else "waits"
    return replace(finding, problem=f'pod "{name_of(pod)}" {state}: {finding.problem}')


async def check_stuck_pods(
    reader: ClusterReader, pods: Sequence[Json], diagnose: DiagnosePod
) -> Finding | None:
    finding = await check_pods(reader, pods, diagnose)
    return finding if finding and finding.needs_attention else None


async def explain_missing_members(
    reader: ClusterReader, domain: Json, diagnose: DiagnosePod
) -> Finding:
    members, size = members_of(domain), domain["spec"]["size"]
    state = f'Domain "{name_of(domain)}" has {count_with_address(members)} of its {size} members'
    if (joining := await joining_pods(reader, domain)) is None:
        return Finding(Cause.UNKNOWN, f"{state}, and you may not list its pods")
    pods = joining.active
    present = {member.pod_uid for member in members if member.address}
    absent = [pod for pod in pods if pod["metadata"]["uid"] not in present]
    finding = await check_stuck_pods(reader, absent, diagnose)
    if not finding and len(pods) < size:
        finding = await check_stuck_pods(reader, joining.unreplaced_failures, diagnose)
        finding = finding or await _explain_too_few_pods(reader, domain, pods)
    if finding:
        return replace(finding, problem=f"{state}, and {finding.problem}")
    if unlisted := [pod for pod in absent if "podIP" in status_of(pod)]:
        symptom = (
            f"{state}, and its status lacks the address of {first_few(map(name_of, unlisted))}"
        )
        overdue = any(PodContext(reader, pod).is_overdue for pod in unlisted)
        return await explain_controller_delay(reader, symptom, overdue=overdue)
    problem = f"{state}, and these pods are still starting: {first_few(map(name_of, absent))}"
    return Finding(Cause.WAITING, problem, may_last=True)


async def _explain_too_few_pods(
    reader: ClusterReader, domain: Json, pods: Sequence[Json]
) -> Finding:
    size, planned = domain["spec"]["size"], 0
    owners: dict[workloads.Target, tuple[Json, list[Json]]] = {}
    for pod in pods:
        if owner := await workloads.owner_of(reader, pod):
            owners.setdefault(owner[0], (owner[1], []))[1].append(pod)
        else:
            planned += 1
    planned += sum(
        workloads.desired_pod_count(target.kind, workload)
        for target, (workload, _) in owners.items()
    )
    if planned < size:
        more = counted(size - planned, "more pod")
        fix = (
            f"give {first_few(map(str, owners))} {more}"
            if owners
            else f"create {more} with its template"
        )
        problem = f"only {counted(planned, 'pod')} will ask to join it"
        return Finding(Cause.TOO_FEW_MEMBERS, problem, f"{fix}, or lower the Domain's `size`")
    for target, (workload, own_pods) in owners.items():
        if len(own_pods) < workloads.desired_pod_count(target.kind, workload) and (
            finding := await workloads.check_pod_creation(reader, workload, short_of_pods=True)
            or _check_ordered_start(reader, target, workload, own_pods)
        ):
            return finding
    problem = f"{first_few(map(str, owners))} has yet to make the others"
    if all(PodContext(reader, pod).is_overdue for pod in pods):
        problem += ", and no Event says why"
        return Finding(Cause.UNKNOWN, problem, workloads.IDLE_CONTROLLER_FIX)
    return Finding(Cause.WAITING, problem)


def _check_ordered_start(
    reader: ClusterReader, target: workloads.Target, workload: Json, pods: Sequence[Json]
) -> Finding | None:
    if target.kind != "StatefulSet" or workload["spec"].get("podManagementPolicy") == "Parallel":
        return None
    for pod in pods:
        waits = (
            _READY_FILE_PATTERN.search(json.dumps(pod["spec"]))
            or PodContext(reader, pod).is_overdue
        )
        if waits and not has_condition(pod, "Ready"):
            return Finding(
                Cause.TOO_FEW_MEMBERS,
                f'{target} makes no more pods until "{name_of(pod)}" is ready, '
                "which it never is if it waits for the others",
                "delete the StatefulSet, and create it with `podManagementPolicy: Parallel`",
            )
    return None
