"""What selects what, as the scheduler decides it: nodes, taints, capacity and DeviceClasses."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TypeVar

from dra_driver.kube.objects.core import Node
from dra_driver.kube.objects.dra import (
    Alternative,
    Attribute,
    Capacity,
    DeviceClassSpec,
    DeviceFields,
    RequestPolicy,
    Selector,
    ValidRange,
)
from dra_driver.kube.objects.meta import NodeSelector, Requirement, Taint, Toleration
from dra_driver.kube.objects.workloads import Pod
from dra_driver.model.names import DRIVER
from dra_driver.model.quantities import parse_quantity
from dra_driver.tools.diagnosis.explain.selectors import (
    CannotEvaluateError,
    MissingKeyError,
    matches_selector,
)
from dra_driver.tools.diagnosis.known_kinds import KnownKind, classes_of
from dra_driver.tools.diagnosis.requests import CLASS_PREFIX
from dra_driver.tools.diagnosis.slices import PublishedDevice

T = TypeVar("T")

_UNLIMITED = 2**31
_UNSATISFIABLE = Decimal("Infinity")


def is_selected_by(pod: Pod, node: Node) -> bool:
    has_labels = pod.spec.node_selector.items() <= node.metadata.labels.items()
    return has_labels and matches_node_selector(node, pod.spec.affinity.node_affinity.required)


def matches_node_selector(node: Node, selector: NodeSelector | None) -> bool:
    """A missing selector matches every node, and an empty term matches none."""
    if selector is None:
        return True
    labels, fields = node.metadata.labels, {"metadata.name": node.name}
    return any(
        (term.match_expressions or term.match_fields)
        and all(_meets(labels, requirement) for requirement in term.match_expressions)
        and all(_meets(fields, requirement) for requirement in term.match_fields)
        for term in selector.node_selector_terms or ()
    )


def _meets(labels: Mapping[str, str], requirement: Requirement) -> bool:
    value, operator = labels.get(requirement.key), requirement.operator
    if operator in ("In", "NotIn"):
        return (value in requirement.values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        difference = int(value or "") - int(requirement.values[0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def untolerated(taints: Iterable[Taint], tolerations: Sequence[Toleration]) -> list[Taint]:
    """Return the taints that block scheduling. Node and device taints work alike."""
    return [
        taint
        for taint in taints
        if taint.keeps_away and not any(_tolerates(toleration, taint) for toleration in tolerations)
    ]


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.key not in ("", taint.key) or toleration.effect not in ("", taint.effect):
        return False
    if toleration.operator not in ("Gt", "Lt"):
        return toleration.operator == "Exists" or toleration.value == taint.value
    ours, theirs = _int64(toleration.value), _int64(taint.value)
    if ours is None or theirs is None:
        return False
    return theirs > ours if toleration.operator == "Gt" else theirs < ours


def _int64(text: str) -> int | None:
    """Kubernetes takes no plus sign and no leading zero here."""
    is_number = re.fullmatch("0|-?[1-9][0-9]{0,18}", text)
    return int(text) if is_number and -(2**63) <= int(text) < 2**63 else None


def room_for(way: Alternative, device: PublishedDevice, *, if_free: bool = False) -> int:
    """Return how many more allocations of this sort the device has capacity for.

    The result may be too high, but is never too low.
    """

    def unqualified(by_name: Mapping[str, T]) -> dict[str, T]:
        """The driver's own domain is optional in the name of a capacity."""
        return {name.removeprefix(f"{device.driver}/"): it for name, it in by_name.items()}

    holdings = () if if_free or way.admin_access else device.holdings
    capacities, requested = unqualified(device.fields.capacity), unqualified(way.capacity.requests)
    if any(one.consumed is None for one in holdings) or requested.keys() - capacities.keys():
        return 0
    is_shared = device.fields.allow_multiple_allocations
    consumed = [unqualified(one.consumed or {}) for one in holdings]
    limits = [_UNLIMITED if is_shared else 1]
    for name, capacity in capacities.items():
        amount = parse_quantity(str(requested[name])) if name in requested else None
        if each := _as_rounded(capacity, amount) if is_shared else amount:
            used = sum(parse_quantity(amounts.get(name, 0)) for amounts in consumed)
            limits.append(int((parse_quantity(capacity.value) - used) / each))
    return max(min(limits), 0) * len(device.names)


def _as_rounded(capacity: Capacity, amount: Decimal | None) -> Decimal:
    """Return what one allocation consumes of a shared device, by its request policy."""
    policy = capacity.request_policy or RequestPolicy()
    if amount is None:
        return parse_quantity(policy.default or capacity.value)
    if policy.valid_values:
        enough = (value for value in map(parse_quantity, policy.valid_values) if value >= amount)
        return min(enough, default=_UNSATISFIABLE)
    limits = policy.valid_range or ValidRange()
    if limits.max and amount > parse_quantity(limits.max):
        return _UNSATISFIABLE
    return max(amount, parse_quantity(limits.min or 0))


def expressions(selectors: Iterable[Selector]) -> list[str]:
    return [selector.cel.expression for selector in selectors]


def class_for(resource: str, classes: Mapping[str, DeviceClassSpec]) -> str | None:
    """Return the first DeviceClass that stands for an extended resource."""
    for name, spec in classes.items():
        if resource in (spec.extended_resource_name, CLASS_PREFIX + name):
            return name
    return None


def kinds_requested(
    names: Sequence[str], classes: Mapping[str, DeviceClassSpec], known: Iterable[KnownKind]
) -> list[KnownKind]:
    """Return the kinds that could satisfy a request for one of these DeviceClasses."""
    return [kind for kind in known if any(is_in_class(kind, it, classes.get(it)) for it in names)]


def is_in_class(kind: KnownKind, name: str, spec: DeviceClassSpec | None) -> bool:
    """Decide by the class's selectors, or by its name if the user may not read the class."""
    if kind.is_classic_only:
        return False
    if spec is None:
        return name in (kind.device_type.device_class, *classes_of(kind.attributes))
    selectors = expressions(spec.selectors)
    device = DeviceFields({key: Attribute(text) for key, text in kind.attributes.items()})
    names_driver = any(DRIVER in selector for selector in selectors)
    return names_driver and all(may_match(selector, DRIVER, device) for selector in selectors)


def may_match(selector: str, driver: str, device: DeviceFields) -> bool:
    """Return False only if the selector is known to reject the device."""
    try:
        return matches_selector(selector, driver, device)
    except (CannotEvaluateError, MissingKeyError):
        return True


def kinds_published(
    devices: Iterable[PublishedDevice], known: Iterable[KnownKind]
) -> list[KnownKind]:
    published = [device.attributes.items() for device in devices]
    return [kind for kind in known if any(kind.attributes.items() <= one for one in published)]
