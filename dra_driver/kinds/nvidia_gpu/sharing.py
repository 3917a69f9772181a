"""The `sharing` key, which is the same in NVIDIA's file and among this kind's options."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from dra_driver.infra.parsing.go_schema import GoSchema
from dra_driver.infra.parsing.schema import Integer
from dra_driver.kinds.nvidia_gpu.values import not_empty
from dra_driver.model.names import is_object_name

VENDOR = "nvidia.com/"
MAX_LIST_BYTES = 4 * 2**20  # gRPC's default for a message, which the kubelet keeps
_MAX_REPLICAS = 150_000  # about what fits with the shortest id; a scan checks the node's own


def _resource_name(name: str) -> str:
    short = name.removeprefix(VENDOR)
    if not is_object_name(short) or len(VENDOR + short) > 63:
        raise ValueError("should be a resource's name, such as nvidia.com/gpu")
    return VENDOR + short


ResourceName = Annotated[str, AfterValidator(_resource_name)]


class SharedResource(GoSchema):
    name: ResourceName
    """The resource to share, such as `nvidia.com/gpu`."""
    replicas: Annotated[Integer, Field(ge=2, le=_MAX_REPLICAS)]
    """How many of each device are offered. A node can list about 60,000 of a resource in all."""
    # NVIDIA's plugin reads these two and then ignores them.
    rename: ResourceName | None = None
    """Refused unless it is the name offered anyway: NVIDIA's plugin ignores it."""
    devices: Any = "all"
    """Refused unless it is `all`: NVIDIA's plugin ignores it."""


class Replication(GoSchema):
    rename_by_default: bool = False
    """Offer the replicas as `<name>.shared`."""
    fail_requests_greater_than_one: bool | None = None
    """Refuse a request for several replicas. Without it, only MPS does."""
    resources: Annotated[tuple[SharedResource, ...], AfterValidator(not_empty)]
    """What to share."""

    def offered_as(self, resource: str) -> str:
        return f"{resource}.shared" if self.rename_by_default else resource

    @model_validator(mode="after")
    def _all_of_it_takes_effect(self) -> Self:
        names = [resource.name for resource in self.resources]
        for position, resource in enumerate(self.resources):
            if resource.name in names[:position]:
                raise ValueError(f"resources lists {resource.name} twice: keep one")
            if resource.rename not in (None, self.offered_as(resource.name)):
                raise ValueError(
                    f"resources[{position}].rename has no effect, in NVIDIA's plugin or here: "
                    "remove it, and use renameByDefault for the name with .shared"
                )
            if resource.devices != "all":
                raise ValueError(
                    f"resources[{position}].devices has no effect, in NVIDIA's plugin or here: "
                    "remove it, and every device of the resource is shared as before"
                )
        return self


class Sharing(GoSchema):
    time_slicing: Replication | None = None
    """Replicas that take turns on the GPU."""
    mps: Replication | None = None
    """Replicas under MPS, with the keys of `timeSlicing`."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.time_slicing and self.mps:
            raise ValueError("timeSlicing has no effect beside mps: keep one")
        return self

    @property
    def replication(self) -> Replication | None:
        return self.mps or self.time_slicing

    @property
    def one_at_most(self) -> bool:
        """Whether a request for several replicas is refused, as it is by default under MPS."""
        asked = self.replication.fail_requests_greater_than_one if self.replication else None
        return self.mps is not None if asked is None else asked
