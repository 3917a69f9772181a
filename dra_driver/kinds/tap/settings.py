"""What the admin sets for all taps, and what a claim sets for one."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator

from dra_driver.sdk import DRIVER, AbsolutePath, Integer, KindSettings, Schema, Slots
from dra_driver.sdk.domains import LINK_LOCAL, Egress, PortNumber, Protocol, Ranges, parse_subnet

CLASSIC_NAME = f"{DRIVER}/tap"
OWN_LINK_PREFIX = "dra-"  # the helper's other interfaces have names that start with this
DEFAULT_NETNS_DIR = "/var/run/netns"

# Most clouds' metadata services are link-local. Azure and Alibaba Cloud have these two as well.
METADATA_RANGES = (LINK_LOCAL, IPv4Network("168.63.129.16"), IPv4Network("100.100.100.200"))
# The documentation ranges are left out, so that a test host in one of them can play the internet.
PRIVATE_RANGES = (
    IPv4Network("0.0.0.0/8"),
    IPv4Network("10.0.0.0/8"),
    IPv4Network("100.64.0.0/10"),
    IPv4Network("127.0.0.0/8"),
    IPv4Network("172.16.0.0/12"),
    IPv4Network("192.0.0.0/24"),
    IPv4Network("192.88.99.0/24"),
    IPv4Network("192.168.0.0/16"),
    IPv4Network("198.18.0.0/15"),
    IPv4Network("224.0.0.0/3"),
)


def _validate_tap_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,14}", name):
        raise ValueError("should be up to 15 of a-z, 0-9, '_' and '-', and start with a letter")
    if name in ("lo", "all", "default") or name.startswith(OWN_LINK_PREFIX):
        raise ValueError("is a reserved interface name: choose another, such as tap0")
    return name


Subnet = Annotated[IPv4Network, BeforeValidator(parse_subnet), WithJsonSchema({"type": "string"})]
TapName = Annotated[str, AfterValidator(_validate_tap_name)]


class TapSettings(KindSettings):
    subnet: Subnet = IPv4Network("203.0.113.0/24")
    """The subnet of a tap whose claim names none."""
    mtu: Annotated[Integer, Field(ge=576, le=65_000)] = 1280
    """The MTU of every tap. It must fit the pods' own, with a Domain's tunnel if there is one."""
    egress: Egress = Egress()
    """[Where a guest may connect](kinds/tap.md#what-a-guest-can-reach), by default."""
    private_ranges: Ranges = PRIVATE_RANGES
    """Up to 1,024 ranges that are not the internet, in place of the default."""
    extra_private_ranges: Ranges = ()
    """Up to 1,024 more such ranges, beside those of `privateRanges`."""
    allow_link_local: Ranges = ()
    """Up to 1,024 link-local or metadata addresses or ranges that guests may reach."""
    tunnel_port: PortNumber = 4797
    """The UDP port of Domains' networks. It must be the same on every node."""
    gid: Annotated[Integer, Field(ge=1, le=65_533)] = 64_242
    """The group that may attach a tap. It is added to each container that has one."""
    slots: Slots | None = None
    """How many taps the node takes on each route. The default is the node's pod limit."""
    hook_dir: AbsolutePath | None = None
    """Where the hook is installed, if the kubelet's directory is mounted `noexec`."""
    netns_dir: AbsolutePath = DEFAULT_NETNS_DIR
    """Where the container runtime keeps the pods' network namespaces."""

    @field_validator("allow_link_local")
    @classmethod
    def _link_local(cls, ranges: tuple[IPv4Network, ...]) -> tuple[IPv4Network, ...]:
        if not all(any(map(allowed.subnet_of, METADATA_RANGES)) for allowed in ranges):
            listed = ", ".join(map(str, METADATA_RANGES))
            raise ValueError(f"should all be within {listed}: put others in egress.allow")
        return ranges


class Port(Schema):
    port: PortNumber
    """A port of the pod's address."""
    guest_port: PortNumber | None = None
    """The guest's port that it leads to. The default is the same number."""
    protocol: Protocol = "TCP"
    """TCP or UDP."""

    def __str__(self) -> str:
        return f"{self.port}/{self.protocol}"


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
    """Up to 64 of the pod's ports that lead to the guest."""
    egress: Egress | None = None
    """Where the guest may connect. The admin sets the default."""

    @field_validator("ports")
    @classmethod
    def _distinct(cls, ports: tuple[Port, ...]) -> tuple[Port, ...]:
        names = [str(port) for port in ports]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"lists {repeated} twice, and a port leads to one place: remove one")
        return ports


DEFAULT_CONFIG = TapConfig(kind="TapConfig")
