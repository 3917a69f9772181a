"""Joining claims to Domains through `Node.domains`: their files, members, network and artifacts.

A release may change this module, and its changelog then says how.
"""

from dra_driver.domains import files, members
from dra_driver.domains.artifacts import spec as artifact_spec
from dra_driver.domains.artifacts.settings import ArtifactSettings
from dra_driver.domains.directories import DomainType
from dra_driver.domains.files import ClaimFiles, Slot
from dra_driver.domains.held import HeldDomains
from dra_driver.domains.members import MAX_MEMBERS, mac_address
from dra_driver.domains.network import (
    LINK_LOCAL,
    gateway_address,
    guest_address,
    guest_capacity,
    parse_range,
    parse_subnet,
)
from dra_driver.domains.spec import (
    ARTIFACTS_ATTRIBUTE,
    DOMAINS_FOR_NODES,
    NETWORK_ATTRIBUTE,
    check_spec,
    checked_subnet,
)

__all__ = [
    "ARTIFACTS_ATTRIBUTE",
    "DOMAINS_FOR_NODES",
    "LINK_LOCAL",
    "MAX_MEMBERS",
    "NETWORK_ATTRIBUTE",
    "ArtifactSettings",
    "ClaimFiles",
    "DomainType",
    "HeldDomains",
    "Slot",
    "artifact_spec",
    "check_spec",
    "checked_subnet",
    "files",
    "gateway_address",
    "guest_address",
    "guest_capacity",
    "mac_address",
    "members",
    "parse_range",
    "parse_subnet",
]
