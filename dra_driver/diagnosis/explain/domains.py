"""From a pod's claims to the Domains that they name."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from dra_driver.cluster.claims import allocated
from dra_driver.cluster.resources import DOMAINS
from dra_driver.diagnosis.api_objects import name_of
from dra_driver.diagnosis.explain.case import Case
from dra_driver.diagnosis.explain.claims import PodClaim
from dra_driver.diagnosis.explain.findings import CONTROLLER_FIX, Cause, Finding
from dra_driver.diagnosis.explain.reader import HiddenError
from dra_driver.model.members import MEMBER_LABEL, count_with_address, is_ready, members_of
from dra_driver.model.names import DRIVER, Json, is_object_name
from dra_driver.model.wording import counted


async def domain_trouble(
    case: Case, claims: Sequence[PodClaim], *, prepared: bool
) -> Finding | None:
    for claim in claims:
        for name, uid in _named(claim):
            with suppress(HiddenError):
                domain = await case.reader.get(DOMAINS, case.namespace, name)
                if domain and uid in (None, domain["metadata"]["uid"]):
                    found = _membership(case, claim, domain, prepared)
                elif prepared:
                    found = None
                    case.note("domain", f"{name} has been deleted; the pod keeps its last files")
                else:
                    found = _missing(case, name, replaced=domain is not None)
                if found:
                    return found
    return None


def _named(claim: PodClaim) -> Iterator[tuple[str, object]]:
    for config in allocated(claim.claim or {}, "config"):
        opaque = config.get("opaque") or {}
        match opaque.get("parameters") if opaque.get("driver") == DRIVER else None:
            case {"kind": "DomainConfig", "domain": str(name), **rest} if is_object_name(name):
                yield name, rest.get("uid")


def _missing(case: Case, name: str, *, replaced: bool) -> Finding:
    if replaced:
        problem = f'the Domain "{name}" that its claim names by UID was deleted and made again'
        return Finding(Cause.MISSING_DOMAIN, problem, "make the pod and its claim again too")
    return Finding(
        Cause.MISSING_DOMAIN,
        f'Domain "{name}" does not exist in namespace "{case.namespace}"',
        "create it there, and the pod starts at the kubelet's next try",
    )


def _membership(case: Case, claim: PodClaim, domain: Json, prepared: bool) -> Finding | None:
    name, members = name_of(domain), members_of(domain)
    case.note("domain", f"{name} exists, with {counted(len(members), 'member')}")
    labels = (claim.claim or {})["metadata"].get("labels") or {}
    if labels.get(MEMBER_LABEL) != name:
        return None
    if not prepared and all(member.pod_uid != case.pod["metadata"]["uid"] for member in members):
        problem = f'the controller has given it no index in Domain "{name}"'
        return Finding(Cause.NO_CONTROLLER, problem, CONTROLLER_FIX)
    if prepared and not is_ready(domain, members):
        present = count_with_address(members)
        problem = f'Domain "{name}" has {present} of its {domain["spec"]["size"]} members'
        return Finding(Cause.WAITING, problem, "run this command on the members that are missing")
    return None
