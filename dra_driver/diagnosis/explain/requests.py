"""What a pod asks for: the requests of its claims, and its classic resources."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kubernetes.utils.quantity import parse_quantity

from dra_driver.model.names import Json

# A pod may ask for any DeviceClass as a classic resource, by this prefix and the class's name.
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


@dataclass(frozen=True, eq=False)
class Subrequest:
    """One way to meet a request: an entry of its `firstAvailable`, or else the request itself."""

    label: str  # how the pod's author knows it
    device_class: str
    count: int | None = 1  # None: all that match
    selectors: Sequence[str] = ()
    tolerations: Sequence[Json] = ()
    capacity: Mapping[str, str] = field(default_factory=dict)
    admin: bool = False


Request = Sequence[Subrequest]  # any one of them will do


def expressions(owner: Json) -> list[str]:
    """The selectors of a request, or of a class's spec."""
    return [selector["cel"]["expression"] for selector in owner.get("selectors") or []]


def requests_of(alias: str, claim_spec: Json) -> list[Request]:
    def subrequests(request: Json) -> Request:
        # v1beta1 has no `exactly`: its fields are the request's own.
        ways = request.get("firstAvailable") or [request.get("exactly", request)]
        return [_subrequest(f'request "{request["name"]}" of claim "{alias}"', way) for way in ways]

    return [subrequests(one) for one in (claim_spec.get("devices") or {}).get("requests") or []]


def _subrequest(label: str, way: Json) -> Subrequest:
    return Subrequest(
        label,
        way["deviceClassName"],
        count=None if way.get("allocationMode") == "All" else way.get("count", 1),
        selectors=expressions(way),
        tolerations=way.get("tolerations") or (),
        capacity=(way.get("capacity") or {}).get("requests") or {},
        admin=bool(way.get("adminAccess")),
    )


def classic_amounts(amounts: Json | None) -> Counter[str]:
    """The extended resources among a container's limits or a node's amounts."""
    return Counter(
        {
            name: int(parse_quantity(amount))
            for name, amount in (amounts or {}).items()
            if name.startswith(CLASS_PREFIX) or ("/" in name and "kubernetes.io/" not in name)
        }
    )


def classic_limits(container: Json) -> Counter[str]:
    """Less those of 0."""
    return +classic_amounts((container.get("resources") or {}).get("limits"))


def classic_requests(pod: Json) -> Counter[str]:
    """The most that the pod needs at once. An init container runs beside earlier sidecars alone."""
    sidecars, peak = Counter[str](), Counter[str]()
    for container in pod["spec"].get("initContainers", []):
        running = sidecars + classic_limits(container)
        peak |= running
        if container.get("restartPolicy") == "Always":
            sidecars = running
    return peak | sum(map(classic_limits, pod["spec"]["containers"]), sidecars)
