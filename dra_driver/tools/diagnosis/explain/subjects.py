"""The snapshots that the rules judge: of a pod, a workload and a Domain.

Each has the objects that `reading` found, and what plainly follows from them. `reading` goes by the
same properties as the rules to decide what else to read, so a rule finds what it needs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dra_driver.domains.members import MEMBER_LABEL, count_with_address, members_of
from dra_driver.kube.claims import owner_pod, reserving_groups
from dra_driver.kube.objects.core import ContainerStatus, Event, Node
from dra_driver.kube.objects.domain import Domain, DomainStatus, Member
from dra_driver.kube.objects.dra import (
    SCHEDULING_GROUP,
    Allocation,
    AllocationResult,
    DeviceRequest,
    ResourceClaim,
    ResourceClaimTemplate,
)
from dra_driver.kube.objects.meta import ApiObject, Condition, condition, seconds_since
from dra_driver.kube.objects.workloads import Pod, Workload
from dra_driver.model.errors import counted, excerpt
from dra_driver.model.names import DRIVER
from dra_driver.tools.diagnosis.explain.findings import Finding, Step
from dra_driver.tools.diagnosis.installation import Controller, is_down, last_termination
from dra_driver.tools.diagnosis.reader import Listed
from dra_driver.tools.diagnosis.snapshot import NodeDriver, Snapshot

PATIENCE = 120  # The seconds after which a wait without progress counts as a fault.
STARTING_REASONS = ("ContainerCreating", "PodInitializing")

_LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class PodClaim:
    """An entry of a pod's `resourceClaims`, with what it refers to."""

    name: str
    claim_name: str  # empty until Kubernetes has made the claim from its template
    template_name: str
    claim: ResourceClaim | None
    template: ResourceClaimTemplate | None  # read only in place of the claim
    is_known: bool  # whether the user may read those

    @property
    def requests(self) -> Sequence[DeviceRequest]:
        spec = self.claim.spec if self.claim else self.template and self.template.spec.spec
        return (spec and spec.devices.requests) or ()

    @property
    def classes(self) -> list[str]:
        return [way.device_class_name for request in self.requests for way in request.alternatives]

    @property
    def allocation(self) -> Allocation | None:
        return self.claim.status.allocation if self.claim else None

    @property
    def results(self) -> Sequence[AllocationResult]:
        return self.claim.allocated.results if self.claim else ()

    @property
    def our_devices(self) -> list[str]:
        return [result.device for result in self.results if result.driver == DRIVER]

    def is_reserved_for(self, pod: Pod) -> bool:
        if not (self.claim and self.allocation):
            return False
        by_uid = any(consumer.uid == pod.uid for consumer in self.claim.status.reserved_for)
        return by_uid or pod.group in reserving_groups(self.claim)

    @property
    def lacks_template(self) -> bool:
        return self.is_known and not (self.claim_name or self.template)


@dataclass(frozen=True)
class TemplateOwner:
    """A Domain, as far as its template goes. Its settings, files and members can be large."""

    name: str
    template_name: str
    ready: Condition  # TemplateReady

    @classmethod
    def of(cls, domain: Domain) -> "TemplateOwner":
        template, status = domain.spec.claim_template, domain.status or DomainStatus()
        ready = condition(status.conditions, "TemplateReady")
        return cls(domain.name, template.name if template else "", ready)


@dataclass(frozen=True)
class NamedDomain:
    """A Domain that a pod's claim names."""

    name: str
    uid: str | None
    found: "DomainSnapshot | None"  # what has that name

    @property
    def snapshot(self) -> "DomainSnapshot | None":
        return self.found if self.found and self.uid in (None, self.found.domain.uid) else None


@dataclass(frozen=True)
class NodeSearch:
    """How the nodes that a pod selects compare with what it requests."""

    selected: int  # how many it selects
    feasible: Sequence[str]  # those against which no reason was found
    # The reasons against the others, each with a node that it is true of, closest to fitting first.
    rejections: Sequence[tuple[str, Finding]]
    mappings: Sequence[tuple[str, str]]  # classic resources, with the class that meets each

    @property
    def closest(self) -> tuple[str, Finding] | None:
        return self.rejections[0] if self.rejections and not self.feasible else None


@dataclass(frozen=True)
class PodSnapshot:
    pod: Pod
    now: float
    cluster: Snapshot
    events: Listed[Event] = field(default_factory=Listed)  # oldest first
    entries: Sequence[PodClaim] = ()
    search: NodeSearch | None = None  # if it has no node
    node: Node | None = None
    domains: Listed[NamedDomain] = field(default_factory=Listed)
    log: str = ""  # the end of that of the first container that has failed
    template_owners: Sequence[TemplateOwner] = ()  # the Domains that ask for one of its templates
    controller: Controller | None = None
    waits_in: "DomainSnapshot | None" = None  # its Domain that lacks members, with their pods
    is_partial: bool = False  # whether the user was refused anything

    @property
    def node_name(self) -> str:
        return self.pod.spec.node_name

    @cached_property
    def driver(self) -> NodeDriver:
        return self.cluster.on(self.node_name)

    @property
    def runtime(self) -> str:
        return self.node.status.node_info.container_runtime_version if self.node else ""

    def condition(self, name: str) -> Condition:
        return condition(self.pod.status.conditions, name)

    @property
    def describe_group(self) -> str:
        """Words for a fix. Other schedulers have PodGroups too, so the name is the full one."""
        group = f"podgroups.{SCHEDULING_GROUP} -n {self.pod.namespace} {self.pod.group}"
        return f"see `kubectl describe {group}`"

    @property
    def is_overdue(self) -> bool:
        return seconds_unchanged(self.pod, self.now) > PATIENCE

    @property
    def has_finished(self) -> bool:
        return self.pod.status.phase == "Succeeded" and not self.pod.is_being_deleted

    @property
    def has_lost_claims(self) -> bool:
        """A cluster without DRA drops the claims from a pod's spec."""
        if self.cluster.dra:
            return False
        applied = self.pod.metadata.annotation(_LAST_APPLIED_ANNOTATION) or ""
        return bool(self.pod.spec.resource_claims) or '"resourceClaims"' in applied

    @cached_property
    def claims(self) -> list[PodClaim]:
        """The entries that could be read. An ended pod may have only its templates left."""
        return [one for one in self.entries if one.claim or (one.template and self.pod.has_ended)]

    @cached_property
    def blocker(self) -> PodClaim | None:
        """The first entry for which the pod has no claim that it can use."""
        for entry in () if self.pod.has_ended else self.entries:
            if entry.claim:
                if entry.claim.is_being_deleted and not self.node_name:
                    return entry
            elif entry.is_known or (not entry.claim_name and self.creation_error(entry)):
                return entry
        return None

    def creation_error(self, entry: PodClaim) -> str:
        """Return why Kubernetes last failed to make the claim from its template, or ""."""
        message = latest_message(self.events, "FailedResourceClaimCreation")
        prefix, _, reason = message.partition(": ")
        return reason if prefix == f"PodResourceClaim {entry.name}" else ""

    @property
    def unallocated_classes(self) -> list[str]:
        return [name for claim in self.claims if not claim.allocation for name in claim.classes]

    @property
    def missing_class(self) -> str | None:
        wanted = self.unallocated_classes if self.cluster.classes.is_known else []
        return next((name for name in wanted if name not in self.cluster.class_specs), None)

    @property
    def is_on_live_node(self) -> bool:
        """Whether a kubelet is, as far as is known, starting or running it."""
        return self.pod.is_active and not (self.node and is_down(self.node))

    @property
    def is_prepared(self) -> bool:
        """The kubelet prepares the pod's claims before it creates the sandbox."""
        if (sandbox := self.condition("PodReadyToStartContainers")).type:
            return sandbox.is_true
        waits = (status.state.waiting for status in self.pod.container_statuses)
        return any(not wait or wait.reason not in STARTING_REASONS for wait in waits)

    @property
    def failed_container(self) -> ContainerStatus | None:
        statuses = {status.name: status for status in self.pod.container_statuses}
        for status in filter(None, (statuses.get(one.name) for one in self.pod.containers)):
            if (ended := last_termination(status)) and ended.exit_code:
                return status
        return None

    @property
    def member_of(self) -> list["DomainSnapshot"]:
        domains = filter(None, (named.snapshot for named in self.domains))
        return [domain for domain in domains if self.pod.uid in domain.members]

    @property
    def unindexed_in(self) -> Iterator[str]:
        """The Domains that the pod asks to join, and that are not known to list it."""
        for claim in filter(None, (entry.claim for entry in self.claims)):
            name = claim.metadata.label(MEMBER_LABEL)
            if name and owner_pod(claim) and all(it.domain.name != name for it in self.member_of):
                yield name

    @property
    def name_clash(self) -> TemplateOwner | None:
        """A Domain that asks for the name of one of the pod's templates, and can't have it."""
        return next((it for it in self.template_owners if it.ready.reason == "NameTaken"), None)


@dataclass(frozen=True)
class WorkloadSnapshot:
    kind: str
    workload: Workload
    now: float
    pods: Sequence[Pod]
    events: Listed[Event] = field(default_factory=Listed)  # read while it is short of pods

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.workload.name}"

    def condition(self, name: str) -> Condition:
        return condition(self.workload.status.conditions, name)

    @property
    def active(self) -> int:
        return sum(pod.is_active for pod in self.pods)

    @property
    def desired(self) -> int:
        spec, status = self.workload.spec, self.workload.status
        if self.kind == "DaemonSet":
            return status.desired_number_scheduled
        if self.kind != "Job":
            return spec.replicas
        if spec.suspend or self.condition("Complete").is_true or self.condition("Failed").is_true:
            return 0
        completions = spec.parallelism if spec.completions is None else spec.completions
        return min(spec.parallelism, completions - status.succeeded)

    @property
    def is_short(self) -> bool:
        return self.active < self.desired

    @property
    def refusal(self) -> str:
        """Why the API server refuses its next pod, or "".

        The ReplicaFailure condition is cleared when the failures end. An Event remains, so it
        counts only while the workload has too few pods.
        """
        failure = self.condition("ReplicaFailure")
        if failure.is_true and failure.message:
            return failure.message
        return latest_message(self.events, "FailedCreate") if self.is_short else ""


@dataclass(frozen=True, eq=False)
class DomainSnapshot:
    domain: Domain
    now: float
    pods: Listed[Pod] = field(
        default_factory=Listed
    )  # the active ones that are in it, or ask to be
    # While it lacks members: the first stuck pod among those that are missing, or have failed.
    culprit: PodSnapshot | None = None
    workloads: Sequence[WorkloadSnapshot] = ()  # those of its pods, while it has too few
    worst: PodSnapshot | None = None  # of its other pods, the first that is stuck, or else waits
    controller: Controller | None = None

    @property
    def status(self) -> DomainStatus:
        return self.domain.status or DomainStatus()

    @property
    def size(self) -> int:
        return self.domain.spec.size or 0

    @cached_property
    def members(self) -> Mapping[str, Member]:
        """By the UID of their pod."""
        return {member.pod_uid: member for member in members_of(self.domain)}

    @cached_property
    def present(self) -> int:
        return count_with_address(self.members.values())

    @property
    def lacks_members(self) -> bool:
        return self.present < self.size

    def has_address(self, pod: Pod) -> bool:
        return pod.uid in self.members and bool(self.members[pod.uid].address)

    @property
    def absent(self) -> list[Pod]:
        return [pod for pod in self.pods if not self.has_address(pod)]

    @property
    def unlisted(self) -> list[Pod]:
        """The pods that have an address which the status lacks."""
        return [pod for pod in self.absent if pod.status.pod_ip]

    @property
    def is_stale(self) -> bool:
        return self.status.observed_generation < (self.domain.metadata.generation or 1)

    @property
    def steps(self) -> Iterator[Step]:
        name = self.domain.name
        yield Step("domain", f"{name} exists, with {counted(len(self.members), 'member')}")
        for one in self.status.conditions:
            state = f"{one.type}={one.status} ({one.reason})"
            yield Step("domain", f"{name} has {state}: {excerpt(one.message)}")


def age_of(subject: ApiObject, now: float) -> float:
    created = subject.metadata.creation_timestamp
    return seconds_since(created, now) if created else 0


def seconds_unchanged(pod: Pod, now: float) -> float:
    """Return the time since one of the pod's conditions last changed."""
    changes = filter(None, (one.last_transition_time for one in pod.status.conditions))
    return min((seconds_since(change, now) for change in changes), default=age_of(pod, now))


def message_of(event: Event) -> str:
    return event.message.removeprefix("(combined from similar events): ")


def latest_message(events: Listed[Event], reason: str) -> str:
    """Return the message of the latest Event with this reason, or ""."""
    return next((message_of(one) for one in reversed(events.items) if one.reason == reason), "")


def templates_of(pod: Pod) -> set[str]:
    return {entry.resource_claim_template_name for entry in pod.spec.resource_claims} - {""}
