"""Reads what the controller reports in a Domain's status."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dra_driver.domains.members import members_of
from dra_driver.kube.untyped import DOMAINS
from dra_driver.model.errors import counted, excerpt
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import condition, name_of, status_of
from dra_driver.tools.diagnosis.explain.context import PodContext, Step
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding

_DOMAIN_PATTERN = re.compile("/run/domains|DRA_DOMAIN_")


def template_name(domain: Json) -> str | None:
    return ((domain.get("spec") or {}).get("claimTemplate") or {}).get("name")


def templates_of(pod: Json) -> set[str]:
    entries = pod["spec"].get("resourceClaims") or []
    return set(filter(None, (entry.get("resourceClaimTemplateName") for entry in entries)))


def domain_steps(domain: Json) -> Iterator[Step]:
    members = counted(len(members_of(domain)), "member")
    yield Step("domain", f"{name_of(domain)} exists, with {members}")
    for entry in status_of(domain).get("conditions") or []:
        state = f"{entry['type']}={entry['status']} ({entry.get('reason')})"
        yield Step("domain", f"{name_of(domain)} has {state}: {excerpt(entry.get('message', ''))}")


def check_template(domain: Json) -> Finding | None:
    template = condition(domain, "TemplateReady")
    if template.get("status") != "False":
        return None
    problem = (
        f'the template of Domain "{name_of(domain)}" is not ready: {excerpt(template["message"])}'
    )
    if template.get("reason") == "MissingDeviceClass":
        fix = "do one of those; if you correct the name, make the Domain's pods again too"
        return Finding(Cause.MISSING_CLASS, problem, fix)
    return Finding(Cause.TEMPLATE_NOT_READY, problem, "correct that, and make its pods again")


async def domains_with_template(context: PodContext, names: set[str]) -> list[Json]:
    """Return the Domains in the pod's namespace that ask for a template with one of these names."""
    domains = (
        await context.reader.collect(DOMAINS, _without_content, context.namespace) if names else []
    )
    return [domain for domain in domains or [] if template_name(domain) in names]


async def consider_template_owner(
    context: PodContext, finding: Finding, evidence: Iterable[str]
) -> Finding:
    """Revise the finding if a Domain asks for the name of the pod's template, and can't have it.

    The pod may have meant either template, so that is the cause only if it looks for the Domain.
    """
    for domain in await domains_with_template(context, templates_of(context.pod)):
        if condition(domain, "TemplateReady").get("reason") == "NameTaken":
            if any(map(_DOMAIN_PATTERN.search, evidence)):
                return check_template(domain) or finding
            note = f'its template is not the one that Domain "{name_of(domain)}" asks for'
            return replace(finding, problem=f"{finding.problem}; also, {note}")
    return finding


def _without_content(domain: Json) -> Json:
    """Settings, files and members can make a Domain large."""
    return {
        "metadata": {"name": name_of(domain)},
        "spec": {"claimTemplate": {"name": template_name(domain)}},
        "status": {"conditions": status_of(domain).get("conditions")},
    }
