"""Creates the ResourceClaimTemplate that a Domain asks for."""

import logging

from dra_driver.domains.cluster.status import Condition
from dra_driver.domains.cluster.views import DomainView, TemplateView
from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.infra.cluster.api import Api
from dra_driver.infra.cluster.resources import CLAIM_TEMPLATES, DRA_GROUP
from dra_driver.infra.cluster.transport import ApiError
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import API_VERSION, DRIVER, Json

log = logging.getLogger(__name__)

TEMPLATE_READY = "TemplateReady"
_DOMAIN_REQUEST = "domain"


async def ensure_template(
    api: Api, domain: DomainView, existing: TemplateView | None
) -> Condition | None:
    """Create the template if it is missing, and return the TemplateReady condition, if any."""
    if domain.claim_template is None or domain.deleting:
        return None
    ref, name = domain.ref, domain.claim_template["name"]
    if existing and existing.domain and existing.domain != ref and existing.domain.name == ref.name:
        # The template belongs to a deleted Domain of the same name, and the garbage collector has
        # not removed it yet.
        await api.delete(CLAIM_TEMPLATES, {"metadata": vars(existing.ref)})
        existing = None
    if existing is None:
        existing = await _create(api, ref, domain.claim_template)
    if existing.domain == ref:
        return Condition(
            TEMPLATE_READY, True, "Made", f'pods can use ResourceClaimTemplate "{name}"'
        )
    return Condition(
        TEMPLATE_READY,
        False,
        "NameTaken",
        f'ResourceClaimTemplate "{name}" already exists and is not this Domain\'s: '
        "delete it, or make the Domain again with another claimTemplate.name",
    )


async def _create(api: Api, domain: ObjectRef, claim_template: Json) -> TemplateView:
    try:
        created = await api.create(
            CLAIM_TEMPLATES, _build_template(domain, claim_template, await api.dra_version())
        )
    except ApiError as error:
        if error.status != 409:
            raise
        found = await api.get(CLAIM_TEMPLATES, domain.namespace, claim_template["name"])
        if found is None:
            raise
        return TemplateView.of(found)
    log.info("made the ResourceClaimTemplate %s for domain %s", claim_template["name"], domain)
    return TemplateView.of(created)


def _build_template(domain: ObjectRef, claim_template: Json, version: str) -> Json:
    classes = {_DOMAIN_REQUEST: f"domain.{DRIVER}"}
    for number, name in enumerate(claim_template.get("deviceClasses") or [], 1):
        request = "hypervisor" if name == DRIVER else name.partition(".")[0][:56].rstrip("-")
        while request in classes:
            request = f"{request[:56].rstrip('-')}-{number}"
        classes[request] = name

    def request_for(device_class: str) -> Json:
        fields = {"deviceClassName": device_class}
        return fields if version == "v1beta1" else {"exactly": fields}

    parameters = {"apiVersion": API_VERSION, "kind": "DomainConfig", "domain": domain.name}
    opaque = {"driver": DRIVER, "parameters": parameters | {"uid": domain.uid}}
    devices = {
        "requests": [{"name": request, **request_for(name)} for request, name in classes.items()],
        "config": [{"requests": [_DOMAIN_REQUEST], "opaque": opaque}],
    }
    owner = {"apiVersion": API_VERSION, "kind": "Domain", "name": domain.name, "uid": domain.uid}
    return {
        "apiVersion": f"{DRA_GROUP}/{version}",
        "kind": "ResourceClaimTemplate",
        "metadata": {
            "namespace": domain.namespace,
            "name": claim_template["name"],
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {"metadata": {"labels": {MEMBER_LABEL: domain.name}}, "spec": {"devices": devices}},
    }
