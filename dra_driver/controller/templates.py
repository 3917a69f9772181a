"""Creates the ResourceClaimTemplate that a Domain asks for, and replaces it after an edit."""

import logging
from collections.abc import Collection

from dra_driver.controller import template_spec
from dra_driver.controller.spec_view import WantedTemplate, devices_of
from dra_driver.controller.status import Condition
from dra_driver.controller.views import CLAIM_TEMPLATES, DOMAINS, DomainView, TemplateView
from dra_driver.infra.json_text import compact_json
from dra_driver.kube.api import Api
from dra_driver.kube.transport import ApiError
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import first_few

log = logging.getLogger(__name__)

TEMPLATE_READY = "TemplateReady"


async def ensure_template(
    api: Api, domain: DomainView, existing: TemplateView | None, missing_classes: Collection[str]
) -> Condition | None:
    """Make the template what the Domain asks for, and return the TemplateReady condition, if any.

    Raises ApiError if the API server refuses it. An earlier template is then kept.
    """
    if (wanted := domain.spec.template) is None or domain.deleting:
        return None
    ref, name = domain.ref, wanted.name
    if wanted.refusal:
        return refused(domain, existing, wanted.refusal)
    owner = existing.domain if existing else None
    is_outdated = existing and owner == ref and existing.digest != wanted.digest
    # That of a deleted Domain of the same name stays until the garbage collector removes it.
    is_left_over = owner and owner != ref and owner.name == ref.name
    if existing is None or is_outdated or is_left_over:
        if (text := await _template_text(api, ref, wanted)) is None:
            message = "claimTemplate has just been edited again"
            return Condition(TEMPLATE_READY, False, "Replacing", message, passing=True)
        if is_outdated:
            await _dry_run(api, ref.namespace, text)
        if existing:  # A template's spec is immutable. Claims that were made from it are unharmed.
            await api.delete(CLAIM_TEMPLATES, existing.ref)
        existing = await _create(api, ref.namespace, name, text)
    if existing.domain != ref:
        return Condition(
            TEMPLATE_READY,
            False,
            "NameTaken",
            f'ResourceClaimTemplate "{name}" already exists and is not this Domain\'s: '
            "delete it, or make the Domain again with another claimTemplate.name",
        )
    if existing.digest != wanted.digest:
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


def refused(
    domain: DomainView, existing: TemplateView | None, reason: str, *, passing: bool = False
) -> Condition:
    wanted = domain.spec.template
    if existing and wanted and existing.domain == domain.ref and existing.digest != wanted.digest:
        reason = f"new pods still get the earlier template, because of this: {reason}"
    return Condition(TEMPLATE_READY, False, "Refused", reason, passing)


async def _template_text(api: Api, ref: ObjectRef, wanted: WantedTemplate) -> bytes | None:
    """Read the Domain, as the cache keeps no template. Return None if it now wants another.

    The template waits for the API server as text, which is far smaller than when it is parsed.
    """
    version = await api.dra_version()
    by_name = {"fieldSelector": f"metadata.name={ref.name}"}
    for domain in [found async for found in api.items(DOMAINS, ref.namespace, by_name)]:
        devices = devices_of(domain)
        if devices and template_spec.digest_of(devices) == wanted.digest:
            return compact_json(template_spec.build_template(ref, wanted.name, devices, version))
    return None


async def _dry_run(api: Api, namespace: str, text: bytes) -> None:
    try:
        await api.create_strictly(CLAIM_TEMPLATES, namespace, text, dry_run=True)
    except ApiError as error:
        if error.status != 409:  # The name is checked last, after validation and admission.
            raise


async def _create(api: Api, namespace: str, name: str, text: bytes) -> TemplateView:
    try:
        created = await api.create_strictly(CLAIM_TEMPLATES, namespace, text)
    except ApiError as error:
        if error.status != 409:
            raise
        found = await api.get(CLAIM_TEMPLATES, namespace, name)
        if found is None:
            raise
        return TemplateView.of(found)
    log.info("made the ResourceClaimTemplate %s/%s for its domain", namespace, name)
    return TemplateView.of(created)
