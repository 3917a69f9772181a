"""Reads what the controller reports in a Domain's status."""

from collections.abc import Iterator

from dra_driver.infra.cluster.resources import DOMAINS
from dra_driver.model.names import Json
from dra_driver.model.wording import excerpt
from dra_driver.tools.diagnosis.api_objects import condition, name_of, status_of
from dra_driver.tools.diagnosis.explain.context import PodContext, Step
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding


def template_name(domain: Json) -> str | None:
    return ((domain.get("spec") or {}).get("claimTemplate") or {}).get("name")


def templates_of(pod: Json) -> set[str]:
    entries = pod["spec"].get("resourceClaims") or []
    return set(filter(None, (entry.get("resourceClaimTemplateName") for entry in entries)))


def condition_steps(domain: Json) -> Iterator[Step]:
    for entry in status_of(domain).get("conditions") or []:
        state = f"{entry['type']}={entry['status']} ({entry.get('reason')})"
        yield Step("domain", f"{name_of(domain)} has {state}: {excerpt(entry.get('message', ''))}")


def check_template(domain: Json) -> Finding | None:
    template = condition(domain, "TemplateReady")
    if template.get("status") != "False":
        return None
    missing_class = template.get("reason") == "MissingDeviceClass"
    return Finding(
        Cause.MISSING_CLASS if missing_class else Cause.TEMPLATE_NOT_READY,
        f'the template of Domain "{name_of(domain)}" is not ready: {excerpt(template["message"])}',
        "mend that"
        + ("" if missing_class else ", and delete the pods that used the wrong template"),
    )


async def domains_with_template(context: PodContext, names: set[str]) -> list[Json]:
    """Return the Domains in the pod's namespace that ask for a template with one of these names."""
    domains = (
        await context.reader.collect(DOMAINS, _without_content, context.namespace) if names else []
    )
    return [domain for domain in domains or [] if template_name(domain) in names]


async def check_template_owner(context: PodContext) -> Finding | None:
    """Report a pod whose template has the name that a Domain asks for, but is not the Domain's."""
    for domain in await domains_with_template(context, templates_of(context.pod)):
        if condition(domain, "TemplateReady").get("reason") == "NameTaken":
            return check_template(domain)
    return None


def _without_content(domain: Json) -> Json:
    """Settings, files and members can make a Domain large."""
    return {
        "metadata": {"name": name_of(domain)},
        "spec": {"claimTemplate": {"name": template_name(domain)}},
        "status": {"conditions": status_of(domain).get("conditions")},
    }
