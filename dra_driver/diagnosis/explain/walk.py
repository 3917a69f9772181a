"""The walk: workload, pod, claims, and then the cluster's nodes or the pod's own."""

from dataclasses import dataclass

from dra_driver.diagnosis.api_objects import condition, has_condition, name_of
from dra_driver.diagnosis.explain import workloads
from dra_driver.diagnosis.explain.case import Case, Step
from dra_driver.diagnosis.explain.claims import claims_of
from dra_driver.diagnosis.explain.findings import Cause, Finding
from dra_driver.diagnosis.explain.on_node import on_its_node
from dra_driver.diagnosis.explain.placement import why_unscheduled
from dra_driver.diagnosis.explain.reader import Reader
from dra_driver.diagnosis.explain.requests import classic_requests
from dra_driver.diagnosis.explain.workloads import Target
from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json
from dra_driver.model.wording import excerpt, first_few

_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_STATES = {"healthy": "fine", "unknown": "stuck, and the cause is not certain"}


@dataclass(frozen=True)
class Explanation:
    kind: str
    namespace: str
    name: str
    finding: Finding
    steps: list[Step]
    unseen: list[str]  # what the walk would have read, had the user been allowed

    @property
    def opening(self) -> str:
        verdict = self.finding.verdict
        return f"{self.kind} {self.namespace}/{self.name} is {_STATES.get(verdict, verdict)}"


async def explain(reader: Reader, target: Target, namespace: str) -> Explanation:
    if found := await reader.api.get(target.resource, namespace, target.name):
        if target.kind == "Pod":
            return await _pod(Case(reader, found))
        return await _workload(reader, target.kind, found)
    if target.kind == "Pod":
        owner = await workloads.refused_owner(reader, namespace, target.name)
        if owner and (workload := await reader.get(owner.resource, namespace, owner.name)):
            return await _workload(reader, owner.kind, workload)
    raise DriverError(
        f'{target.kind.lower()} "{target.name}" not found in namespace "{namespace}": check the '
        "name and -n; for a pod that was never created, name its owner, as in deployment/NAME"
    )


async def _workload(reader: Reader, kind: str, workload: Json) -> Explanation:
    namespace, name = workload["metadata"]["namespace"], name_of(workload)
    pods = await workloads.pods_of(reader, workload)
    active, wanted = sum(map(workloads.is_active, pods)), workloads.wanted_pods(kind, workload)
    steps = [Step(kind.lower(), f"{name} has {active} of {wanted} pods")]
    refusal = await workloads.refusal(reader, workload, short_of_pods=active < wanted)
    if pods and not refusal:
        return await _pod(Case(reader, pods[0], steps))
    finding = refusal or _without_pods(workload, wanted)
    return Explanation(kind, namespace, name, finding, steps, sorted(reader.unseen))


def _without_pods(workload: Json, wanted: int) -> Finding:
    if has_condition(workload, "Failed"):
        why = excerpt(condition(workload, "Failed").get("message") or "no reason is given")
        problem = f"it has failed, and no pod of it is left to examine: {why}"
        return Finding(Cause.CONTAINER, problem, "run it again, and ask while it has a pod")
    if wanted:
        return Finding(Cause.WAITING, "its controller has made no pod yet")
    return Finding(Cause.HEALTHY, "it wants no pods")


async def _pod(case: Case) -> Explanation:
    finding, name = await _follow(case), name_of(case.pod)
    return Explanation("Pod", case.namespace, name, finding, case.steps, sorted(case.reader.unseen))


async def _follow(case: Case) -> Finding:
    phase = case.status.get("phase", "Pending")
    case.note("pod", f"{phase}, on {case.node}" if case.node else f"{phase}, with no node")
    if amounts := classic_requests(case.pod):
        case.note("limits", first_few(f"{amount} {name}" for name, amount in amounts.items()))
    if phase == "Succeeded":
        return Finding(Cause.HEALTHY, f"it ran to its end on {case.node}")
    if found := await _lacks_dra(case):
        return found
    claims = await claims_of(case)
    if isinstance(claims, Finding):
        return claims
    if case.node or case.ended:
        return await on_its_node(case, claims)
    return await why_unscheduled(case, claims)


async def _lacks_dra(case: Case) -> Finding | None:
    if await case.reader.has_dra():
        return None
    case.note("cluster", "it serves no DRA, and drops the claims from a pod's spec")
    applied = (case.pod["metadata"].get("annotations") or {}).get(_APPLIED, "")
    if not case.pod["spec"].get("resourceClaims") and '"resourceClaims"' not in applied:
        return None
    return Finding(
        Cause.NO_DRA,
        "its manifest has claims, and this cluster serves no DRA",
        "ask for the classic resource in the container's limits, or move to Kubernetes 1.34",
    )
