"""A Domain's ResourceClaimTemplate: what it contains, and how it is made and replaced.

The tenant's `claimTemplate` stays plain JSON here, because the template gets every field of it,
including those that only a newer Kubernetes knows. The cache keeps just a digest of the result, so
the Domain is read again whenever its template has to be made.
"""

import hashlib
import json
import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Raw

from dra_driver.controller.work_queue import ObjectKey
from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.domains.spec import WIREGUARD_ATTRIBUTE, needed_attributes, selector_for
from dra_driver.infra.json_text import compact_json
from dra_driver.kube import resources
from dra_driver.kube.api import Api
from dra_driver.kube.objects.domain import Domain
from dra_driver.kube.objects.meta import ApiObject, decode
from dra_driver.kube.transport import ApiError
from dra_driver.model.claims import ObjectRef, OpaqueConfig
from dra_driver.model.errors import TenantError, first_few
from dra_driver.model.names import API_VERSION, DRIVER, Json

log = logging.getLogger(__name__)

MAX_BYTES = 256 * 1024
MAX_CONFIG_BYTES = 10 * 1024
MAX_DEPTH = 64
MAX_CLASSES = 64

TEMPLATES = resources.CLAIM_TEMPLATES.read_as(ApiObject)
# The API server adds defaults to a spec, so an edit is noticed by comparing digests instead.
DIGEST_ANNOTATION = f"{DRIVER}/template-digest"
# Parts of a `claimTemplate` have no schema, so reading one may raise any of these.
TEMPLATE_FAULTS = (TenantError, LookupError, TypeError, AttributeError, ValueError)
_DOMAIN_REQUEST = "domain"


@dataclass(frozen=True)
class Alternative:
    """A request, or one of its subrequests."""

    name: str  # as a config would name it: "request" or "request/subrequest"
    device_class: str
    count: int

    @property
    def main_request(self) -> str:
        return self.name.partition("/")[0]


class MemberClaim:
    """The claim that each member of a Domain gets."""

    def __init__(self, domain: Domain) -> None:
        """Raise one of TEMPLATE_FAULTS if the Domain's `claimTemplate` can't be used."""
        asked = _parse(domain.spec.claim_template_text)
        classes = {_DOMAIN_REQUEST: f"domain.{DRIVER}"}
        for number, name in enumerate(asked.get("deviceClasses") or [], 1):
            request = "hypervisor" if name == DRIVER else name.partition(".")[0][:56].rstrip("-")
            while request in classes:
                request = f"{request[:56].rstrip('-')}-{number}"
            classes[request] = name
        requests: list[Json] = [
            {"name": request, "exactly": {"deviceClassName": name}}
            for request, name in classes.items()
        ]
        if attributes := needed_attributes(domain):
            requests[0]["exactly"]["selectors"] = [selector_for(name) for name in attributes]
        parameters = {"apiVersion": API_VERSION, "kind": "DomainConfig", "domain": domain.name}
        opaque = {"driver": DRIVER, "parameters": parameters | {"uid": domain.uid}}
        config = {"requests": [_DOMAIN_REQUEST], "opaque": opaque}

        self._domain = domain.ref
        self._devices: Json = {"requests": requests, "config": [config]}  # in the shape of v1
        for field in ("requests", "constraints", "config"):
            if added := asked.get(field):
                self._devices[field] = [*self._devices.get(field, []), *added]
        if domain.spec.network:
            _keep_taps_to_nodes_that_encrypt(self._devices["requests"])
        text = json.dumps(self._devices, sort_keys=True)
        self.digest = hashlib.sha256(text.encode()).hexdigest()[:32]

    def alternatives(self) -> Iterator[Alternative]:
        for request in self._devices["requests"]:
            subrequests = request.get("firstAvailable") or []
            named = [(f"{request['name']}/{one['name']}", one) for one in subrequests]
            for name, wish in named or [(request["name"], _flattened(request))]:
                count = wish.get("count")  # The API server refuses one that is not a number.
                device_class = wish.get("deviceClassName") or ""
                yield Alternative(name, device_class, count if isinstance(count, int) else 1)

    def configs(self) -> Iterator[tuple[str, OpaqueConfig]]:
        """Yield each config with its driver."""
        for entry in self._devices["config"]:
            opaque, requests = entry["opaque"], tuple(entry.get("requests") or ())
            yield opaque["driver"], OpaqueConfig(opaque["parameters"], requests)

    def device_classes(self) -> frozenset[str]:
        """Return the DeviceClasses that the Domain names. The scheduler needs all to exist."""
        named = (one.device_class for one in self.alternatives() if one.name != _DOMAIN_REQUEST)
        classes = frozenset(filter(None, named))
        if len(classes) > MAX_CLASSES:
            raise TenantError(
                f"claimTemplate names {len(classes)} DeviceClasses: keep at most {MAX_CLASSES}"
            )
        return classes

    def template(self, name: str, dra_version: str) -> Json:
        domain, devices = self._domain, self._devices
        if dra_version == "v1beta1":
            devices = devices | {"requests": [_flattened(one) for one in devices["requests"]]}
        owner = {"apiVersion": API_VERSION, "kind": "Domain", "name": domain.name}
        return {
            "apiVersion": f"{resources.DRA_GROUP}/{dra_version}",
            "kind": "ResourceClaimTemplate",
            "metadata": {
                "namespace": domain.namespace,
                "name": name,
                "annotations": {DIGEST_ANNOTATION: self.digest},
                "ownerReferences": [owner | {"uid": domain.uid, "controller": True}],
            },
            "spec": {
                "metadata": {"labels": {MEMBER_LABEL: domain.name}},
                "spec": {"devices": devices},
            },
        }


def _keep_taps_to_nodes_that_encrypt(requests: list[Json]) -> None:
    for request in requests:
        for wish in request.get("firstAvailable") or [request.get("exactly") or request]:
            if wish.get("deviceClassName") == f"tap.{DRIVER}":
                own = wish.get("selectors") or []
                wish["selectors"] = [*own, selector_for(WIREGUARD_ATTRIBUTE)]


def _parse(text: Raw) -> Json:
    """A CRD can't limit the size or the depth of fields that have no schema, so this does."""
    if len(text) > MAX_BYTES:
        raise TenantError(f"claimTemplate has {len(text)} bytes of JSON: keep at most {MAX_BYTES}")
    asked: Json = decode(text, dict)
    if _is_deeper(asked, MAX_DEPTH):
        raise TenantError(f"claimTemplate is nested too deeply: keep it within {MAX_DEPTH} levels")
    # The CRD refuses these too, but the controller may have rights that the tenant lacks.
    for request in asked.get("requests") or []:
        if request.get("name") == _DOMAIN_REQUEST:
            raise TenantError(
                f'the request named "{_DOMAIN_REQUEST}" is the Domain slot: choose another name'
            )
        if request.get("adminAccess") or (request.get("exactly") or {}).get("adminAccess"):
            raise TenantError("a Domain's members can't have adminAccess: remove it")
    for number, config in enumerate(asked.get("config") or []):
        driver, parameters = config["opaque"]["driver"], config["opaque"]["parameters"]
        if driver == DRIVER and parameters.get("kind") == "DomainConfig":
            raise TenantError("the controller writes the template's DomainConfig: remove this one")
        if (size := len(compact_json(parameters))) > MAX_CONFIG_BYTES:
            raise TenantError(
                f"claimTemplate.config[{number}] has {size} bytes of parameters: keep at most "
                f"{MAX_CONFIG_BYTES}, which is the limit in a ResourceClaim"
            )
    return asked


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(child, levels - 1) for child in children if child)


def _flattened(request: Json) -> Json:
    """In v1beta1, the fields of `exactly` are the request's own."""
    own = {key: value for key, value in request.items() if key != "exactly"}
    return (request.get("exactly") or {}) | own


@dataclass(frozen=True, slots=True)
class WantedTemplate:
    """What the cache keeps of a Domain's `claimTemplate`, whatever its size."""

    domain: ObjectRef
    name: str
    digest: str = ""
    device_classes: frozenset[str] = frozenset()
    refusal: str | None = None

    @property
    def key(self) -> ObjectKey:
        return self.domain.namespace, self.name


@dataclass(frozen=True, slots=True)
class StoredTemplate:
    """What the cache keeps of a ResourceClaimTemplate."""

    ref: ObjectRef
    domain: ObjectRef | None = None  # The Domain in its controller owner reference.
    digest: str | None = None  # Of what that Domain asked for when the template was made.

    @classmethod
    def of(cls, template: ApiObject) -> "StoredTemplate":
        for owner in template.metadata.owners:
            if (owner.api_version, owner.kind) == (API_VERSION, "Domain") and owner.controller:
                domain = ObjectRef(template.namespace, owner.name, owner.uid)
                digest = template.metadata.annotation(DIGEST_ANNOTATION) or ""
                return cls(template.ref, domain, digest[:64])  # A tenant can write any annotation.
        return cls(template.ref)

    @property
    def key(self) -> ObjectKey:
        return self.ref.namespace, self.ref.name

    def is_earlier_form_of(self, wanted: WantedTemplate) -> bool:
        return self.domain == wanted.domain and self.digest != wanted.digest


@dataclass(frozen=True)
class TemplateState:
    """What the Domain's TemplateReady condition says."""

    reason: str
    message: str
    passing: bool = False  # Whether it is not ready for a reason that needs no one to act.

    @property
    def is_ready(self) -> bool:
        return self.reason == "Made"


async def ensure_template(
    api: Api,
    wanted: WantedTemplate,
    existing: StoredTemplate | None,
    missing_classes: Collection[str],
) -> TemplateState:
    """Make the template what the Domain asks for.

    Raises ApiError if the API server refuses it. An earlier template is then kept.
    """
    if wanted.refusal:
        return refused(wanted, existing, wanted.refusal)
    domain, name = wanted.domain, wanted.name
    owner = existing.domain if existing else None
    is_outdated = existing and existing.is_earlier_form_of(wanted)
    # That of a deleted Domain of the same name stays until the garbage collector removes it.
    is_left_over = owner and owner != domain and owner.name == domain.name
    if existing is None or is_outdated or is_left_over:
        if (text := await _template_text(api, wanted)) is None:
            message = "claimTemplate has just been edited again"
            return TemplateState("Replacing", message, passing=True)
        if is_outdated:
            await _dry_run(api, domain.namespace, text)
        if existing:  # A template's spec is immutable. Claims that were made from it are unharmed.
            await api.delete(TEMPLATES, existing.ref)
        existing = await _create(api, wanted, text)
    if existing.domain != domain:
        return TemplateState(
            "NameTaken",
            f'ResourceClaimTemplate "{name}" already exists and is not this Domain\'s: '
            "delete it, or make the Domain again with another claimTemplate.name",
        )
    if existing.digest != wanted.digest:
        return TemplateState(
            "Replacing",
            f'the earlier ResourceClaimTemplate "{name}" is not gone yet: check its finalizers',
        )
    if missing_classes:
        return TemplateState(
            "MissingDeviceClass",
            f"no pod can start, because there is no DeviceClass {first_few(missing_classes)}: "
            "correct the name in claimTemplate, or turn its kind on in the chart",
        )
    return TemplateState("Made", f'pods can use ResourceClaimTemplate "{name}"')


def refused(
    wanted: WantedTemplate, existing: StoredTemplate | None, why: str, *, passing: bool = False
) -> TemplateState:
    if existing and existing.is_earlier_form_of(wanted):
        why = f"new pods still get the earlier template, because of this: {why}"
    return TemplateState("Refused", why, passing)


async def _template_text(api: Api, wanted: WantedTemplate) -> bytes | None:
    """Read the Domain again, and return None if it now wants another template.

    The template waits for the API server as text, which is far smaller than when it is parsed.
    """
    version = await api.dra_version()
    domain = await api.find(resources.DOMAINS, wanted.domain)
    with suppress(*TEMPLATE_FAULTS):
        if domain and (claim := MemberClaim(domain)).digest == wanted.digest:
            return compact_json(claim.template(wanted.name, version))
    return None


async def _dry_run(api: Api, namespace: str, text: bytes) -> None:
    try:
        await api.create_strictly(TEMPLATES, namespace, text, dry_run=True)
    except ApiError as error:
        if error.status != 409:  # The name is checked last, after validation and admission.
            raise


async def _create(api: Api, wanted: WantedTemplate, text: bytes) -> StoredTemplate:
    try:
        created = await api.create_strictly(TEMPLATES, wanted.domain.namespace, text)
    except ApiError as error:
        if error.status == 409 and (found := await api.get(TEMPLATES, *wanted.key)):
            return StoredTemplate.of(found)
        raise
    log.info("made the ResourceClaimTemplate %s/%s for its domain", *wanted.key)
    return StoredTemplate.of(created)
