"""The entry point, which follows a workload to its pod, the pod's claims, and then the nodes."""

from dataclasses import dataclass

from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json
from dra_driver.model.wording import excerpt, first_few
from dra_driver.tools.diagnosis.api_objects import condition, has_condition, name_of
from dra_driver.tools.diagnosis.explain import workloads
from dra_driver.tools.diagnosis.explain.claims import resolve_claims
from dra_driver.tools.diagnosis.explain.context import PodContext, Step
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.explain.reader import ClusterReader
from dra_driver.tools.diagnosis.explain.requests import classic_requests
from dra_driver.tools.diagnosis.explain.scheduled import explain_scheduled
from dra_driver.tools.diagnosis.explain.unscheduled import explain_unscheduled
from dra_driver.tools.diagnosis.explain.workloads import Target

_LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
_VERDICT_WORDING = {"healthy": "fine", "unknown": "stuck, and the cause is not certain"}


@dataclass(frozen=True)
class Explanation:
    kind: str
    namespace: str
    name: str
    finding: Finding
    steps: list[Step]
    forbidden: list[str]  # The resources that the user was not allowed to read.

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
            return await _explain_pod(PodContext(reader, api_object))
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
        return await _explain_pod(PodContext(reader, pods[0], steps))
    finding = failure or _no_pods_finding(workload, desired)
    return Explanation(kind, namespace, name, finding, steps, sorted(reader.forbidden))


def _no_pods_finding(workload: Json, desired: int) -> Finding:
    if has_condition(workload, "Failed"):
        detail = excerpt(condition(workload, "Failed").get("message") or "no reason is given")
        problem = f"it has failed, and no pod of it is left to examine: {detail}"
        return Finding(Cause.CONTAINER, problem, "run it again, and ask while it has a pod")
    if desired:
        return Finding(Cause.WAITING, "its controller has made no pod yet")
    return Finding(Cause.HEALTHY, "it wants no pods")


async def _explain_pod(context: PodContext) -> Explanation:
    finding, name = await _diagnose_pod(context), name_of(context.pod)
    return Explanation(
        "Pod", context.namespace, name, finding, context.steps, sorted(context.reader.forbidden)
    )


async def _diagnose_pod(context: PodContext) -> Finding:
    phase = context.status.get("phase", "Pending")
    context.add_step(
        "pod", f"{phase}, on {context.node}" if context.node else f"{phase}, with no node"
    )
    if amounts := classic_requests(context.pod):
        context.add_step(
            "limits", first_few(f"{amount} {name}" for name, amount in amounts.items())
        )
    if phase == "Succeeded":
        return Finding(Cause.HEALTHY, f"it ran to its end on {context.node}")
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
