"""What the controller keeps of each Domain, claim and pod: its conclusions, and not the object.

So the cache stays small however large tenants make their objects, and a change that alters no
conclusion wakes no one.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network

from msgspec import Raw

from dra_driver.controller.templates import TEMPLATE_FAULTS, MemberClaim, WantedTemplate
from dra_driver.controller.work_queue import ObjectKey
from dra_driver.domains.members import KEY_FIELD, MAX_MEMBERS, MEMBER_LABEL, parse_key
from dra_driver.domains.network import guest_capacity
from dra_driver.domains.spec import check_spec, checked_subnet
from dra_driver.kinds.tap.claim_status import is_tap
from dra_driver.kube import resources
from dra_driver.kube.claims import owner_pod, reserving_pods, results_of
from dra_driver.kube.objects.core import ContainerStatus, Event, PlacedPod, StateDetail
from dra_driver.kube.objects.domain import Domain, DomainSpec, DomainStatus
from dra_driver.kube.objects.dra import AllocatedClaim, ConfiguredClaim
from dra_driver.kube.objects.meta import (
    NULL,
    ApiObject,
    BareMetadata,
    Condition,
    Fields,
    Metadata,
    condition,
    decode,
    text_field,
)
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import TenantError, describe, excerpt
from dra_driver.model.names import DRIVER

# Takes the subnet of the Domain's network too. It raises TenantError if the kinds would refuse the
# claim on every node.
ClaimCheck = Callable[[MemberClaim, IPv4Network | None], None]

_ORDINAL_KEYS = ("apps.kubernetes.io/pod-index", "batch.kubernetes.io/job-completion-index")
# A container that waits for one of these reasons is held up by something outside it.
_NO_REASON = ("", "ContainerCreating", "PodInitializing")
# containerd, Docker and the kubelet give these to a container that has ended without running.
_NEVER_RAN = ("StartError", "ContainerCannotRun", "ContainerStatusUnknown")
_MAX_PROBLEM_LENGTH = 1000


class UnparsedDomain(ApiObject, frozen=True):
    metadata: BareMetadata
    spec: Raw = Raw(b"{}")
    status: Raw = NULL


class _NamedDomain(Fields, frozen=True):
    domain: object
    uid: object = None


DOMAINS = resources.DOMAINS.read_as(UnparsedDomain)
CLAIMS = resources.CONFIGURED_CLAIMS


@dataclass(frozen=True, slots=True)
class SpecView:
    fingerprint: bytes
    size: int | None
    problem: str | None  # with any part but the template
    template: WantedTemplate | None
    has_network: bool


@dataclass(frozen=True, slots=True)
class DomainView:
    ref: ObjectRef
    generation: int
    created: str
    deleting: bool
    spec: SpecView
    status: DomainStatus
    status_text: Raw  # with the fields that this release does not know

    @classmethod
    def of(
        cls, found: UnparsedDomain, check: ClaimCheck, last: "DomainView | None"
    ) -> "DomainView":
        """Most changes are to the status, and then the spec is taken from `last`, unparsed."""
        fingerprint = hashlib.sha256(found.spec).digest()
        if last and last.spec.fingerprint == fingerprint:
            spec = last.spec
        else:
            domain = Domain(found.metadata, decode(found.spec, DomainSpec))
            problem, wanted = _problem(domain), _wanted(domain, check)
            has_network = domain.spec.network is not None
            spec = SpecView(fingerprint, domain.spec.size, problem, wanted, has_network)
        return cls(
            ref=found.ref,
            generation=found.metadata.generation,
            created=found.metadata.creation_timestamp or "",
            deleting=found.is_being_deleted,
            spec=spec,
            status=DomainStatus() if found.status == NULL else decode(found.status, DomainStatus),
            status_text=found.status.copy(),
        )

    @property
    def key(self) -> ObjectKey:
        return self.ref.namespace, self.ref.name


def _problem(domain: Domain) -> str | None:
    try:
        subnet, size = check_spec(domain).subnet, domain.spec.size or 0
    except TenantError as refusal:
        return excerpt(str(refusal), _MAX_PROBLEM_LENGTH)
    if subnet and size > guest_capacity(subnet):
        return (
            f"size is {size}, and network.subnet {subnet} has addresses for only "
            f"{guest_capacity(subnet)} guests: lower the size, or make the Domain again with "
            "a larger subnet"
        )
    return None


def _wanted(domain: Domain, check: ClaimCheck) -> WantedTemplate | None:
    if not (name := text_field(domain.spec.claim_template_text, "name")):
        return None
    subnet, digest = None, ""
    with suppress(TenantError):  # That is the spec's problem, and not the template's.
        subnet = checked_subnet(domain)
    try:
        claim = MemberClaim(domain)
        digest = claim.digest
        classes = claim.device_classes()
        check(claim, subnet)
    except TEMPLATE_FAULTS as fault:  # One Domain's fault must not stop the watch of them all.
        refusal = excerpt(describe(fault), _MAX_PROBLEM_LENGTH)
        return WantedTemplate(domain.ref, name, digest, refusal=refusal)
    return WantedTemplate(domain.ref, name, digest, classes)


@dataclass(frozen=True, slots=True)
class ClaimView:
    uid: str
    domain: ObjectKey  # The Domain that the claim's label names.
    domain_uid: str | None  # Set if the claim's parameters name the Domain by UID.
    pod_uid: str | None  # The pod that it makes a member.
    created: str
    public_key: str = ""  # That pod's.
    has_tap: bool = False

    @classmethod
    def of(cls, claim: ConfiguredClaim) -> "ClaimView":
        name, pod = claim.metadata.label(MEMBER_LABEL) or "", owner_pod(claim)
        named = []
        for config in claim.spec.devices.config:
            if config.opaque.driver == DRIVER:
                with suppress(ValueError):  # These parameters name no Domain.
                    named.append(decode(config.opaque.parameters, _NamedDomain))
        uids = [one.uid for one in named if one.domain == name and isinstance(one.uid, str)]
        # Prepare refuses such a claim. With no name here, the DeviceClass may give one.
        names_another = named and all(one.domain != name for one in named)
        return cls(
            uid=claim.uid,
            domain=(claim.namespace, name),
            domain_uid=uids[-1] if uids else None,
            pod_uid=pod.uid if pod and not names_another else None,
            created=claim.metadata.creation_timestamp or "",
            # A tenant can name any pod as a claim's owner, and give the claim to a second pod. Only
            # the scheduler says which pods use it.
            public_key=_public_key(claim) if reserving_pods(claim) == {pod} else "",
            has_tap=any(is_tap(result.device) for result in results_of(claim, DRIVER)),
        )


def _public_key(claim: AllocatedClaim) -> str:
    ours = (entry for entry in claim.status.devices if entry.driver == DRIVER)
    return next(filter(parse_key, (entry.text_field(KEY_FIELD) or "" for entry in ours)), "")


@dataclass(frozen=True, slots=True)
class PodView:
    uid: str
    namespace: str
    name: str
    created: str
    node: str = ""
    address: str = ""
    ordinal: int | None = None
    prepared: bool = False  # Whether the pod's claims have been prepared.
    started: bool = False  # Whether any of its containers has ever run.
    running: bool = False  # Whether all its containers have been made, and one runs.
    finished: bool = False
    ready: bool = False
    obstacle: str = ""  # Why it has not started, if its status says so.

    @classmethod
    def of(cls, pod: PlacedPod) -> "PodView":
        status, containers = pod.status, pod.container_statuses
        ready, running = condition(status.conditions, "Ready").is_true, status.phase == "Running"
        # A pod is also Running while the kubelet retries a container that it can't start.
        started = ready or (any(map(_has_run, containers)) if containers else running)
        return cls(
            uid=pod.uid,
            namespace=pod.namespace,
            name=pod.name,
            created=pod.metadata.creation_timestamp or "",
            node=pod.spec.node_name,
            address=status.pod_ip,
            ordinal=_ordinal(pod.metadata),
            # A hostNetwork pod has an IP address before its claims are prepared.
            prepared=running or (bool(status.pod_ip) and not pod.spec.host_network),
            started=started,
            running=running,
            finished=pod.has_ended,
            ready=ready,
            obstacle="" if started else _obstacle(pod),
        )


def explained(entry: Condition | StateDetail | Event) -> str:
    return excerpt(": ".join(filter(None, [entry.reason, entry.message])), 700)


def _has_run(container: ContainerStatus) -> bool:
    return any(
        state.running or (state.terminated and state.terminated.reason not in _NEVER_RAN)
        for state in (container.state, container.last_state)
    )


def _obstacle(pod: PlacedPod) -> str:
    if (scheduled := condition(pod.status.conditions, "PodScheduled")).status == "False":
        return explained(scheduled)
    for container in pod.container_statuses:
        now, last = container.state, container.last_state
        for detail in (now.terminated, last.terminated, now.waiting, last.waiting):
            if detail and detail.reason not in _NO_REASON:
                return explained(detail)
    return ""


def _ordinal(pod: Metadata) -> int | None:
    """Return the pod's ordinal in its StatefulSet, or its completion index in an indexed Job."""
    given = (pod.label(key) or pod.annotation(key) for key in _ORDINAL_KEYS)
    text = next(filter(None, given), "")
    if not text and any(owner.kind == "StatefulSet" for owner in pod.owners):
        text = pod.name.rpartition("-")[2]
    with suppress(ValueError):
        if 0 <= int(text) < MAX_MEMBERS:
            return int(text)
    return None
