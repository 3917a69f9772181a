"""The API resources that the driver uses, each with the type that its objects are read as."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

from msgspec import Raw

from dra_driver.kube.objects.core import ConfigMap, Event, Node, PlacedPod
from dra_driver.kube.objects.domain import Domain, NodeDomain
from dra_driver.kube.objects.dra import (
    AllocatedClaim,
    ConfiguredClaim,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from dra_driver.kube.objects.meta import ApiObject, decode
from dra_driver.model.names import DRIVER, Json

T = TypeVar("T")
U = TypeVar("U")

DRA_GROUP = "resource.k8s.io"
DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")  # best first


@dataclass(frozen=True)
class Resource(Generic[T]):
    """Its objects are plain dicts, unless it has an `object_type`."""

    group: str
    plural: str
    version: str | None = None  # None: the best of DRA_VERSIONS that the cluster serves
    page: int = 500  # how many to list at once
    object_type: type[T] = field(default=cast("Any", dict), kw_only=True)

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".removesuffix(".")

    def read_as(self, object_type: type[U]) -> "Resource[U]":
        return Resource(self.group, self.plural, self.version, self.page, object_type=object_type)

    def parse(self, text: bytes | Raw) -> T:
        """Raise ValueError unless this is an API object: a proxy may answer 200 with anything."""
        found = decode(text, self.object_type)
        metadata = (found if isinstance(found, ApiObject) else decode(text, ApiObject)).metadata
        if not (metadata.name and metadata.uid):
            raise ValueError("it has no name or no UID")
        return found


NODES = Resource("", "nodes", "v1", object_type=Node)
PODS = Resource("", "pods", "v1", object_type=PlacedPod)
EVENTS = Resource("", "events", "v1", object_type=Event)
CONFIG_MAPS = Resource("", "configmaps", "v1", object_type=ConfigMap)
# A Lease is written back whole, so it is read as plain JSON, which keeps every field.
LEASES = Resource[Json]("coordination.k8s.io", "leases", "v1")
# A slice may have 128 devices.
SLICES = Resource(DRA_GROUP, "resourceslices", page=100, object_type=ResourceSlice)
CLASSES = Resource(DRA_GROUP, "deviceclasses", object_type=DeviceClass)
CLAIMS = Resource(DRA_GROUP, "resourceclaims", object_type=ResourceClaim)
ALLOCATED_CLAIMS = CLAIMS.read_as(AllocatedClaim)
CONFIGURED_CLAIMS = CLAIMS.read_as(ConfiguredClaim)
# These have versions of their own: v1 from Kubernetes 1.37, and v1beta2 from 1.36.
TAINT_RULES = tuple(
    Resource(DRA_GROUP, "devicetaintrules", version, object_type=DeviceTaintRule)
    for version in ("v1", "v1beta2", "v1alpha3")
)
# These two are only for rights. From Kubernetes 1.36, a write to `status.devices` needs both.
CLAIM_STATUS = Resource[Json](DRA_GROUP, "resourceclaims/status")
CLAIM_DRIVER = Resource[Json](DRA_GROUP, "resourceclaims/driver")  # Its names are drivers' names.
CLAIM_TEMPLATES = Resource(DRA_GROUP, "resourceclaimtemplates", object_type=ResourceClaimTemplate)
DOMAINS = Resource(DRIVER, "domains", "v1alpha1", page=20, object_type=Domain)  # each may be large
NODE_DOMAINS = DOMAINS.read_as(NodeDomain)
