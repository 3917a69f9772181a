"""Reads what a pod requests, both in its claims and as classic (extended) resources."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubernetes.utils.quantity import parse_quantity

from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.api_objects import full_name, has_ended, status_of

# A pod may request any DeviceClass as an extended resource, with this prefix and the class's name.
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


@dataclass(frozen=True, eq=False)
class Subrequest:
    """One way to satisfy a request: an entry of its `firstAvailable`, or the request itself."""

    label: str  # How messages refer to it.
    device_class: str
    count: int | None = 1  # None stands for `allocationMode: All`.
    selectors: Sequence[str] = ()
    tolerations: Sequence[Json] = ()
    capacity: Mapping[str, str] = field(default_factory=dict)
    admin_access: bool = False


Request = Sequence[Subrequest]  # Any one of the subrequests satisfies the request.


def expressions(owner: Json) -> list[str]:
    """Return the CEL selectors of a request or of a DeviceClass's spec."""
    return [selector["cel"]["expression"] for selector in owner.get("selectors") or []]


def written(claim_spec: Json, field: str) -> list[Json]:
    """Return the `requests` or the `config` of a claim's spec."""
    return (claim_spec.get("devices") or {}).get(field) or []


def domain_references(configs: Iterable[Json]) -> Iterator[tuple[str, object]]:
    """Yield the name of each Domain in a claim's config, with its UID if one is given."""
    for config in configs:
        opaque = config.get("opaque") or {}
        match opaque.get("parameters") if opaque.get("driver") == DRIVER else None:
            case {"kind": "DomainConfig", "domain": str(name), **rest}:
                yield name, rest.get("uid")


def parse_requests(pod_claim_name: str, claim_spec: Json) -> list[Request]:
    def subrequests(request: Json) -> Request:
        # v1beta1 has no `exactly`: its fields are the request's own.
        alternatives = request.get("firstAvailable") or [request.get("exactly", request)]
        return [
            _parse_subrequest(f'request "{request["name"]}" of claim "{pod_claim_name}"', fields)
            for fields in alternatives
        ]

    return [subrequests(request) for request in written(claim_spec, "requests")]


def _parse_subrequest(label: str, fields: Json) -> Subrequest:
    return Subrequest(
        label,
        fields["deviceClassName"],
        count=None if fields.get("allocationMode") == "All" else fields.get("count", 1),
        selectors=expressions(fields),
        tolerations=fields.get("tolerations") or (),
        capacity=(fields.get("capacity") or {}).get("requests") or {},
        admin_access=bool(fields.get("adminAccess")),
    )


def classic_amounts(amounts: Json | None) -> Counter[str]:
    """Return the extended resources in a container's limits or in a node's resource list."""
    return Counter(
        {
            name: int(parse_quantity(amount))
            for name, amount in (amounts or {}).items()
            if name.startswith(CLASS_PREFIX) or ("/" in name and "kubernetes.io/" not in name)
        }
    )


def classic_limits(container: Json) -> Counter[str]:
    """Return the container's limits for extended resources, without those that are 0."""
    return +classic_amounts((container.get("resources") or {}).get("limits"))


def classic_requests(pod: Json) -> Counter[str]:
    """Return the largest amount of each extended resource that the pod needs at one time.

    An init container runs alongside only the sidecars that are listed before it.
    """
    sidecars, peak = Counter[str](), Counter[str]()
    for container in pod["spec"].get("initContainers", []):
        running = sidecars + classic_limits(container)
        peak |= running
        if container.get("restartPolicy") == "Always":
            sidecars = running
    return peak | sum(map(classic_limits, pod["spec"]["containers"]), sidecars)


def mapped_resources(pod: Json) -> set[str]:
    """Return the pod's extended resources that the scheduler has met with a claim."""
    status = status_of(pod).get("extendedResourceClaimStatus") or {}
    return {mapping["resourceName"] for mapping in status.get("requestMappings") or []}


@dataclass(frozen=True, slots=True)
class ClassicUser:
    """A pod that has been given classic resources."""

    pod: str  # namespace/name
    node: str
    amounts: Counter[str]

    @classmethod
    def of(cls, pod: Json) -> "ClassicUser | None":
        node = pod["spec"].get("nodeName")
        amounts = classic_requests(pod) if node and not has_ended(pod) else None
        return cls(full_name(pod), node, amounts) if amounts else None
