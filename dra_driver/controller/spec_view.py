"""What the controller keeps of a Domain's spec: a verdict and a digest, whatever its size."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from ipaddress import IPv4Network

from msgspec import Raw

from dra_driver.controller import template_spec
from dra_driver.domains.network import guest_capacity
from dra_driver.domains.spec import SPEC_FIELDS, check_spec, checked_subnet, needed_attributes
from dra_driver.kube.readers import fields, read, short, unparsed
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import TenantError, describe, excerpt
from dra_driver.model.names import Json

# Takes the `devices` of a member's claim and the subnet of its Domain's network. It raises
# TenantError if the kinds would refuse that claim on every node.
DevicesCheck = Callable[[Json, IPv4Network | None], None]

_SPEC = fields(**SPEC_FIELDS, claimTemplate=unparsed)
_NAME = fields(name=short)
# Parts of a template have no schema, and one Domain's must not stop the watch of them all.
_FAULTS = (TenantError, LookupError, TypeError, AttributeError, ValueError)


@dataclass(frozen=True, slots=True)
class WantedTemplate:
    name: str
    digest: str = ""
    device_classes: frozenset[str] = frozenset()
    refusal: str | None = None


@dataclass(frozen=True, slots=True)
class SpecView:
    fingerprint: bytes
    size: int | None
    problem: str | None  # with any part but the template
    template: WantedTemplate | None

    @classmethod
    def of(cls, listed: Json, check: DevicesCheck, last: "SpecView | None") -> "SpecView":
        """Most changes are to the status, and then `last` is returned without parsing the spec."""
        fingerprint = hashlib.sha256(listed.get("spec", b"")).digest()
        if last and last.fingerprint == fingerprint:
            return last
        domain = _with_spec(listed)
        return cls(
            fingerprint, domain["spec"].get("size"), _problem(domain), _wanted(domain, check)
        )


def devices_of(listed: Json) -> Json | None:
    """Return the `devices` of the members' claims, or None if the Domain has no usable template."""
    try:
        return _devices(_with_spec(listed))
    except _FAULTS:
        return None


def _with_spec(listed: Json) -> Json:
    return listed | {"spec": read(listed.get("spec", b"{}"), _SPEC) or {}}


def _devices(domain: Json) -> Json:
    claim_template = template_spec.parse(domain["spec"]["claimTemplate"])
    ref, attributes = ObjectRef.of(domain), needed_attributes(domain)
    return template_spec.devices_for(ref, claim_template, attributes)


def _problem(domain: Json) -> str | None:
    try:
        check_spec(domain)
        size, subnet = domain["spec"].get("size") or 0, checked_subnet(domain)
        if subnet and size > guest_capacity(subnet):
            raise TenantError(
                f"size is {size}, and network.subnet {subnet} has addresses for only "
                f"{guest_capacity(subnet)} guests: lower the size, or make the Domain again with "
                "a larger subnet"
            )
    except _FAULTS as fault:
        return _words(fault)
    return None


def _wanted(domain: Json, check: DevicesCheck) -> WantedTemplate | None:
    text = domain["spec"].get("claimTemplate")
    if not isinstance(text, Raw) or not (named := read(text, _NAME)):
        return None
    wanted = WantedTemplate(named["name"])
    try:
        devices = _devices(domain)
        wanted = replace(wanted, digest=template_spec.digest_of(devices))
        classes = template_spec.device_classes(devices)
        check(devices, _usable_subnet(domain))
    except _FAULTS as fault:
        return replace(wanted, refusal=_words(fault))
    return replace(wanted, device_classes=classes)


def _usable_subnet(domain: Json) -> IPv4Network | None:
    try:
        return checked_subnet(domain)
    except TenantError:  # This is the spec's problem, and not the template's.
        return None


def _words(fault: Exception) -> str:
    return excerpt(describe(fault), 1000)
