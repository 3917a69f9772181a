"""The little that the controller keeps of each object that it watches."""

from contextlib import suppress
from dataclasses import dataclass

from dra_driver.cluster.claims import owner_pod
from dra_driver.model.claims import ObjectRef
from dra_driver.model.members import MEMBER_LABEL, MOST_MEMBERS
from dra_driver.model.names import API_VERSION, DRIVER, Json

Key = tuple[str, str]  # namespace and name

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


@dataclass(frozen=True)
class DomainView:
    ref: ObjectRef
    version: str
    generation: int
    created: str
    deleting: bool
    size: int | None
    claim_template: Json | None
    status: Json

    @classmethod
    def of(cls, domain: Json) -> "DomainView":
        metadata, spec = domain["metadata"], domain.get("spec") or {}
        return cls(
            ref=ObjectRef.of(domain),
            version=metadata["resourceVersion"],
            generation=metadata["generation"],
            created=metadata["creationTimestamp"],
            deleting="deletionTimestamp" in metadata,
            size=spec.get("size"),
            claim_template=spec.get("claimTemplate"),
            status=domain.get("status") or {},
        )

    @property
    def key(self) -> Key:
        return self.ref.namespace, self.ref.name


@dataclass(frozen=True, slots=True)
class ClaimView:
    uid: str
    domain: Key  # from the label
    domain_uid: str | None  # if its parameters insist on one
    pod_uid: str | None
    created: str

    @classmethod
    def of(cls, claim: Json) -> "ClaimView":
        metadata, pod = claim["metadata"], owner_pod(claim)
        name = (metadata.get("labels") or {}).get(MEMBER_LABEL, "")
        domain_uid = None
        for config in claim["spec"].get("devices", {}).get("config") or []:
            match config.get("opaque"):
                case {"driver": driver, "parameters": {"domain": domain, "uid": str(uid)}}:
                    domain_uid = uid if (driver, domain) == (DRIVER, name) else domain_uid
        return cls(
            uid=metadata["uid"],
            domain=(metadata["namespace"], name),
            domain_uid=domain_uid,
            pod_uid=pod.uid if pod else None,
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
    started: bool = False  # whether its claims have been prepared
    finished: bool = False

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
            # A pod on the host's network has its address from the first.
            started=status.get("phase") == "Running"
            or ("podIP" in status and not pod["spec"].get("hostNetwork")),
            finished=status.get("phase") in ("Succeeded", "Failed"),
        )


def _ordinal(metadata: Json) -> int | None:
    """The pod's number in its StatefulSet or indexed Job."""
    marks = (metadata.get("annotations") or {}) | (metadata.get("labels") or {})
    text = marks.get("apps.kubernetes.io/pod-index") or marks.get(_COMPLETION_INDEX) or ""
    if not text and any(o["kind"] == "StatefulSet" for o in metadata.get("ownerReferences") or []):
        text = metadata["name"].rpartition("-")[2]
    with suppress(ValueError):
        if 0 <= int(text) < MOST_MEMBERS:
            return int(text)
    return None


@dataclass(frozen=True, slots=True)
class TemplateView:
    ref: ObjectRef
    domain: ObjectRef | None  # the Domain that controls it

    @classmethod
    def of(cls, template: Json) -> "TemplateView":
        ref = ObjectRef.of(template)
        for owner in template["metadata"].get("ownerReferences") or []:
            is_domain = (owner["apiVersion"], owner["kind"]) == (API_VERSION, "Domain")
            if is_domain and owner.get("controller"):
                return cls(ref, ObjectRef(ref.namespace, owner["name"], owner["uid"]))
        return cls(ref, None)

    @property
    def key(self) -> Key:
        return self.ref.namespace, self.ref.name
