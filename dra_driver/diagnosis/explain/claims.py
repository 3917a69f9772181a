"""From a pod to its claims, and from those to their classes."""

from dataclasses import dataclass

from dra_driver.cluster.claims import allocated
from dra_driver.cluster.resources import CLAIM_TEMPLATES, CLAIMS, CLASSES, DOMAINS
from dra_driver.diagnosis.api_objects import (
    condition,
    is_being_deleted,
    name_of,
    status_of,
)
from dra_driver.diagnosis.explain.case import Case
from dra_driver.diagnosis.explain.findings import CONTROLLER_FIX, Cause, Finding, refusal_of
from dra_driver.diagnosis.explain.reader import HiddenError
from dra_driver.diagnosis.explain.requests import Request, Subrequest, requests_of
from dra_driver.model.names import DRIVER, Json
from dra_driver.model.wording import excerpt


@dataclass(frozen=True)
class PodClaim:
    alias: str  # its name in the pod's spec
    spec: Json
    claim: Json | None = None  # None: the pod has ended, and only the template is left

    @property
    def requests(self) -> list[Request]:
        return requests_of(self.alias, self.spec)

    @property
    def subrequests(self) -> list[Subrequest]:
        return [subrequest for request in self.requests for subrequest in request]

    @property
    def allocation(self) -> Json | None:
        return status_of(self.claim or {}).get("allocation")

    @property
    def results(self) -> list[Json]:
        return allocated(self.claim or {}, "results")

    @property
    def has_our_devices(self) -> bool:
        return any(result["driver"] == DRIVER for result in self.results)


async def claims_of(case: Case) -> list[PodClaim] | Finding:
    """Those that the user may see, or why one of them does not exist."""
    made = {
        status["name"]: status.get("resourceClaimName")
        for status in case.status.get("resourceClaimStatuses") or []
    }
    claims = []
    for entry in case.pod["spec"].get("resourceClaims") or []:
        source = entry.get("source", entry)  # as the alpha API nested it, up to Kubernetes 1.30
        name = source.get("resourceClaimName") or made.get(entry["name"])
        found: PodClaim | Finding | None
        try:
            found = await _claim(case, entry["name"], name, source.get("resourceClaimTemplateName"))
        except HiddenError:
            found = await _refusal(case, entry["name"]) if name is None else None
        if isinstance(found, PodClaim):
            claims.append(found)
        elif found and not case.ended:
            return found
    return claims


async def _claim(
    case: Case, alias: str, name: str | None, template: str | None
) -> PodClaim | Finding:
    claim = await case.reader.get(CLAIMS, case.namespace, name) if name else None
    if claim:
        state = "allocated" if status_of(claim).get("allocation") else "not allocated"
        case.note("claim", f"{alias} is ResourceClaim {name}, {state}")
        if is_being_deleted(claim) and not case.node:
            problem = f'ResourceClaim "{name}" is being deleted'
            return Finding(Cause.MISSING_CLAIM, problem, "create it again once it has gone")
        return PodClaim(alias, claim["spec"], claim)
    if template and (name is None or case.ended):
        return await _from_template(case, alias, template)
    problem = f'ResourceClaim "{name}" does not exist in namespace "{case.namespace}"'
    if template:
        fix = "delete the pod: a claim is made from its template only once"
    else:
        fix = "create it there, or correct the name"
    return Finding(Cause.MISSING_CLAIM, problem, fix)


async def _from_template(case: Case, alias: str, name: str) -> PodClaim | Finding:
    template = await case.reader.get(CLAIM_TEMPLATES, case.namespace, name)
    if template is None:
        return await _missing_template(case, name)
    if case.ended:
        return PodClaim(alias, template["spec"]["spec"])
    case.note("claim", f"{alias} is yet to be made from template {name}")
    refusal = await _refusal(case, alias)
    if refusal and refusal.cause != Cause.MISSING_TEMPLATE:  # the template has been made since
        return refusal
    return Finding(
        Cause.WAITING,
        f'Kubernetes has yet to make claim "{alias}" from template "{name}"',
        "if that takes minutes, check the kube-controller-manager",
    )


async def _missing_template(case: Case, name: str) -> Finding:
    problem = f'ResourceClaimTemplate "{name}" does not exist in namespace "{case.namespace}"'
    for domain in await case.reader.items(DOMAINS, case.namespace) or []:
        if ((domain.get("spec") or {}).get("claimTemplate") or {}).get("name") == name:
            made = condition(domain, "TemplateReady")
            why = f": {excerpt(made['message'])}" if made.get("status") == "False" else ""
            problem += f', though Domain "{name_of(domain)}" asks for it{why}'
            return Finding(Cause.NO_CONTROLLER, problem, CONTROLLER_FIX)
    fix = "create it there, or the Domain whose claimTemplate it is, or correct the name"
    return Finding(Cause.MISSING_TEMPLATE, problem, fix)


async def _refusal(case: Case, alias: str) -> Finding | None:
    message = await case.reader.warning(case.pod, "FailedResourceClaimCreation")
    prefix, _, reason = message.partition(": ")
    if prefix != f"PodResourceClaim {alias}":
        return None
    if reason.startswith("resource claim template") and reason.endswith("not found"):
        return Finding(Cause.MISSING_TEMPLATE, excerpt(reason), "create it, or correct the name")
    return refusal_of(f'claim "{alias}"', reason)


async def classes_by_name(case: Case) -> dict[str, Json] | None:
    """Each DeviceClass's spec."""
    classes = await case.reader.items(CLASSES)
    return None if classes is None else {name_of(one): one.get("spec", {}) for one in classes}
