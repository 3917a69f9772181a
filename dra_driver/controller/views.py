"""The fields that the controller caches from each object that it watches."""

from contextlib import suppress
from dataclasses import dataclass

from dra_driver.controller.spec_view import DevicesCheck, SpecView
from dra_driver.controller.template_spec import DIGEST_ANNOTATION, stored_digest
from dra_driver.domains.members import MAX_MEMBERS, MEMBER_LABEL
from dra_driver.kube import untyped as resources
from dra_driver.kube.claims import owner_pod
from dra_driver.kube.partial import OWNERS, PartialResource, metadata
from dra_driver.kube.readers import each, fields, short, unparsed, whole
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import excerpt
from dra_driver.model.names import API_VERSION, DRIVER, Json

ObjectKey = tuple[str, str]  # An object's namespace and name.

_POD_INDEX = "apps.kubernetes.io/pod-index"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# A container that waits for one of these reasons is held up by something outside it.
_NO_REASON = (None, "ContainerCreating", "PodInitializing")
# containerd, Docker and the kubelet give these to a container that has ended without running.
_NEVER_RAN = ("StartError", "ContainerCannotRun", "ContainerStatusUnknown")

_CONDITION = dict.fromkeys(("type", "status", "reason", "message"), short)
_ORDINALS = fields(**{_POD_INDEX: short, _COMPLETION_INDEX: short})
_REASON = fields(reason=short, message=short)
_STATE = fields(waiting=_REASON, running=fields(), terminated=_REASON)
_CONTAINERS = each(fields(state=_STATE, lastState=_STATE))
_NAMED_DOMAIN = fields(opaque=fields(driver=short, parameters=fields(domain=short, uid=short)))

DOMAINS = PartialResource.of(
    resources.DOMAINS,
    spec=unparsed,
    status=fields(
        **dict.fromkeys(("observedGeneration", "memberCount", "readyMembers", "formed"), short),
        members=whole,
        departed=whole,
        conditions=each(fields(**_CONDITION, observedGeneration=short, lastTransitionTime=short)),
    ),
)
CLAIMS = PartialResource.of(
    resources.CLAIMS,
    metadata=metadata(labels=fields(**{MEMBER_LABEL: short}), ownerReferences=OWNERS),
    spec=fields(devices=fields(config=each(_NAMED_DOMAIN))),
)
PODS = PartialResource.of(
    resources.PODS,
    metadata=metadata(labels=_ORDINALS, annotations=_ORDINALS, ownerReferences=OWNERS),
    spec=fields(nodeName=short, hostNetwork=short),
    status=fields(
        phase=short,
        podIP=short,
        conditions=each(fields(**_CONDITION)),
        initContainerStatuses=_CONTAINERS,
        containerStatuses=_CONTAINERS,
    ),
)
CLAIM_TEMPLATES = PartialResource.of(
    resources.CLAIM_TEMPLATES,
    metadata=metadata(annotations=fields(**{DIGEST_ANNOTATION: short}), ownerReferences=OWNERS),
    spec=unparsed,
)


@dataclass(frozen=True, slots=True)
class DomainView:
    ref: ObjectRef
    generation: int
    created: str
    deleting: bool
    spec: SpecView
    status: Json | None

    @classmethod
    def of(cls, domain: Json, check: DevicesCheck, last: "DomainView | None") -> "DomainView":
        """`last` is the view of the same Domain that this one replaces."""
        metadata = domain["metadata"]
        return cls(
            ref=ObjectRef.of(domain),
            generation=metadata["generation"],
            created=metadata["creationTimestamp"],
            deleting="deletionTimestamp" in metadata,
            spec=SpecView.of(domain, check, last.spec if last else None),
            status=domain.get("status"),
        )

    @property
    def key(self) -> ObjectKey:
        return self.ref.namespace, self.ref.name


@dataclass(frozen=True, slots=True)
class ClaimView:
    uid: str
    domain: ObjectKey  # The Domain that the claim's label names.
    domain_uid: str | None  # Set if the claim's parameters name the Domain by UID.
    pod_uid: str | None  # The pod that it makes a member.
    created: str

    @classmethod
    def of(cls, claim: Json) -> "ClaimView":
        metadata, pod = claim["metadata"], owner_pod(claim)
        name = (metadata.get("labels") or {}).get(MEMBER_LABEL, "")
        named, domain_uid = [], None
        for config in claim["spec"].get("devices", {}).get("config") or []:
            match config.get("opaque"):
                case {"driver": driver, "parameters": {"domain": domain} as given} if (
                    driver == DRIVER
                ):
                    named.append(domain)
                    if domain == name and isinstance(given.get("uid"), str):
                        domain_uid = given["uid"]
        # Prepare refuses such a claim. With no name here, the DeviceClass may give one.
        names_another = bool(named) and name not in named
        return cls(
            uid=metadata["uid"],
            domain=(metadata["namespace"], name),
            domain_uid=domain_uid,
            pod_uid=pod.uid if pod and not names_another else None,
            created=metadata["creationTimestamp"],
        )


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
    finished: bool = False
    ready: bool = False
    obstacle: str = ""  # Why it has not started, if its status says so.

    @classmethod
    def of(cls, pod: Json) -> "PodView":
        metadata, status = pod["metadata"], pod.get("status") or {}
        conditions = {one["type"]: one for one in status.get("conditions") or []}
        containers = [
            *(status.get("initContainerStatuses") or []),
            *(status.get("containerStatuses") or []),
        ]
        ready = conditions.get("Ready", {}).get("status") == "True"
        running = status.get("phase") == "Running"
        # A pod is also Running while the kubelet retries a container that it can't start.
        started = ready or (any(map(_has_run, containers)) if containers else running)
        return cls(
            uid=metadata["uid"],
            namespace=metadata["namespace"],
            name=metadata["name"],
            created=metadata["creationTimestamp"],
            node=pod["spec"].get("nodeName", ""),
            address=status.get("podIP", ""),
            ordinal=_ordinal(metadata),
            # A hostNetwork pod has an IP address before its claims are prepared.
            prepared=running or ("podIP" in status and not pod["spec"].get("hostNetwork")),
            started=started,
            finished=status.get("phase") in ("Succeeded", "Failed"),
            ready=ready,
            obstacle="" if started else _obstacle(conditions, containers),
        )


def explained(entry: Json) -> str:
    """Return the reason and the message of a condition, a container's state or an Event."""
    return excerpt(": ".join(filter(None, [entry.get("reason"), entry.get("message")])), 700)


def _states(container: Json, name: str) -> list[Json]:
    both = (container.get(when) or {} for when in ("state", "lastState"))
    return [state[name] for state in both if state.get(name) is not None]


def _has_run(container: Json) -> bool:
    ends = _states(container, "terminated")
    return bool(_states(container, "running")) or any(
        end.get("reason") not in _NEVER_RAN for end in ends
    )


def _obstacle(conditions: dict[str, Json], containers: list[Json]) -> str:
    if (scheduled := conditions.get("PodScheduled", {})).get("status") == "False":
        return explained(scheduled)
    for container in containers:
        for state in (*_states(container, "terminated"), *_states(container, "waiting")):
            if state.get("reason") not in _NO_REASON:
                return explained(state)
    return ""


def _ordinal(metadata: Json) -> int | None:
    """Return the pod's ordinal in its StatefulSet, or its completion index in an indexed Job."""
    labels_and_annotations = (metadata.get("annotations") or {}) | (metadata.get("labels") or {})
    text = (
        labels_and_annotations.get(_POD_INDEX)
        or labels_and_annotations.get(_COMPLETION_INDEX)
        or ""
    )
    if not text and any(
        owner["kind"] == "StatefulSet" for owner in metadata.get("ownerReferences") or []
    ):
        text = metadata["name"].rpartition("-")[2]
    with suppress(ValueError):
        if 0 <= int(text) < MAX_MEMBERS:
            return int(text)
    return None


@dataclass(frozen=True, slots=True)
class TemplateView:
    ref: ObjectRef
    domain: ObjectRef | None  # The Domain in its controller owner reference.
    digest: str = ""  # Of what that Domain asked for when the template was made.

    @classmethod
    def of(cls, template: Json) -> "TemplateView":
        ref = ObjectRef.of(template)
        for owner in template["metadata"].get("ownerReferences") or []:
            is_domain = (owner["apiVersion"], owner["kind"]) == (API_VERSION, "Domain")
            if is_domain and owner.get("controller"):
                domain = ObjectRef(ref.namespace, owner["name"], owner["uid"])
                return cls(ref, domain, stored_digest(template))
        return cls(ref, None)

    @property
    def key(self) -> ObjectKey:
        return self.ref.namespace, self.ref.name
