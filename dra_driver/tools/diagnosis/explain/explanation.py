"""What the command asks for: the explanation of one subject, or of every stuck pod."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from dra_driver.kube.objects.domain import Domain
from dra_driver.kube.objects.meta import ApiObject
from dra_driver.kube.objects.workloads import Pod, Workload
from dra_driver.kube.resources import DOMAINS, EVENTS
from dra_driver.model.errors import DriverError
from dra_driver.model.reasons import Reason
from dra_driver.tools.diagnosis.explain import findings as cause
from dra_driver.tools.diagnosis.explain.findings import Evidence, Finding, RuledOut, Step, conclude
from dra_driver.tools.diagnosis.explain.reading import AT_ONCE, read_domain, read_pod, read_workload
from dra_driver.tools.diagnosis.explain.rules import DOMAIN, WORKLOAD, judge_pod
from dra_driver.tools.diagnosis.explain.scheduled import unhealthy_in_status
from dra_driver.tools.diagnosis.explain.subjects import DomainSnapshot, PodSnapshot
from dra_driver.tools.diagnosis.reader import PODS, WORKLOADS, Reader, Scope
from dra_driver.tools.diagnosis.requests import classic_requests

MAX_EXAMINED = 1000

_VERDICT_WORDING = {"healthy": "fine", "unknown": "stuck, and the cause is unknown"}


@dataclass(frozen=True)
class Explanation:
    kind: str
    namespace: str
    name: str
    finding: Finding
    steps: Sequence[Step]
    ruled_out: Sequence[str]  # Given only if the cause is unknown.

    @classmethod
    def of(
        cls, kind: str, subject: ApiObject, finding: Finding, trail: Iterable[Evidence]
    ) -> "Explanation":
        evidence = dict.fromkeys(trail)
        steps = [one for one in evidence if isinstance(one, Step)]
        ruled_out = [str(one) for one in evidence if isinstance(one, RuledOut)]
        shown = ruled_out if finding.cause == cause.UNKNOWN else []
        return cls(kind, subject.namespace, subject.name, finding, steps, shown)

    @property
    def headline(self) -> str:
        """The start of the summary, as in "Pod default/app is stuck"."""
        verdict = self.finding.cause.verdict
        wording = _VERDICT_WORDING.get(verdict, verdict)
        return f"{self.kind} {self.namespace}/{self.name} is {wording}"


@dataclass(frozen=True)
class StuckPods:
    by_cause: dict[str, list[Explanation]]  # The most common cause comes first.
    listed: int
    waiting: int
    not_examined: int


async def explain_one(reader: Reader, kind: str, namespace: str, name: str) -> Explanation:
    if kind == "Pod":
        if pod := await reader.api.get(PODS, namespace, name):
            return _of_pod(await read_pod(reader, pod))
        if owner := await _failed_owner(reader, namespace, name):
            return await _of_workload(reader, *owner)
    elif kind == "Domain":
        if domain := await reader.api.get(DOMAINS, namespace, name):
            trail: list[Evidence] = []
            finding = conclude(DOMAIN, await read_domain(reader, domain), trail)
            return Explanation.of(kind, domain, finding, trail)
    elif workload := await reader.api.get(WORKLOADS[kind], namespace, name):
        return await _of_workload(reader, kind, workload)
    raise DriverError(
        f'{kind.lower()} "{name}" not found in namespace "{namespace}": check the '
        "name and -n; for a pod that was never created, name its owner, as in deployment/NAME"
    )


def _of_pod(snapshot: PodSnapshot, *earlier: Step) -> Explanation:
    trail: list[Evidence] = [*earlier]
    return Explanation.of("Pod", snapshot.pod, judge_pod(snapshot, trail), trail)


async def _of_workload(reader: Reader, kind: str, workload: Workload) -> Explanation:
    snapshot, pod = await read_workload(reader, kind, workload)
    step = Step(kind.lower(), f"{workload.name} has {snapshot.active} of {snapshot.desired} pods")
    if pod:
        return _of_pod(pod, step)
    return Explanation.of(kind, workload, conclude(WORKLOAD, snapshot), [step])


async def _failed_owner(reader: Reader, namespace: str, pod: str) -> tuple[str, Workload] | None:
    """Find the workload that failed to create a pod of this name, or that has this name itself."""
    events = await reader.list(EVENTS, namespace, fields="reason=FailedCreate")
    for event in sorted(events, key=attrgetter("last_seen"), reverse=True):
        kind, name = event.involved_object.kind, event.involved_object.name
        of_deployment = kind == "ReplicaSet" and name.rpartition("-")[0] == pod
        if kind in WORKLOADS and (name in (pod, pod.rpartition("-")[0]) or of_deployment):
            workload = (await reader.get(WORKLOADS[kind], namespace, name)).first
            return (kind, workload) if workload else None
    return None


async def find_stuck_pods(reader: Reader, scope: Scope) -> StuckPods:
    members, events = await asyncio.gather(
        scope.collect(reader, DOMAINS, _waiting_members),
        reader.node_events(Reason.DEVICE_UNHEALTHY),
    )
    waiting_members = {uid for uids in members for uid in uids}
    unhealthy_nodes = {event.involved_object.name for event in events}
    listed = found = 0

    def keep(pod: Pod) -> Pod | None:
        nonlocal listed, found
        is_suspect = _may_be_stuck(pod, waiting_members, unhealthy_nodes)
        listed, found = listed + 1, found + is_suspect
        return pod if is_suspect and found <= MAX_EXAMINED else None

    async def examine(pod: Pod) -> Explanation:
        async with turns:
            return _of_pod(await read_pod(reader, pod))

    suspects = await scope.collect(reader, PODS, keep, labels=scope.labels)
    if not suspects.is_known:
        raise scope.forbidden_error(PODS)
    reader.expect_events_of(suspects)
    turns, by_cause = asyncio.Semaphore(AT_ONCE), defaultdict(list)
    for explanation in await asyncio.gather(*map(examine, suspects)):
        by_cause[explanation.finding.cause.code].append(explanation)
    waiting = len(by_cause.pop(cause.WAITING.code, []))
    by_cause.pop(cause.HEALTHY.code, None)
    ordered = dict(sorted(by_cause.items(), key=lambda item: (-len(item[1]), item[0])))
    return StuckPods(ordered, listed, waiting, found - len(suspects))


def _waiting_members(domain: Domain) -> list[str] | None:
    snapshot = DomainSnapshot(domain, now=0)
    return list(snapshot.members) if snapshot.lacks_members else None


def _may_be_stuck(pod: Pod, waiting_members: set[str], unhealthy_nodes: set[str]) -> bool:
    """Only such pods are examined, since each takes several requests."""
    if pod.status.phase == "Succeeded":
        return pod.is_being_deleted
    claims = {entry.name for entry in pod.spec.resource_claims}
    return (
        not pod.is_ready
        or pod.is_being_deleted
        or pod.uid in waiting_members
        or (pod.spec.node_name in unhealthy_nodes and bool(claims or classic_requests(pod)))
        or any(unhealthy_in_status(pod))
        or claims != {use.name for one in pod.containers for use in one.resources.claims}
    )
