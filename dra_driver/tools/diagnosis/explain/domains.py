"""Checks the Domains that a pod's claims name."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dra_driver.domains.members import MEMBER_LABEL, members_of
from dra_driver.domains.spec import needed_attributes, selector_for
from dra_driver.kube.claims import allocated, owner_pod
from dra_driver.kube.untyped import DOMAINS
from dra_driver.model.errors import first_few
from dra_driver.model.names import Json, is_object_name
from dra_driver.tools.diagnosis.api_objects import name_of
from dra_driver.tools.diagnosis.explain.claims import PodClaim
from dra_driver.tools.diagnosis.explain.context import PodContext, Step
from dra_driver.tools.diagnosis.explain.controller import explain_controller_delay
from dra_driver.tools.diagnosis.explain.devices import PublishedDevices
from dra_driver.tools.diagnosis.explain.domain_status import domain_steps
from dra_driver.tools.diagnosis.explain.findings import RETRY_HINT, Cause, Finding
from dra_driver.tools.diagnosis.explain.slot_features import missing_feature_finding
from dra_driver.tools.diagnosis.requests import domain_references
from dra_driver.tools.diagnosis.untyped_reader import ForbiddenError


async def check_domains(
    context: PodContext, claims: Sequence[PodClaim], *, prepared: bool
) -> Finding | None:
    """Record the state of each Domain, and report one that Prepare can't find."""
    for claim in claims:
        for name, uid in _domain_references(claim):
            with suppress(ForbiddenError):
                domain = await context.reader.get(DOMAINS, context.namespace, name)
                if domain and uid in (None, domain["metadata"]["uid"]):
                    await _record_domain(context, domain)
                elif prepared:
                    context.add_step(
                        "domain", f"{name} has been deleted; the pod keeps its last files"
                    )
                else:
                    return _missing_domain_finding(context, name, replaced=domain is not None)
    return None


async def check_index(
    context: PodContext, claims: Sequence[PodClaim], prepare_error: str
) -> Finding | None:
    """Report a member that waits for its index. Any other error from Prepare comes first."""
    if prepare_error and "this pod's index" not in prepare_error:
        return None
    if not prepare_error and DOMAINS.plural in context.reader.forbidden:
        return None
    for claim in filter(None, (claim.claim for claim in claims)):
        name = (claim["metadata"].get("labels") or {}).get(MEMBER_LABEL, "")
        if name and owner_pod(claim) and name not in map(name_of, context.member_of):
            symptom = f'it has no index in Domain "{name}"'
            return await explain_controller_delay(
                context.reader, symptom, overdue=bool(prepare_error)
            )
    return None


def check_artifacts(context: PodContext, prepare_error: str) -> Finding | None:
    """The kubelet's Event repeats what the agent said of a download."""
    if progress := re.search(r"the download of domain .*%\)", prepare_error):
        problem = f"the agent on {context.node} is busy with {progress[0]}"
        return Finding(
            Cause.WAITING, problem, "the pod starts once the files are there", may_last=True
        )
    if failure := re.search(r'artifact "[^"]+" of domain .*', prepare_error):
        problem, _, fix = failure[0].rpartition(": ")
        return Finding(
            Cause.ARTIFACT_FAILED,
            f"on its last try, the agent on {context.node} could not get {problem}",
            f"{fix}. The pod can stay: {RETRY_HINT}, and this error shows until then",
        )
    return None


async def check_agent_features(
    context: PodContext, claims: Sequence[PodClaim], devices: PublishedDevices | None
) -> Finding | None:
    """A claim without the template's selectors may get a slot of an agent that is too old."""
    published = devices.driver_devices_on(context.node) if devices else []
    slots = [device for device in published if device.attributes.get("kind") == "domain"]
    for name, _ in (reference for claim in claims for reference in _domain_references(claim)):
        with suppress(ForbiddenError):
            domain = await context.reader.get(DOMAINS, context.namespace, name) or {}
            for attribute in needed_attributes(domain) if slots else ():
                if finding := missing_feature_finding(context.node, slots[0], attribute):
                    selector = selector_for(attribute)["cel"]["expression"]
                    fix = f"{finding.fix}; to keep claims off such nodes, select on `{selector}`"
                    return replace(finding, fix=fix)
    return None


def _domain_references(claim: PodClaim) -> list[tuple[str, object]]:
    """Leave out a name that no Domain can have, because it would go into a request's path."""
    references = domain_references(allocated(claim.claim or {}, "config"))
    return [(name, uid) for name, uid in references if is_object_name(name)]


def _missing_domain_finding(context: PodContext, name: str, *, replaced: bool) -> Finding:
    if replaced:
        problem = f'the Domain "{name}" that its claim names by UID was deleted and made again'
        return Finding(Cause.MISSING_DOMAIN, problem, "make the pod and its claim again too")
    return Finding(
        Cause.MISSING_DOMAIN,
        f'Domain "{name}" does not exist in namespace "{context.namespace}"',
        "create it there, and the pod starts at the kubelet's next try",
    )


async def _record_domain(context: PodContext, domain: Json) -> None:
    async def summarise() -> tuple[list[Step], set[str]]:
        return list(domain_steps(domain)), {member.pod_uid for member in members_of(domain)}

    # Once for all of a Domain's pods, since both take a pass over its members.
    steps, members = await context.reader.once(("summary", domain["metadata"]["uid"]), summarise)
    context.rule_out("a missing Domain")
    for step in steps:
        context.add_step(step.stage, step.found)
    if names := [str(entry.get("name")) for entry in domain.get("spec", {}).get("artifacts") or []]:
        where = "`dra-driver claims` on the node shows which are cached"
        context.add_step("artifacts", f"{name_of(domain)} names {first_few(names)}; {where}")
    if context.pod["metadata"]["uid"] in members:
        context.member_of.append(domain)
