"""The ResourceClaimTemplate that a Domain asks for."""

import logging

from dra_driver.cluster.api import Api
from dra_driver.cluster.resources import CLAIM_TEMPLATES, DRA_GROUP
from dra_driver.cluster.transport import ApiError
from dra_driver.controller.status import Condition
from dra_driver.controller.views import DomainView, TemplateView
from dra_driver.model.claims import ObjectRef
from dra_driver.model.members import MEMBER_LABEL
from dra_driver.model.names import API_VERSION, DRIVER, Json

log = logging.getLogger(__name__)

CONDITION = "TemplateReady"
_SEAT = "domain"


async def ensure_template(
    api: Api, domain: DomainView, existing: TemplateView | None
) -> Condition | None:
    if domain.claim_template is None or domain.deleting:
        return None
    ref, name = domain.ref, domain.claim_template["name"]
    if existing and existing.domain and existing.domain != ref and existing.domain.name == ref.name:
        # A deleted namesake's, which the garbage collector has not reached yet.
        await api.delete(CLAIM_TEMPLATES, {"metadata": vars(existing.ref)})
        existing = None
    if existing is None:
        existing = await _create(api, ref, domain.claim_template)
    if existing.domain == ref:
        return Condition(CONDITION, True, "Made", f'pods can use ResourceClaimTemplate "{name}"')
    return Condition(
        CONDITION,
        False,
        "NameTaken",
        f'ResourceClaimTemplate "{name}" already exists and is not this Domain\'s: '
        "delete it, or make the Domain again with another claimTemplate.name",
    )


async def _create(api: Api, domain: ObjectRef, wanted: Json) -> TemplateView:
    try:
        made = await api.create(CLAIM_TEMPLATES, _body(domain, wanted, await api.dra_version()))
    except ApiError as error:
        if error.status != 409:
            raise
        if (found := await api.get(CLAIM_TEMPLATES, domain.namespace, wanted["name"])) is None:
            raise
        return TemplateView.of(found)
    log.info("made the ResourceClaimTemplate %s for domain %s", wanted["name"], domain)
    return TemplateView.of(made)


def _body(domain: ObjectRef, wanted: Json, version: str) -> Json:
    classes = {_SEAT: f"domain.{DRIVER}"}
    for number, name in enumerate(wanted.get("deviceClasses") or [], 1):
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
        "config": [{"requests": [_SEAT], "opaque": opaque}],
    }
    owner = {"apiVersion": API_VERSION, "kind": "Domain", "name": domain.name, "uid": domain.uid}
    return {
        "apiVersion": f"{DRA_GROUP}/{version}",
        "kind": "ResourceClaimTemplate",
        "metadata": {
            "namespace": domain.namespace,
            "name": wanted["name"],
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {"metadata": {"labels": {MEMBER_LABEL: domain.name}}, "spec": {"devices": devices}},
    }
