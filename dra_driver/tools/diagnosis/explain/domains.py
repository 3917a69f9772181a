"""Checks the Domains that a pod's claims name."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from dra_driver.domains.members import MEMBER_LABEL, count_with_address, is_ready, members_of
from dra_driver.infra.cluster.claims import allocated
from dra_driver.infra.cluster.resources import DOMAINS
from dra_driver.model.names import DRIVER, Json, is_object_name
from dra_driver.model.wording import counted
from dra_driver.tools.diagnosis.api_objects import name_of
from dra_driver.tools.diagnosis.explain.claims import PodClaim
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.findings import CONTROLLER_FIX, Cause, Finding
from dra_driver.tools.diagnosis.explain.reader import ForbiddenError


async def check_domains(
    context: PodContext, claims: Sequence[PodClaim], *, prepared: bool
) -> Finding | None:
    for claim in claims:
        for name, uid in _domain_references(claim):
            with suppress(ForbiddenError):
                domain = await context.reader.get(DOMAINS, context.namespace, name)
                if domain and uid in (None, domain["metadata"]["uid"]):
                    finding = _check_membership(context, claim, domain, prepared)
                elif prepared:
                    finding = None
                    context.add_step(
                        "domain", f"{name} has been deleted; the pod keeps its last files"
                    )
                else:
                    finding = _missing_domain_finding(context, name, replaced=domain is not None)
                if finding:
                    return finding
    return None


def _domain_references(claim: PodClaim) -> Iterator[tuple[str, object]]:
    """Yield the name of each Domain in the claim's config, with its UID if one is given."""
    for config in allocated(claim.claim or {}, "config"):
        opaque = config.get("opaque") or {}
        match opaque.get("parameters") if opaque.get("driver") == DRIVER else None:
            case {"kind": "DomainConfig", "domain": str(name), **rest} if is_object_name(name):
                yield name, rest.get("uid")


def _missing_domain_finding(context: PodContext, name: str, *, replaced: bool) -> Finding:
    if replaced:
        problem = f'the Domain "{name}" that its claim names by UID was deleted and made again'
        return Finding(Cause.MISSING_DOMAIN, problem, "make the pod and its claim again too")
    return Finding(
        Cause.MISSING_DOMAIN,
        f'Domain "{name}" does not exist in namespace "{context.namespace}"',
        "create it there, and the pod starts at the kubelet's next try",
    )


def _check_membership(
    context: PodContext, claim: PodClaim, domain: Json, prepared: bool
) -> Finding | None:
    name, members = name_of(domain), members_of(domain)
    context.add_step("domain", f"{name} exists, with {counted(len(members), 'member')}")
    labels = (claim.claim or {})["metadata"].get("labels") or {}
    if labels.get(MEMBER_LABEL) != name:
        return None
    if not prepared and all(member.pod_uid != context.pod["metadata"]["uid"] for member in members):
        problem = f'the controller has given it no index in Domain "{name}"'
        return Finding(Cause.NO_CONTROLLER, problem, CONTROLLER_FIX)
    if prepared and not is_ready(domain, members):
        present = count_with_address(members)
        problem = f'Domain "{name}" has {present} of its {domain["spec"]["size"]} members'
        return Finding(Cause.WAITING, problem, "run this command on the members that are missing")
    return None
