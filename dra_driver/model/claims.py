"""A ResourceClaim, cut down to what one driver needs. Records store these as they are."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dra_driver.model.names import Json


@dataclass(frozen=True)
class ObjectRef:
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Result:
    """One device that the scheduler allocated."""

    request: str  # "request" or "request/subrequest"
    pool: str
    device: str
    share_id: str | None = None
    admin_access: bool = False

    @property
    def main_request(self) -> str:
        """The request's name without any subrequest, which is the name that containers use."""
        return self.request.partition("/")[0]


@dataclass(frozen=True)
class OpaqueConfig:
    parameters: Json
    requests: tuple[str, ...] = ()
    # It was meant for each request, though it lists none. An older record of the claim lacks this.
    names_all: bool = field(default=False, compare=False)

    def names(self, request: str) -> bool:
        listed = request in self.requests or request.partition("/")[0] in self.requests
        return listed or self.names_all

    def applies_to(self, request: str) -> bool:
        return not self.requests or self.names(request)


@dataclass(frozen=True)
class Claim:
    ref: ObjectRef
    results: tuple[Result, ...]
    configs: tuple[OpaqueConfig, ...] = ()  # weakest first: the class's, then the claim's
    labels: Mapping[str, str] = field(default_factory=dict)  # those under our API group
    pod: ObjectRef | None = None  # the pod that owns it
    pod_claim_name: str | None = None  # if it was made from a template: what its pod calls it

    def same_allocation(self, other: "Claim") -> bool:
        return (self.results, self.configs) == (other.results, other.configs)
