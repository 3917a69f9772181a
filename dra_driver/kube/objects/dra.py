"""The objects of resource.k8s.io. Each class reads v1, v1beta2 and v1beta1 alike."""

from typing import Any

from msgspec import Raw, field

from dra_driver.kube.objects.meta import (
    NULL,
    ApiObject,
    Fields,
    NodeSelector,
    Taint,
    Toleration,
    decode,
    text_field,
)

SCHEDULING_GROUP = "scheduling.k8s.io"

Quantity = str | int | float  # The server writes a string, but keeps a number that a CRD was given.


class Attribute(Fields, frozen=True):
    string: str | None = None
    integer: int | None = field(name="int", default=None)
    boolean: bool | None = field(name="bool", default=None)
    version: str | None = None

    @property
    def value(self) -> str | int | bool | None:
        values = (self.string, self.integer, self.boolean, self.version)
        return next((value for value in values if value is not None), None)


class ValidRange(Fields, frozen=True):
    min: str | None = None
    max: str | None = None


class RequestPolicy(Fields, frozen=True):
    default: str | None = None
    valid_values: tuple[str, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Fields, frozen=True):
    value: str
    request_policy: RequestPolicy | None = None


class DeviceFields(Fields, frozen=True):
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    allow_multiple_allocations: bool = False
    taints: tuple[Taint, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None


class SliceDevice(DeviceFields, frozen=True):
    name: str = ""
    basic: DeviceFields | None = None

    @property
    def fields(self) -> DeviceFields:
        """All but its name, which v1beta1 alone nests under `basic`."""
        return self.basic or self


class ResourcePool(Fields, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(Fields, frozen=True):
    driver: str
    pool: ResourcePool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    per_device_node_selection: bool = False
    devices: tuple[SliceDevice, ...] | None = None


class ResourceSlice(ApiObject, frozen=True):
    spec: SliceSpec


class Cel(Fields, frozen=True):
    expression: str = ""


class Selector(Fields, frozen=True):
    cel: Cel = Cel()


class TaintSelector(Fields, frozen=True):
    """A field that is left out matches any device."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None  # Kubernetes 1.35 removed this and the next.
    selectors: tuple[Selector, ...] = ()


class TaintRuleSpec(Fields, frozen=True):
    device_selector: TaintSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRule(ApiObject, frozen=True):
    spec: TaintRuleSpec = TaintRuleSpec()


class Opaque(Fields, frozen=True):
    driver: str = ""
    parameters: Raw = NULL  # This keeps the text of the whole object in memory.

    def parsed(self) -> Any:
        """Return the parameters, whatever their type and size. Raises ValueError."""
        return decode(self.parameters, object)

    def text_field(self, key: str) -> str | None:
        """Return one parameter if it is a string, without building the others."""
        return text_field(self.parameters, key)


class DeviceConfig(Fields, frozen=True):
    source: str = ""  # only in an allocation
    requests: tuple[str, ...] = ()
    opaque: Opaque = Opaque()


class DeviceClassSpec(Fields, frozen=True):
    selectors: tuple[Selector, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(ApiObject, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class CapacityRequests(Fields, frozen=True):
    requests: dict[str, Quantity] = {}


class Alternative(Fields, frozen=True):
    """One way to meet a request."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = ""
    count: int = 0
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests = CapacityRequests()


class DeviceRequest(Alternative, frozen=True):
    exactly: Alternative | None = None
    first_available: tuple[Alternative, ...] = ()

    @property
    def alternatives(self) -> tuple[Alternative, ...]:
        """v1beta1 has the fields of `exactly` in the request itself."""
        return self.first_available or (self.exactly or self,)


class DeviceClaim(Fields, frozen=True):
    requests: tuple[DeviceRequest, ...] | None = None
    config: tuple[DeviceConfig, ...] = ()


class ClaimSpec(Fields, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocationResult(Fields, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    share_id: str | None = field(name="shareID", default=None)
    admin_access: bool | None = None
    consumed_capacity: dict[str, str] = {}
    binding_conditions: tuple[str, ...] = ()


class DeviceAllocation(Fields, frozen=True):
    results: tuple[AllocationResult, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class Allocation(Fields, frozen=True):
    devices: DeviceAllocation = DeviceAllocation()
    node_selector: NodeSelector | None = None


class Consumer(Fields, frozen=True):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""

    @property
    def is_pod_group(self) -> bool:
        """From Kubernetes 1.36, one entry can stand for all the pods of a PodGroup."""
        return (self.api_group, self.resource) == (SCHEDULING_GROUP, "podgroups")


class NetworkData(Fields, frozen=True):
    interface_name: str = ""
    ips: tuple[str, ...] = ()
    hardware_address: str = ""


class DeviceStatus(Fields, frozen=True):
    """What a driver says of an allocated device."""

    driver: str
    pool: str
    device: str
    share_id: str | None = field(name="shareID", default=None)
    network_data: NetworkData | None = None
    data: Raw = NULL  # This keeps the text of the whole object in memory.

    @property
    def key(self) -> tuple[str, str, str, str | None]:
        """No two entries have the same one, and each is that of an allocation result."""
        return self.driver, self.pool, self.device, self.share_id

    def text_field(self, key: str) -> str | None:
        """Return one field of the data if it is a string, without building the others."""
        return text_field(self.data, key)


class ClaimStatus(Fields, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class AllocatedClaim(ApiObject, frozen=True):
    """A ResourceClaim without its spec."""

    status: ClaimStatus = ClaimStatus()

    @property
    def allocated(self) -> DeviceAllocation:
        return (self.status.allocation or Allocation()).devices


class DeviceConfigs(Fields, frozen=True):
    config: tuple[DeviceConfig, ...] = ()


class ConfigsSpec(Fields, frozen=True):
    devices: DeviceConfigs = DeviceConfigs()


class ConfiguredClaim(AllocatedClaim, frozen=True):
    """Of the spec it has only the configs, as their author wrote them."""

    spec: ConfigsSpec = ConfigsSpec()


class ResourceClaim(AllocatedClaim, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class TemplateMetadata(Fields, frozen=True):
    labels: dict[str, str] = {}


class ClaimTemplateSpec(Fields, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(ApiObject, frozen=True):
    spec: ClaimTemplateSpec = ClaimTemplateSpec()
