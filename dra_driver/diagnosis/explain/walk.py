"""The walk: workload, pod, claims, and then the cluster's nodes or the pod's own."""

from dataclasses import dataclass

from dra_driver.diagnosis.api_objects import condition, has_condition
from dra_driver.diagnosis.explain import workloads
from dra_driver.diagnosis.explain.case import Case, Step
from dra_driver.diagnosis.explain.claims import claims_of
from dra_driver.diagnosis.explain.findings import Cause, Finding
from dra_driver.diagnosis.explain.on_node import on_its_node
from dra_driver.diagnosis.explain.placement import why_unscheduled
from dra_driver.diagnosis.explain.requests import classic_requests
from dra_driver.diagnosis.explain.sight import Sight
from dra_driver.diagnosis.explain.workloads import POD, Type
from dra_driver.diagnosis.wording import excerpt, first_few
from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json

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


async def explain(sight: Sight, of_type: Type, namespace: str, name: str) -> Explanation:
    found = await sight.api.get(of_type.resource, namespace, name)
    if found is None:
        owner = await workloads.refused_owner(sight, namespace, name) if of_type is POD else None
        if owner and (workload := await sight.get(owner[0].resource, namespace, owner[1])):
            return await _workload(sight, owner[0], workload)
        raise DriverError(
            f'{of_type.kind.lower()} "{name}" not found in namespace "{namespace}": check the name '
            "and -n; for a pod that was never created, name its owner, as in deployment/NAME"
        )
    if of_type is POD:
        return await _pod(Case(sight, found))
    return await _workload(sight, of_type, found)


async def _workload(sight: Sight, of_type: Type, workload: Json) -> Explanation:
    namespace, name = workload["metadata"]["namespace"], workload["metadata"]["name"]
    pods, wanted = (
        await workloads.pods_of(sight, workload),
        workloads.wanted_pods(of_type, workload),
    )
    active = sum(map(workloads.is_active, pods))
    steps = [Step(of_type.kind.lower(), f"{name} has {active} of {wanted} pods")]
    finding = await workloads.refusal(sight, workload, short_of_pods=active < wanted)
    if finding is None and pods:
        return await _pod(Case(sight, pods[0], steps))
    if finding is None and has_condition(workload, "Failed"):
        why = excerpt(condition(workload, "Failed").get("message") or "no reason is given")
        problem = f"it has failed, and no pod of it is left to examine: {why}"
        finding = Finding(Cause.CONTAINER, problem, "run it again, and ask while it has a pod")
    if finding is None and wanted:
        finding = Finding(Cause.WAITING, "its controller has made no pod yet")
    finding = finding or Finding(Cause.HEALTHY, "it wants no pods")
    return Explanation(of_type.kind, namespace, name, finding, steps, sorted(sight.unseen))


async def _pod(case: Case) -> Explanation:
    finding, name = await _follow(case), case.pod["metadata"]["name"]
    return Explanation("Pod", case.namespace, name, finding, case.steps, sorted(case.sight.unseen))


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
    return await (on_its_node if case.node or case.ended else why_unscheduled)(case, claims)


async def _lacks_dra(case: Case) -> Finding | None:
    if await case.sight.has_dra():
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
