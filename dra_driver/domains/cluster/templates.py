"""Creates the ResourceClaimTemplate that a Domain asks for, and replaces it after an edit."""

import logging
from collections.abc import Collection

from dra_driver.domains.cluster import template_spec
from dra_driver.domains.cluster.status import Condition
from dra_driver.domains.cluster.views import DomainView, TemplateView
from dra_driver.infra.cluster.api import Api
from dra_driver.infra.cluster.resources import CLAIM_TEMPLATES
from dra_driver.infra.cluster.transport import ApiError
from dra_driver.model.names import Json
from dra_driver.model.wording import first_few

log = logging.getLogger(__name__)

TEMPLATE_READY = "TemplateReady"


async def ensure_template(
    api: Api, domain: DomainView, existing: TemplateView | None, missing_classes: Collection[str]
) -> Condition | None:
    """Make the template what the Domain asks for, and return the TemplateReady condition, if any.

    Raises ApiError if the API server refuses it. An earlier template is then kept.
    """
    if domain.claim_template is None or domain.deleting:
        return None
    ref, name = domain.ref, domain.claim_template["name"]
    if refusal := template_spec.refusal(domain.claim_template):
        return refused(domain, existing, refusal)
    devices = template_spec.devices_for(ref, domain.claim_template, domain.needed_attributes)
    template = template_spec.build_template(ref, name, devices, await api.dra_version())
    if existing and existing.domain == ref and existing.digest != template_spec.digest_of(devices):
        # A template's spec is immutable. Claims that were made from it are not affected.
        await _dry_run(api, template)
        await api.delete(CLAIM_TEMPLATES, {"metadata": vars(existing.ref)})
        existing = None
    if existing and existing.domain and existing.domain != ref and existing.domain.name == ref.name:
        # The template belongs to a deleted Domain of the same name, and the garbage collector has
        # not removed it yet.
        await api.delete(CLAIM_TEMPLATES, {"metadata": vars(existing.ref)})
        existing = None
    if existing is None:
        existing = await _create(api, template)
    if existing.domain != ref:
        return Condition(
            TEMPLATE_READY,
            False,
            "NameTaken",
            f'ResourceClaimTemplate "{name}" already exists and is not this Domain\'s: '
            "delete it, or make the Domain again with another claimTemplate.name",
        )
    if existing.digest != template_spec.digest_of(devices):
        waiting = (
            f'the earlier ResourceClaimTemplate "{name}" is not gone yet: check its finalizers'
        )
        return Condition(TEMPLATE_READY, False, "Replacing", waiting)
    if missing_classes:
        message = (
            f"no pod can start, because there is no DeviceClass {first_few(missing_classes)}: "
            "correct the name in claimTemplate, or turn its kind on in the chart"
        )
        return Condition(TEMPLATE_READY, False, "MissingDeviceClass", message)
    return Condition(TEMPLATE_READY, True, "Made", f'pods can use ResourceClaimTemplate "{name}"')


def refused(domain: DomainView, existing: TemplateView | None, reason: str) -> Condition:
    if existing and existing.domain == domain.ref:
        reason = f"new pods still get the earlier template, because of this: {reason}"
    return Condition(TEMPLATE_READY, False, "Refused", reason)


async def _dry_run(api: Api, template: Json) -> None:
    try:
        await api.create(CLAIM_TEMPLATES, template, dry_run=True, strict=True)
    except ApiError as error:
        if error.status != 409:  # The name is checked last, after validation and admission.
            raise


async def _create(api: Api, template: Json) -> TemplateView:
    namespace, name = template["metadata"]["namespace"], template["metadata"]["name"]
    try:
        created = await api.create(CLAIM_TEMPLATES, template, strict=True)
    except ApiError as error:
        if error.status != 409:
            raise
        found = await api.get(CLAIM_TEMPLATES, namespace, name)
        if found is None:
            raise
        return TemplateView.of(found)
    log.info("made the ResourceClaimTemplate %s/%s for its domain", namespace, name)
    return TemplateView.of(created)
