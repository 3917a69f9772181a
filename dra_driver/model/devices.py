"""Devices, and how a kind offers them on the two routes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from dra_driver.model.edits import Edits
from dra_driver.model.errors import DriverError, quoted
from dra_driver.model.names import Json, is_dns_label, is_object_name, is_text

# Kubernetes' own name, so that one claim can align the devices of several drivers.
NUMA_NODE = "resource.kubernetes.io/numaNode"
MAX_SLOTS = 2048
MAX_SHARED_NAME_LENGTH = 63 - len(f"-{MAX_SLOTS}")
_MAX_ATTRIBUTES = 30  # of Kubernetes' 32, one is `kind` and one the slot capacity
_MAX_STRING_LENGTH = 64
_MAX_DOMAIN_LENGTH = 63
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,31}")
_INT64 = 2**63


class Route(StrEnum):
    DRA = "dra"
    CLASSIC = "classic"


@dataclass(frozen=True)
class Version:
    """A `version` attribute. Made of numbers, because the API takes only strict semver."""

    major: int
    minor: int = 0
    patch: int = 0

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


Attribute = str | int | bool | Version


def typed_attribute(value: Attribute) -> Json:
    """Return the value in the form that the resource.k8s.io API has."""
    match value:
        case bool():
            return {"bool": value}
        case int():
            return {"int": value}
        case Version():
            return {"version": str(value)}
        case str():
            return {"string": value}


@dataclass(frozen=True)
class Shared:
    """Many claims may hold the device at once."""

    slots: int | None = None  # None: as many as the node takes pods


@dataclass(frozen=True)
class Device:
    """One piece of hardware, as last seen.

    One bad value makes the API server reject a whole slice, other kinds' devices included. So a
    device checks itself, and a bad one fails only the scan that made it.
    """

    name: str
    kind: str  # the `kind` attribute, on which DeviceClasses select
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    capacity: Mapping[str, int] = field(default_factory=dict)
    shared: Shared | None = None  # None: exclusive
    problem: str | None = None  # why it is unhealthy
    numa_node: int | None = None
    held_alone: bool = True  # False: though not shared, its kind decides which claims may overlap
    claimable: bool = True  # False: in no slice; it is for classic ids, or claims that hold it
    # Both are identities, as in `sdk/hardware.py`. What no other device may reach, of any kind:
    hardware: tuple[str, ...] = ()
    shares: tuple[str, ...] = ()  # what it reaches in common with others, such as a control node
    problem_code: str | None = None  # lets its kind's own checks tell this problem from others

    def __post_init__(self) -> None:
        longest = MAX_SHARED_NAME_LENGTH if self.shared else 63
        if not (isinstance(self.name, str) and is_dns_label(self.name)) or len(self.name) > longest:
            raise DriverError(
                f"device name {quoted(self.name)} is not a DNS label of at most {longest} bytes"
            )
        if fault := next(self._faults(), None):
            raise DriverError(f"device {self.name}: {fault}")

    def _faults(self) -> Iterator[str]:
        if not (isinstance(self.attributes, Mapping) and isinstance(self.capacity, Mapping)):
            yield "attributes and capacity should be mappings"
        if len(self.attributes) + len(self.capacity) > _MAX_ATTRIBUTES:
            yield f"it has more than {_MAX_ATTRIBUTES} attributes and capacities: drop some"
        for key in (*self.attributes, *self.capacity):
            if not _is_qualified_name(key):
                yield (
                    f"the name {quoted(key)} should be up to 32 letters, digits and '_', with no "
                    "digit first, and may follow a domain and '/'"
                )
        if not isinstance(self.kind, str):
            yield f"kind {quoted(self.kind)} should be a string"
        for key, value in (("kind", self.kind), *self.attributes.items()):
            if fault := _attribute_fault(value):
                yield f"{key} {quoted(value)} {fault}"
        if not isinstance(self.shared, Shared | None):
            yield f"shared {quoted(self.shared)} should be a Shared, or None"
        optional = {"numa_node": self.numa_node, "slots": self.shared and self.shared.slots}
        counts = [
            *self.capacity.items(),
            *(pair for pair in optional.items() if pair[1] is not None),
        ]
        for key, count in counts:
            if not _is_count(count):
                yield f"{key} {quoted(count)} should be a whole number from 0, below 2**63"
        for key, text in (("problem", self.problem), ("problem_code", self.problem_code)):
            if not (text is None or is_text(text)):
                yield f"{key} {quoted(text)} should be a string, or None"
        for identities in (self.hardware, self.shares):
            if not (isinstance(identities, tuple | list) and all(map(is_text, identities))):
                yield f"hardware and shares should be tuples of strings, not {quoted(identities)}"


def _is_qualified_name(name: object) -> bool:
    if not isinstance(name, str):
        return False
    domain, slash, identifier = name.rpartition("/")
    is_domain = domain.isascii() and is_object_name(domain.lower())
    has_good_domain = is_domain and len(domain) <= _MAX_DOMAIN_LENGTH
    return bool(_IDENTIFIER.fullmatch(identifier)) and (has_good_domain or not slash)


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and 0 <= value < _INT64


def _attribute_fault(value: object) -> str | None:
    match value:
        case int():
            return None if -_INT64 <= value < _INT64 else "does not fit in 64 bits"
        case Version():
            whole = all(map(_is_count, (value.major, value.minor, value.patch)))
            return None if whole else "should be made of whole numbers from 0"
        case str() if is_text(value):
            fits = len(value.encode()) <= _MAX_STRING_LENGTH
            return None if fits else f"is over {_MAX_STRING_LENGTH} bytes"
    return "should be a string in UTF-8, an int, a bool or a Version"


def slot_names(device: str, count: int) -> list[str]:
    return [f"{device}-{number}" for number in range(count)]


def device_of_slot(name: str) -> str | None:
    """The device that a slot of this name would stand for.

    Today's slot count plays no part: a slot stays valid after the count is lowered.
    """
    match = re.fullmatch(r"(.+)-(0|[1-9][0-9]{0,3})", name)
    return match[1] if match and int(match[2]) < MAX_SLOTS else None


@dataclass(frozen=True)
class ClassicCdi:
    """The spec that names a classic resource's devices.

    It is never deleted, because running pods have its names in the kubelet's checkpoint.
    """

    kind: str  # vendor/class
    file: str


@dataclass(frozen=True)
class CdiSpec(ClassicCdi):
    """A spec whose devices the kind names itself, in its `answer`. Resources may share one."""

    devices: Mapping[str, Edits]


@dataclass(frozen=True)
class ClassicResource:
    """An extended resource, such as `hyperlight.dev/hypervisor`."""

    name: str
    socket: str  # a file name: that of the plugin which this replaces, if there is one
    ids: Mapping[str, str]  # each id that the kubelet counts, to the name of its device
    cdi: ClassicCdi | None = None
    has_preference: bool = False  # whether the kubelet should ask `Kind.prefer`
    specs: tuple[CdiSpec, ...] = ()
    rival_sockets: tuple[str, ...] = ()  # where other releases of the replaced plugin listen


@dataclass(frozen=True, order=True)
class ClassicHold:
    """An id that the kubelet has given to a pod, whichever plugin served it."""

    resource: str
    device_id: str
    nodes: tuple[str, ...] = ()  # the host paths in that plugin's answer


@dataclass(frozen=True)
class Offer:
    """What one scan of one kind found."""

    devices: tuple[Device, ...] = ()
    classic: tuple[ClassicResource, ...] = ()
    note: str = ""  # for people: how health was judged, or why nothing is offered
    ready: bool = True  # False fails the agent's readiness; the other kinds keep serving
    revision: object = None  # whatever else the edits depend on: a change rebuilds the CDI specs
    # The hardware that is left out on purpose: why, by the name that its device would have.
    # A device that is in `devices` too is kept up for the pods that hold it, and given to no other.
    withheld: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trouble:
    cause: Literal["absent", "unhealthy", "withheld", "displaced"]
    message: str
    rival: str | None = None  # if withheld: the classic name for which another plugin answers
    problem_codes: tuple[str, ...] = ()  # if unhealthy: those of its devices
