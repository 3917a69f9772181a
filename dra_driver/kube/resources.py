"""The API resources that the driver uses, each with the type that its objects are read as."""

from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar, cast

from msgspec import Raw

from dra_driver.kube.objects.core import ConfigMap, Event, Lease, Node, PlacedPod
from dra_driver.kube.objects.domain import Domain
from dra_driver.kube.objects.dra import (
    AllocatedClaim,
    DeviceClass,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from dra_driver.kube.objects.meta import ApiObject, decode
from dra_driver.model.names import DRIVER

T = TypeVar("T")
U = TypeVar("U")

DRA_GROUP = "resource.k8s.io"
DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")  # best first


@dataclass(frozen=True)
class Resource(Generic[T]):
    """Its objects are plain dicts, unless it is given a type with `read_as`."""

    group: str
    plural: str
    version: str | None = None  # None: the best of DRA_VERSIONS that the cluster serves
    page: int = 500  # how many to list at once
    object_type: type[Any] = field(default=dict, kw_only=True)

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".removesuffix(".")

    def read_as(self, object_type: type[U]) -> "Resource[U]":
        return cast("Resource[U]", replace(self, object_type=object_type))

    def parse(self, text: bytes | Raw) -> T:
        """Raise ValueError unless this is an API object: a proxy may answer 200 with anything."""
        found: Any = decode(text, self.object_type)
        metadata = (found if isinstance(found, ApiObject) else decode(text, ApiObject)).metadata
        if not (metadata.name and metadata.uid):
            raise ValueError("it has no name or no UID")
        return cast("T", found)


NODES = Resource[Any]("", "nodes", "v1").read_as(Node)
PODS = Resource[Any]("", "pods", "v1").read_as(PlacedPod)
EVENTS = Resource[Any]("", "events", "v1").read_as(Event)
CONFIG_MAPS = Resource[Any]("", "configmaps", "v1").read_as(ConfigMap)
LEASES = Resource[Any]("coordination.k8s.io", "leases", "v1").read_as(Lease)
# A slice may have 128 devices.
SLICES = Resource[Any](DRA_GROUP, "resourceslices", page=100).read_as(ResourceSlice)
CLASSES = Resource[Any](DRA_GROUP, "deviceclasses").read_as(DeviceClass)
CLAIMS = Resource[Any](DRA_GROUP, "resourceclaims").read_as(ResourceClaim)
ALLOCATED_CLAIMS = CLAIMS.read_as(AllocatedClaim)
CLAIM_TEMPLATES = Resource[Any](DRA_GROUP, "resourceclaimtemplates").read_as(ResourceClaimTemplate)
DOMAINS = Resource[Any](DRIVER, "domains", "v1alpha1", page=20).read_as(Domain)  # each may be large
