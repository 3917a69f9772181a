"""Nodes, pods, Events and ConfigMaps, as the agent and the controller read them."""

from msgspec import field

from dra_driver.kube.objects.meta import ApiObject, Condition, Fields, Taint


class NodeSpec(Fields, frozen=True):
    pod_cidrs: tuple[str, ...] = field(name="podCIDRs", default=())
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeAddress(Fields, frozen=True):
    address: str = ""


class NodeInfo(Fields, frozen=True):
    architecture: str = ""
    container_runtime_version: str = ""
    kubelet_version: str = ""


class NodeStatus(Fields, frozen=True):
    addresses: tuple[NodeAddress, ...] = ()
    allocatable: dict[str, str] = {}
    capacity: dict[str, str] = {}
    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo = NodeInfo()


class Node(ApiObject, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def addresses(self) -> frozenset[str]:
        """Its addresses and pod ranges as it lists them, with any host names."""
        return frozenset([*(one.address for one in self.status.addresses), *self.spec.pod_cidrs])


class StateDetail(Fields, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class ContainerState(Fields, frozen=True):
    waiting: StateDetail | None = None
    running: StateDetail | None = None
    terminated: StateDetail | None = None


class ResourceHealth(Fields, frozen=True):
    resource_id: str = field(name="resourceID", default="")
    health: str = ""


class ResourceStatus(Fields, frozen=True):
    name: str = ""
    resources: tuple[ResourceHealth, ...] = ()


class ContainerStatus(Fields, frozen=True):
    name: str = ""
    ready: bool = False
    started: bool = False
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    allocated_resources_status: tuple[ResourceStatus, ...] = ()


class PodClaimStatus(Fields, frozen=True):
    name: str = ""
    resource_claim_name: str | None = None


class RequestMapping(Fields, frozen=True):
    resource_name: str = ""


class ExtendedResourceClaimStatus(Fields, frozen=True):
    resource_claim_name: str = ""
    request_mappings: tuple[RequestMapping, ...] | None = None


class PodStatus(Fields, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    pod_ip: str = field(name="podIP", default="")
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None


class PodPlacement(Fields, frozen=True):
    """The part of a pod's spec whose size its tenant does not decide."""

    node_name: str = ""
    host_network: bool = False


class PlacedPod(ApiObject, frozen=True):
    """A pod without its containers' specs."""

    spec: PodPlacement = PodPlacement()
    status: PodStatus = PodStatus()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def container_statuses(self) -> tuple[ContainerStatus, ...]:
        return self.status.init_container_statuses + self.status.container_statuses


class InvolvedObject(Fields, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class EventSeries(Fields, frozen=True):
    last_observed_time: str | None = None


class Event(ApiObject, frozen=True):
    involved_object: InvolvedObject = InvolvedObject()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int = 1
    last_timestamp: str | None = None
    event_time: str | None = None
    series: EventSeries | None = None

    @property
    def last_seen(self) -> str:
        in_series = self.series.last_observed_time if self.series else None
        return in_series or self.last_timestamp or self.event_time or ""


class ConfigMap(ApiObject, frozen=True):
    data: dict[str, str] = {}


class LeaseSpec(Fields, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int | None = None
    # Only a change of these matters, as clocks may differ.
    acquire_time: str | None = None
    renew_time: str | None = None
