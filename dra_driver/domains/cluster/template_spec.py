"""What a Domain's ResourceClaimTemplate contains."""

import hashlib
import json
from collections.abc import Sequence

from dra_driver.domains.features import selector_for
from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.infra.cluster.resources import DRA_GROUP
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import API_VERSION, DRIVER, Json

_DOMAIN_REQUEST = "domain"
# The API server adds defaults to a spec, so an edit is noticed by comparing digests instead.
_DIGEST_ANNOTATION = f"{DRIVER}/template-digest"


def devices_for(domain: ObjectRef, claim_template: Json, attributes: Sequence[str]) -> Json:
    """Return the `devices` of the members' claims, in the shape of v1."""
    classes = {_DOMAIN_REQUEST: f"domain.{DRIVER}"}
    for number, name in enumerate(claim_template.get("deviceClasses") or [], 1):
        request = "hypervisor" if name == DRIVER else name.partition(".")[0][:56].rstrip("-")
        while request in classes:
            request = f"{request[:56].rstrip('-')}-{number}"
        classes[request] = name
    requests = [_request_for(request, name) for request, name in classes.items()]
    if attributes:
        requests[0]["exactly"]["selectors"] = [selector_for(name) for name in attributes]

    parameters = {"apiVersion": API_VERSION, "kind": "DomainConfig", "domain": domain.name}
    opaque = {"driver": DRIVER, "parameters": parameters | {"uid": domain.uid}}
    devices = {"requests": requests, "config": [{"requests": [_DOMAIN_REQUEST], "opaque": opaque}]}
    for field in ("requests", "constraints", "config"):
        if added := claim_template.get(field):
            devices[field] = [*devices.get(field, []), *added]
    return devices


def device_classes(claim_template: Json) -> set[str]:
    """Return the DeviceClasses that the Domain names. The scheduler needs every one to exist."""
    requested = (
        alternative.get("deviceClassName")
        for request in claim_template.get("requests") or []
        for alternative in request.get("firstAvailable") or [_flattened(request)]
    )
    return {*(claim_template.get("deviceClasses") or []), *filter(None, requested)}


def refusal(claim_template: Json) -> str | None:
    """The CRD refuses these too, but the controller may have rights that the tenant lacks."""
    for request in claim_template.get("requests") or []:
        if request.get("name") == _DOMAIN_REQUEST:
            return f'the request named "{_DOMAIN_REQUEST}" is the Domain slot: choose another name'
        if request.get("adminAccess") or (request.get("exactly") or {}).get("adminAccess"):
            return "a Domain's members can't have adminAccess: remove it"
    for config in claim_template.get("config") or []:
        match config:
            case {"opaque": {"driver": driver, "parameters": {"kind": "DomainConfig"}}}:
                if driver == DRIVER:
                    return "the controller writes the template's DomainConfig: remove this one"
    return None


def build_template(domain: ObjectRef, name: str, devices: Json, version: str) -> Json:
    annotations = {_DIGEST_ANNOTATION: digest_of(devices)}
    if version == "v1beta1":
        devices = devices | {"requests": [_flattened(request) for request in devices["requests"]]}
    owner = {"apiVersion": API_VERSION, "kind": "Domain", "name": domain.name, "uid": domain.uid}
    return {
        "apiVersion": f"{DRA_GROUP}/{version}",
        "kind": "ResourceClaimTemplate",
        "metadata": {
            "namespace": domain.namespace,
            "name": name,
            "annotations": annotations,
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {"metadata": {"labels": {MEMBER_LABEL: domain.name}}, "spec": {"devices": devices}},
    }


def digest_of(devices: Json) -> str:
    return hashlib.sha256(json.dumps(devices, sort_keys=True).encode()).hexdigest()[:32]


def stored_digest(template: Json) -> str:
    """Release 0.1.0 wrote no digest, but its requests had only a class, so it is known."""
    if digest := (template["metadata"].get("annotations") or {}).get(_DIGEST_ANNOTATION):
        return str(digest)
    devices = template["spec"]["spec"].get("devices") or {}
    requests = [
        _request_for(request["name"], _flattened(request).get("deviceClassName", ""))
        for request in devices.get("requests") or []
    ]
    return digest_of(devices | {"requests": requests})


def _request_for(name: str, device_class: str) -> Json:
    return {"name": name, "exactly": {"deviceClassName": device_class}}


def _flattened(request: Json) -> Json:
    """In v1beta1, the fields of `exactly` are the request's own."""
    own = {key: value for key, value in request.items() if key != "exactly"}
    return (request.get("exactly") or {}) | own
