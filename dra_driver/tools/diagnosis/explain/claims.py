"""Finds a pod's ResourceClaims and the cluster's DeviceClasses."""

from dataclasses import dataclass

from dra_driver.kube.claims import allocated
from dra_driver.kube.untyped import CLAIM_TEMPLATES, CLAIMS, CLASSES
from dra_driver.model.errors import excerpt
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.api_objects import (
    is_being_deleted,
    name_of,
    status_of,
)
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.controller import explain_controller_delay
from dra_driver.tools.diagnosis.explain.domain_status import check_template, domains_with_template
from dra_driver.tools.diagnosis.explain.findings import (
    Cause,
    Finding,
    creation_refused_finding,
)
from dra_driver.tools.diagnosis.requests import Request, Subrequest, parse_requests, written
from dra_driver.tools.diagnosis.untyped_reader import ForbiddenError


@dataclass(frozen=True)
class PodClaim:
    pod_claim_name: str  # The claim's name in the pod's `spec.resourceClaims`.
    spec: Json
    claim: Json | None = None  # None if the pod has ended and only the template is left.

    @property
    def requests(self) -> list[Request]:
        return parse_requests(self.pod_claim_name, self.spec)

    @property
    def request_names(self) -> list[str]:
        return [request["name"] for request in written(self.spec, "requests")]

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


async def resolve_claims(context: PodContext) -> list[PodClaim] | Finding:
    """Return the pod's claims that the user may read, or a finding if one of them is missing."""
    generated_names = {
        status["name"]: status.get("resourceClaimName")
        for status in context.status.get("resourceClaimStatuses") or []
    }
    claims = []
    for entry in context.pod["spec"].get("resourceClaims") or []:
        # Up to Kubernetes 1.30, the alpha API nested these fields under `source`.
        source = entry.get("source", entry)
        name = source.get("resourceClaimName") or generated_names.get(entry["name"])
        result: PodClaim | Finding | None
        try:
            result = await _resolve_claim(
                context, entry["name"], name, source.get("resourceClaimTemplateName")
            )
        except ForbiddenError:
            result = await _creation_failure(context, entry["name"]) if name is None else None
        if isinstance(result, PodClaim):
            claims.append(result)
        elif result and not context.ended:
            return result
    if claims and len(claims) == len(context.pod["spec"]["resourceClaims"]):
        context.rule_out("a missing claim or template")
    return claims


async def _resolve_claim(
    context: PodContext, pod_claim_name: str, name: str | None, template: str | None
) -> PodClaim | Finding:
    claim = await context.reader.get(CLAIMS, context.namespace, name) if name else None
    if claim:
        state = "allocated" if status_of(claim).get("allocation") else "not allocated"
        context.add_step("claim", f"{pod_claim_name} is ResourceClaim {name}, {state}")
        if is_being_deleted(claim) and not context.node:
            problem = f'ResourceClaim "{name}" is being deleted'
            return Finding(Cause.MISSING_CLAIM, problem, "create it again once it has gone")
        return PodClaim(pod_claim_name, claim["spec"], claim)
    if template and (name is None or context.ended):
        return await _resolve_template(context, pod_claim_name, template)
    problem = f'ResourceClaim "{name}" does not exist in namespace "{context.namespace}"'
    if template:
        fix = "delete the pod: a claim is made from its template only once"
    else:
        fix = "create it there, or correct the name"
    return Finding(Cause.MISSING_CLAIM, problem, fix)


async def _resolve_template(
    context: PodContext, pod_claim_name: str, name: str
) -> PodClaim | Finding:
    template = await context.reader.get(CLAIM_TEMPLATES, context.namespace, name)
    if template is None:
        return await _missing_template_finding(context, name)
    if context.ended:
        return PodClaim(pod_claim_name, template["spec"]["spec"])
    context.add_step("claim", f"{pod_claim_name} is yet to be made from template {name}")
    failure = await _creation_failure(context, pod_claim_name)
    # A missing template has been created since that Event.
    if failure and failure.cause != Cause.MISSING_TEMPLATE:
        return failure
    return Finding(
        Cause.WAITING,
        f'Kubernetes has yet to make claim "{pod_claim_name}" from template "{name}"',
        "if that lasts, check the kube-controller-manager",
    )


async def _missing_template_finding(context: PodContext, name: str) -> Finding:
    problem = f'ResourceClaimTemplate "{name}" does not exist in namespace "{context.namespace}"'
    for domain in await domains_with_template(context, {name}):
        symptom = f'{problem}, though Domain "{name_of(domain)}" asks for it'
        return check_template(domain) or await explain_controller_delay(
            context.reader, symptom, overdue=context.is_overdue
        )
    fix = "create it in that namespace, by hand or through a Domain, or correct the name"
    return Finding(Cause.MISSING_TEMPLATE, problem, fix)


async def _creation_failure(context: PodContext, pod_claim_name: str) -> Finding | None:
    message = await context.reader.latest_event_message(context.pod, "FailedResourceClaimCreation")
    prefix, _, reason = message.partition(": ")
    if prefix != f"PodResourceClaim {pod_claim_name}":
        return None
    if reason.startswith("resource claim template") and reason.endswith("not found"):
        return Finding(Cause.MISSING_TEMPLATE, excerpt(reason), "create it, or correct the name")
    return creation_refused_finding(f'claim "{pod_claim_name}"', reason)


async def classes_by_name(context: PodContext) -> dict[str, Json] | None:
    """Return each DeviceClass's spec by name, or None if the user may not list them.

    They are in the scheduler's order of preference for an extended resource: the newest first,
    and then by name.
    """
    classes = await context.reader.items(CLASSES)
    if classes is None:
        return None
    by_name = sorted(classes, key=name_of)
    by_age = sorted(by_name, key=lambda item: item["metadata"]["creationTimestamp"], reverse=True)
    return {name_of(device_class): device_class.get("spec", {}) for device_class in by_age}
