"""Whole pods and the workloads that make them, which only the operator's tools read."""

from msgspec import field

from dra_driver.kube.objects.core import PlacedPod, PodPlacement
from dra_driver.kube.objects.dra import Quantity
from dra_driver.kube.objects.meta import (
    ApiObject,
    Condition,
    Fields,
    LabelSelector,
    Metadata,
    NodeSelector,
    Toleration,
    condition,
)


class Named(Fields, frozen=True):
    name: str = ""


class Variable(Named, frozen=True):
    value: str | None = None  # None if it comes from elsewhere


class Port(Named, frozen=True):
    container_port: int = 0


class ClaimUse(Named, frozen=True):
    request: str = ""  # empty for all of the claim's requests


class Resources(Fields, frozen=True):
    limits: dict[str, Quantity] = {}
    claims: tuple[ClaimUse, ...] = ()


class Exec(Fields, frozen=True):
    command: tuple[str, ...] = ()


class Action(Fields, frozen=True):
    """A probe or a lifecycle hook."""

    exec: Exec | None = None


class Lifecycle(Fields, frozen=True):
    post_start: Action | None = None


class Container(Named, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    ports: tuple[Port, ...] = ()
    resources: Resources = Resources()
    restart_policy: str = ""
    startup_probe: Action | None = None
    readiness_probe: Action | None = None
    lifecycle: Lifecycle | None = None


class ClaimSource(Fields, frozen=True):
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodResourceClaim(ClaimSource, frozen=True):
    name: str = ""
    nested: ClaimSource | None = field(name="source", default=None)

    @property
    def source(self) -> ClaimSource:
        """Up to Kubernetes 1.30, the alpha API nested these fields."""
        return self.nested or self


class NodeAffinity(Fields, frozen=True):
    required: NodeSelector | None = field(
        name="requiredDuringSchedulingIgnoredDuringExecution", default=None
    )


class Affinity(Fields, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class SchedulingGroup(Fields, frozen=True):
    pod_group_name: str = ""


class PodSpec(PodPlacement, frozen=True):
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[Named, ...] = ()
    scheduling_group: SchedulingGroup = SchedulingGroup()


class Pod(PlacedPod, frozen=True):
    spec: PodSpec = PodSpec()

    @property
    def containers(self) -> tuple[Container, ...]:
        return self.spec.init_containers + self.spec.containers

    @property
    def group(self) -> str:
        """The name of its PodGroup, or ""."""
        return self.spec.scheduling_group.pod_group_name

    def claim_name(self, entry: PodResourceClaim) -> str:
        """Return "" until Kubernetes has made the claim from its template."""
        made = {one.name: one.resource_claim_name for one in self.status.resource_claim_statuses}
        return entry.source.resource_claim_name or made.get(entry.name) or ""

    @property
    def claim_names(self) -> set[str]:
        return set(map(self.claim_name, self.spec.resource_claims))

    @property
    def is_ready(self) -> bool:
        return condition(self.status.conditions, "Ready").is_true

    @property
    def is_active(self) -> bool:
        return not self.has_ended and not self.is_being_deleted


class HostPathSource(Fields, frozen=True):
    path: str = ""


class Volume(Named, frozen=True):
    host_path: HostPathSource | None = None


class TemplateSpec(PodSpec, frozen=True):
    service_account_name: str = "default"
    volumes: tuple[Volume, ...] = ()


class PodTemplate(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: TemplateSpec = TemplateSpec()


class WorkloadSpec(Fields, frozen=True):
    selector: LabelSelector | None = None
    template: PodTemplate = PodTemplate()
    replicas: int = 1
    pod_management_policy: str = ""  # of a StatefulSet
    parallelism: int = 1  # of a Job, as are the next two
    completions: int | None = None
    suspend: bool = False


class WorkloadStatus(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()
    desired_number_scheduled: int = 0  # of a DaemonSet, as is the next
    current_number_scheduled: int = 0
    succeeded: int = 0  # of a Job


class Workload(ApiObject, frozen=True):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job."""

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()
