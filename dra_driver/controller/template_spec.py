"""What a Domain's ResourceClaimTemplate contains."""

import hashlib
import json
from collections.abc import Iterator, Sequence

from msgspec import Raw

from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.domains.spec import selector_for
from dra_driver.infra.json_text import compact_json
from dra_driver.kube.readers import read
from dra_driver.kube.untyped import DRA_GROUP
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import TenantError
from dra_driver.model.names import API_VERSION, DRIVER, Json

MAX_BYTES = 256 * 1024
MAX_CONFIG_BYTES = 10 * 1024
MAX_DEPTH = 64
MAX_CLASSES = 64

_MAX_UNDIGESTED_BYTES = 32 * 1024
_DOMAIN_REQUEST = "domain"
# The API server adds defaults to a spec, so an edit is noticed by comparing digests instead.
DIGEST_ANNOTATION = f"{DRIVER}/template-digest"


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


def alternatives_of(devices: Json) -> Iterator[tuple[str, Json]]:
    """Yield each request or subrequest, with the name that a config would use for it."""
    for request in devices["requests"]:
        if subrequests := request.get("firstAvailable"):
            yield from ((f"{request['name']}/{one['name']}", one) for one in subrequests)
        else:
            yield request["name"], _flattened(request)


def device_classes(devices: Json) -> frozenset[str]:
    """Return the DeviceClasses that the Domain names. The scheduler needs every one to exist."""
    named = (one for name, one in alternatives_of(devices) if name != _DOMAIN_REQUEST)
    classes = frozenset(filter(None, (one.get("deviceClassName") for one in named)))
    if len(classes) > MAX_CLASSES:
        raise TenantError(
            f"claimTemplate names {len(classes)} DeviceClasses: keep at most {MAX_CLASSES}"
        )
    return classes


def parse(text: Raw) -> Json:
    """Return a Domain's `claimTemplate`, or raise TenantError.

    A CRD can't limit the size or the depth of fields that have no schema, so that is done here.
    """
    if len(text) > MAX_BYTES:
        raise TenantError(f"claimTemplate has {len(text)} bytes of JSON: keep at most {MAX_BYTES}")
    claim_template: Json = read(text)
    if _is_deeper(claim_template, MAX_DEPTH):
        raise TenantError(f"claimTemplate is nested too deeply: keep it within {MAX_DEPTH} levels")
    if reason := refusal(claim_template):
        raise TenantError(reason)
    for number, config in enumerate(claim_template.get("config") or []):
        if (size := len(compact_json(config["opaque"]["parameters"]))) > MAX_CONFIG_BYTES:
            raise TenantError(
                f"claimTemplate.config[{number}] has {size} bytes of parameters: keep at most "
                f"{MAX_CONFIG_BYTES}, which is the limit in a ResourceClaim"
            )
    return claim_template


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(child, levels - 1) for child in children if child)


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
    annotations = {DIGEST_ANNOTATION: digest_of(devices)}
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
    if digest := (template["metadata"].get("annotations") or {}).get(DIGEST_ANNOTATION):
        return str(digest)
    if len(template["spec"]) > _MAX_UNDIGESTED_BYTES:
        return ""
    devices = read(template["spec"])["spec"].get("devices") or {}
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
