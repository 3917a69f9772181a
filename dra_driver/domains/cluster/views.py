"""The fields that the controller caches from each object that it watches."""

from contextlib import suppress
from dataclasses import dataclass

from dra_driver.domains.cluster.template_spec import stored_digest
from dra_driver.domains.features import needed_attributes
from dra_driver.domains.members import MAX_MEMBERS, MEMBER_LABEL
from dra_driver.infra.cluster.claims import owner_pod
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import API_VERSION, DRIVER, Json

ObjectKey = tuple[str, str]  # An object's namespace and name.

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


@dataclass(frozen=True, slots=True)
class DomainView:
    """A Domain without its settings, files and annotations, any of which may be large."""

    ref: ObjectRef
    generation: int
    created: str
    deleting: bool
    size: int | None
    claim_template: Json | None
    status: Json | None
    needed_attributes: tuple[str, ...] = ()  # of the slots that its members may get

    @classmethod
    def of(cls, domain: Json) -> "DomainView":
        metadata, spec = domain["metadata"], domain.get("spec") or {}
        return cls(
            ref=ObjectRef.of(domain),
            generation=metadata["generation"],
            created=metadata["creationTimestamp"],
            deleting="deletionTimestamp" in metadata,
            size=spec.get("size"),
            claim_template=spec.get("claimTemplate"),
            status=domain.get("status"),
            needed_attributes=needed_attributes(domain),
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
    started: bool = False  # Whether the pod's claims have been prepared.
    finished: bool = False
    ready: bool = False

    @classmethod
    def of(cls, pod: Json) -> "PodView":
        metadata, status = pod["metadata"], pod.get("status") or {}
        return cls(
            uid=metadata["uid"],
            namespace=metadata["namespace"],
            name=metadata["name"],
            created=metadata["creationTimestamp"],
            node=pod["spec"].get("nodeName", ""),
            address=status.get("podIP", ""),
            ordinal=_ordinal(metadata),
            # A hostNetwork pod has an IP address before its claims are prepared.
            started=status.get("phase") == "Running"
            or ("podIP" in status and not pod["spec"].get("hostNetwork")),
            finished=status.get("phase") in ("Succeeded", "Failed"),
            ready=any(
                (condition["type"], condition["status"]) == ("Ready", "True")
                for condition in status.get("conditions") or []
            ),
        )


def _ordinal(metadata: Json) -> int | None:
    """Return the pod's ordinal in its StatefulSet, or its completion index in an indexed Job."""
    labels_and_annotations = (metadata.get("annotations") or {}) | (metadata.get("labels") or {})
    text = (
        labels_and_annotations.get("apps.kubernetes.io/pod-index")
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
