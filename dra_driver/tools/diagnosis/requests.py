"""What a pod requests, both in its claims and as classic (extended) resources."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from dra_driver.kube.objects.dra import DeviceConfig, Quantity
from dra_driver.kube.objects.workloads import Container, Pod
from dra_driver.model.names import DRIVER
from dra_driver.model.quantities import parse_quantity

# A pod may request any DeviceClass as an extended resource, with this prefix and the class's name.
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


def domain_references(configs: Iterable[DeviceConfig]) -> Iterator[tuple[str, str | None]]:
    """Yield the name of each Domain in a claim's config, with its UID if one is given."""
    for opaque in (config.opaque for config in configs):
        is_ours = opaque.driver == DRIVER and opaque.text_field("kind") == "DomainConfig"
        if is_ours and (name := opaque.text_field("domain")) is not None:
            yield name, opaque.text_field("uid")


def classic_amounts(amounts: Mapping[str, Quantity]) -> Counter[str]:
    """Return the extended resources in a container's limits or in a node's resource list."""
    return Counter(
        {
            name: int(parse_quantity(str(amount)))
            for name, amount in amounts.items()
            if name.startswith(CLASS_PREFIX) or ("/" in name and "kubernetes.io/" not in name)
        }
    )


def classic_limits(container: Container) -> Counter[str]:
    """Return the container's limits for extended resources, without those that are 0."""
    return +classic_amounts(container.resources.limits)


def classic_requests(pod: Pod) -> Counter[str]:
    """Return the largest amount of each extended resource that the pod needs at one time.

    An init container runs alongside only the sidecars that are listed before it.
    """
    sidecars, peak = Counter[str](), Counter[str]()
    for container in pod.spec.init_containers:
        running = sidecars + classic_limits(container)
        peak |= running
        if container.restart_policy == "Always":
            sidecars = running
    return peak | sum(map(classic_limits, pod.spec.containers), sidecars)


@dataclass(frozen=True, slots=True)
class ClassicUser:
    """A pod that has been given classic resources."""

    pod: str  # namespace/name
    node: str
    amounts: Counter[str]

    @classmethod
    def of(cls, pod: Pod) -> "ClassicUser | None":
        amounts = classic_requests(pod) if pod.spec.node_name and not pod.has_ended else None
        return cls(str(pod.ref), pod.spec.node_name, amounts) if amounts else None
