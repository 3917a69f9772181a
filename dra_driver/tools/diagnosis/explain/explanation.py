"""The entry point, which follows a workload or Domain to a pod, its claims, and then the nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from dra_driver.domains.members import is_ready, members_of
from dra_driver.model.errors import DriverError, counted, excerpt, first_few
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import (
    age_of,
    condition,
    has_condition,
    has_ended,
    is_being_deleted,
    name_of,
    status_of,
)
from dra_driver.tools.diagnosis.explain import workloads
from dra_driver.tools.diagnosis.explain.claims import resolve_claims
from dra_driver.tools.diagnosis.explain.context import PATIENCE, PodContext, Step
from dra_driver.tools.diagnosis.explain.controller import explain_controller_delay
from dra_driver.tools.diagnosis.explain.domain_status import check_template, domain_steps
from dra_driver.tools.diagnosis.explain.evidence import quote_warnings
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.explain.members import (
    check_pods,
    check_stuck_pods,
    explain_missing_members,
    joining_pods,
    worst_pod,
)
from dra_driver.tools.diagnosis.explain.scheduled import explain_scheduled
from dra_driver.tools.diagnosis.explain.unscheduled import explain_unscheduled
from dra_driver.tools.diagnosis.explain.workloads import Target
from dra_driver.tools.diagnosis.requests import classic_requests
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader

_LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
_VERDICT_WORDING = {"healthy": "fine", "unknown": "stuck, and the cause is unknown"}
# The fix for these may be to change the pod's spec or a claim, and neither can be edited.
_MAY_NEED_A_NEW_POD = (
    Cause.MISSING_CLASS,
    Cause.NO_MATCH,
    Cause.SELECTOR_ERROR,
    Cause.TOO_FEW,
    Cause.DEVICE_TAINT,
    Cause.DRA_ONLY,
    Cause.CLASSIC_ONLY,
    Cause.SCHEDULER_SKIPPED,
    Cause.PREPARE_FAILED,
    Cause.TAP_FAILED,
    Cause.CLAIM_UNUSED,
    Cause.UNKNOWN_REQUEST,
    Cause.NOT_REQUESTED,
    Cause.DEVICE_DENIED,
    Cause.NO_MEMORY_LIMIT,
)
_NEW_POD_HINT = (
    "If you change the pod's spec or its Domain, or delete and recreate its claim template, "
    "make the pod again"
)


@dataclass(frozen=True)
class Explanation:
    kind: str
    namespace: str
    name: str
    finding: Finding
    steps: list[Step]
    ruled_out: Sequence[str] = ()  # Given only if the cause is unknown.

    @property
    def headline(self) -> str:
        """The start of the summary, as in "Pod default/app is stuck"."""
        verdict = self.finding.verdict
        return (
            f"{self.kind} {self.namespace}/{self.name} is {_VERDICT_WORDING.get(verdict, verdict)}"
        )


async def explain_target(reader: ClusterReader, target: Target, namespace: str) -> Explanation:
    if api_object := await reader.api.get(target.resource, namespace, target.name):
        if target.kind == "Pod":
            return await explain_pod(PodContext(reader, api_object))
        if target.kind == "Domain":
            return await _explain_domain(reader, api_object)
        return await _explain_workload(reader, target.kind, api_object)
    if target.kind == "Pod":
        owner = await workloads.find_failed_owner(reader, namespace, target.name)
        if owner and (workload := await reader.get(owner.resource, namespace, owner.name)):
            return await _explain_workload(reader, owner.kind, workload)
    raise DriverError(
        f'{target.kind.lower()} "{target.name}" not found in namespace "{namespace}": check the '
        "name and -n; for a pod that was never created, name its owner, as in deployment/NAME"
    )


async def _explain_workload(reader: ClusterReader, kind: str, workload: Json) -> Explanation:
    namespace, name = workload["metadata"]["namespace"], name_of(workload)
    pods = await workloads.pods_of(reader, workload)
    active, desired = (
        sum(map(workloads.is_active, pods)),
        workloads.desired_pod_count(kind, workload),
    )
    steps = [Step(kind.lower(), f"{name} has {active} of {desired} pods")]
    failure = await workloads.check_pod_creation(reader, workload, short_of_pods=active < desired)
    if pods and not failure:
        # A pod that has ended was replaced, unless it comes first.
        current = [pods[0], *(pod for pod in pods[1:] if not has_ended(pod))]
        if worst := await worst_pod(reader, current, _diagnose_with_peers):
            return await explain_pod(PodContext(reader, worst[0], steps))
        if active < desired:
            failure = Finding(Cause.WAITING, f"its controller has made {active} of {desired} pods")
        elif not has_condition(workload, "Failed"):
            return await explain_pod(PodContext(reader, pods[0], steps))
    finding = failure or _no_pods_finding(workload, desired)
    return Explanation(kind, namespace, name, finding, steps)


def _no_pods_finding(workload: Json, desired: int) -> Finding:
    if has_condition(workload, "Failed"):
        detail = excerpt(condition(workload, "Failed").get("message") or "no reason is given")
        problem = f"it has failed, and no failed pod of it is left to examine: {detail}"
        return Finding(Cause.CONTAINER, problem, "run it again, and ask while it has a pod")
    if not desired:
        return Finding(Cause.HEALTHY, "it wants no pods")
    if age_of(workload) <= PATIENCE:
        return Finding(Cause.WAITING, "its controller has made no pod yet")
    return Finding(
        Cause.UNKNOWN,
        "its controller has made no pod, and no Event says why",
        workloads.IDLE_CONTROLLER_FIX,
    )


async def _explain_domain(reader: ClusterReader, domain: Json) -> Explanation:
    name, steps = name_of(domain), list(domain_steps(domain))
    finding = await _diagnose_domain(reader, domain)
    return Explanation("Domain", domain["metadata"]["namespace"], name, finding, steps)


async def _diagnose_domain(reader: ClusterReader, domain: Json) -> Finding:
    if status_of(domain).get("observedGeneration", 0) < domain["metadata"].get("generation", 1):
        never_written = not status_of(domain) and age_of(domain) > PATIENCE
        symptom = "its status does not describe its latest spec"
        return await explain_controller_delay(reader, symptom, overdue=never_written)
    ready = condition(domain, "Ready")
    if ready.get("reason") == "InvalidSpec":
        fix = "correct its spec, or make the Domain again if that field can't be changed"
        return Finding(Cause.INVALID_DOMAIN, excerpt(ready["message"]), fix)
    if finding := check_template(domain):
        return finding
    if finding := await _check_size(reader, domain):
        if finding.needs_attention or not (joining := await joining_pods(reader, domain)):
            return finding
        return await check_stuck_pods(reader, joining.active, _diagnose_early_member) or finding
    joining = await joining_pods(reader, domain)
    pods = [*joining.active, *joining.latest_failures] if joining else []
    if finding := await check_pods(reader, pods, _diagnose_pod):
        return finding
    if ready.get("status") == "False":
        return Finding(Cause.WAITING, excerpt(ready.get("message") or "it is not ready"))
    state = f"it is ready, with {counted(len(members_of(domain)), 'member')}"
    return Finding(Cause.HEALTHY, state if joining else f"{state}, as far as its status shows")


async def _diagnose_early_member(context: PodContext) -> Finding:
    """A member may stay unready for as long as its Domain lacks others."""
    finding = await _diagnose_pod(context)
    return replace(finding, cause=Cause.WAITING) if finding.cause == Cause.NOT_READY else finding


async def _diagnose_with_peers(context: PodContext) -> Finding:
    finding = await _diagnose_pod(context)
    if not finding.needs_attention or finding.cause == Cause.NOT_READY:
        return await _check_peers(context) or finding
    return finding


async def explain_pod(context: PodContext) -> Explanation:
    finding = await _diagnose_with_peers(context)
    ruled_out = context.ruled_out if finding.cause == Cause.UNKNOWN else []
    return Explanation(
        "Pod", context.namespace, name_of(context.pod), finding, context.steps, ruled_out
    )


async def _check_peers(context: PodContext) -> Finding | None:
    """A ready member of a Domain that has formed once is not waiting for a peer that left."""
    reader = context.reader
    for domain in context.member_of:
        is_served = status_of(domain).get("formed") and has_condition(context.pod, "Ready")
        if not (is_served or is_being_deleted(context.pod)):
            explain = partial(_check_size, reader, domain)
            if finding := await reader.once(("members", domain["metadata"]["uid"]), explain):
                return finding
    return None


async def _check_size(reader: ClusterReader, domain: Json) -> Finding | None:
    if is_ready(domain, members_of(domain)):
        return None
    return await explain_missing_members(reader, domain, _diagnose_pod)


async def _diagnose_pod(context: PodContext) -> Finding:
    """Diagnose the pod by itself, whatever the other members of its Domains do."""
    finding = await _find_cause(context)
    if finding.cause in _MAY_NEED_A_NEW_POD:
        return replace(finding, fix=f"{finding.fix}. {_NEW_POD_HINT}")
    if finding.cause != Cause.WAITING or finding.may_last or not context.is_overdue:
        return finding
    minutes = context.seconds_unchanged // 60
    problem = f"{finding.problem}, and nothing has changed for {minutes:.0f} minutes"
    return Finding(Cause.UNKNOWN, problem, finding.fix.removeprefix("if that lasts, "))


async def _find_cause(context: PodContext) -> Finding:
    phase = context.status.get("phase", "Pending")
    context.add_step(
        "pod", f"{phase}, on {context.node}" if context.node else f"{phase}, with no node"
    )
    if amounts := classic_requests(context.pod):
        context.add_step(
            "limits", first_few(f"{amount} {name}" for name, amount in amounts.items())
        )
    if phase == "Succeeded" and not is_being_deleted(context.pod):
        return Finding(Cause.HEALTHY, f"it ran to its end on {context.node}")
    if not has_condition(context.pod, "Ready"):
        await quote_warnings(context)
    if finding := await _check_dra_support(context):
        return finding
    claims = await resolve_claims(context)
    if isinstance(claims, Finding):
        return claims
    if context.node or context.ended:
        return await explain_scheduled(context, claims)
    return await explain_unscheduled(context, claims)


async def _check_dra_support(context: PodContext) -> Finding | None:
    if await context.reader.has_dra():
        return None
    context.add_step("cluster", "it serves no DRA, and drops the claims from a pod's spec")
    applied = (context.pod["metadata"].get("annotations") or {}).get(_LAST_APPLIED_ANNOTATION, "")
    if not context.pod["spec"].get("resourceClaims") and '"resourceClaims"' not in applied:
        return None
    return Finding(
        Cause.NO_DRA,
        "its manifest has claims, and this cluster serves no DRA",
        "ask for the classic resource in the container's limits, or move to Kubernetes 1.34",
    )
