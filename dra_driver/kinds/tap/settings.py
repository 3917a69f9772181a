"""What the admin sets for all taps, and what a claim sets for one."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator

from dra_driver.domains.network import LINK_LOCAL, parse_range, parse_subnet
from dra_driver.infra.parsing.schema import AbsolutePath, Integer, Schema
from dra_driver.sdk.settings import ClaimOnlySettings, Slots

OWN_LINK_PREFIX = "dra-"  # the helper's other interfaces have names that start with this
DEFAULT_NETNS_DIR = "/var/run/netns"


def _validate_tap_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,14}", name):
        raise ValueError("should be up to 15 of a-z, 0-9, '_' and '-', and start with a letter")
    if name in ("lo", "all", "default") or name.startswith(OWN_LINK_PREFIX):
        raise ValueError("is a reserved interface name: choose another, such as tap0")
    return name


def _uppercase(value: object) -> object:
    return value.strip().upper() if isinstance(value, str) else value


_AS_TEXT = WithJsonSchema({"type": "string"})
Range = Annotated[IPv4Network, BeforeValidator(parse_range), _AS_TEXT]
Subnet = Annotated[IPv4Network, BeforeValidator(parse_subnet), _AS_TEXT]
PortNumber = Annotated[Integer, Field(ge=1, le=65535)]
TapName = Annotated[str, AfterValidator(_validate_tap_name)]


class TapSettings(ClaimOnlySettings):
    subnet: Subnet = IPv4Network("203.0.113.0/24")
    """The subnet of a tap whose claim names none."""
    mtu: Annotated[Integer, Field(ge=576, le=65_000)] = 1280
    """The MTU of every tap. It must fit the pods' own, with 50 bytes more in a Domain's network."""
    allow_link_local: Annotated[tuple[Range, ...], Field(max_length=64)] = ()
    """Link-local addresses or ranges that guests may reach."""
    tunnel_port: PortNumber = 4797
    """The UDP port of Domains' networks. It must be the same on every node."""
    gid: Annotated[Integer, Field(ge=1, le=65_533)] = 64_242
    """The group that may attach a tap. It is added to each container that has one."""
    slots: Slots | None = None
    """How many taps the node takes. The default is the node's pod limit."""
    hook_dir: AbsolutePath | None = None
    """Where the hook is installed, if the kubelet's directory is mounted `noexec`."""
    netns_dir: AbsolutePath = DEFAULT_NETNS_DIR
    """Where the container runtime keeps the pods' network namespaces."""

    @field_validator("allow_link_local")
    @classmethod
    def _link_local(cls, ranges: tuple[IPv4Network, ...]) -> tuple[IPv4Network, ...]:
        if not all(allowed.subnet_of(LINK_LOCAL) for allowed in ranges):
            raise ValueError(f"should all be within {LINK_LOCAL}: others need no permission")
        return ranges


class Port(Schema):
    port: PortNumber
    """A port of the pod's address."""
    guest_port: PortNumber | None = None
    """The guest's port that it leads to. The default is the same number."""
    protocol: Annotated[Literal["TCP", "UDP"], BeforeValidator(_uppercase)] = "TCP"
    """TCP or UDP."""

    def __str__(self) -> str:
        return f"{self.port}/{self.protocol}"


class Egress(Schema):
    enabled: bool = True
    """Whether the guest may open connections to what the pod may reach."""
    deny: Annotated[tuple[Range, ...], Field(max_length=64)] = ()
    """Address ranges that the guest may not connect to."""
    own_pod: bool = False
    """Whether the guest may connect to its own pod."""


class TapConfig(Schema):
    api_version: Literal["dra.hypervisor/v1alpha1"] = "dra.hypervisor/v1alpha1"
    kind: Literal["TapConfig"]
    name: TapName = "tap0"
    """The interface's name in the pod."""
    subnet: Subnet | None = None
    """The gateway has its first address, and the guest its second. The admin sets the default."""
    multi_queue: bool = False
    """Whether the VMM attaches the tap with several queues."""
    ports: Annotated[tuple[Port, ...], Field(max_length=64)] = ()
    """The pod's ports that lead to the guest."""
    egress: Egress = Egress()
    """Where the guest may connect."""

    @field_validator("ports")
    @classmethod
    def _distinct(cls, ports: tuple[Port, ...]) -> tuple[Port, ...]:
        names = [str(port) for port in ports]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"lists {repeated} twice, and a port leads to one place: remove one")
        return ports
