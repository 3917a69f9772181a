"""Joining claims to Domains through `Node.domains`: their files, members, network and artifacts.

A release may change this module, and its changelog then says how.
"""

from dra_driver.domains.artifacts.settings import ArtifactSettings
from dra_driver.domains.artifacts.spec import artifacts_from_text, artifacts_to_text
from dra_driver.domains.directories import DomainType
from dra_driver.domains.egress import Egress, PortNumber, Protocol, Ranges
from dra_driver.domains.files import ClaimFiles, Slot, mark_deleted, write_shared_files
from dra_driver.domains.held import HeldDomains
from dra_driver.domains.members import (
    DEVICE_STATUS_GATE,
    KEY_FIELD,
    MAX_MEMBERS,
    MEMBER_LABEL,
    mac_address,
    members_of,
    parse_key,
)
from dra_driver.domains.network import (
    LINK_LOCAL,
    gateway_address,
    guest_address,
    guest_capacity,
    parse_subnet,
)
from dra_driver.domains.seed import Seeds
from dra_driver.domains.spec import (
    ARTIFACTS_ATTRIBUTE,
    CLOUD_INIT_ATTRIBUTE,
    DECOMPRESS_ATTRIBUTE,
    EGRESS_ATTRIBUTE,
    NETWORK_ATTRIBUTE,
    REGISTRIES_ATTRIBUTE,
    WIREGUARD_ATTRIBUTE,
    check_spec,
    selector_for,
)
from dra_driver.kube.objects.domain import Domain
from dra_driver.kube.resources import NODE_DOMAINS
from dra_driver.model.reasons import no_index

__all__ = [
    "ARTIFACTS_ATTRIBUTE",
    "CLOUD_INIT_ATTRIBUTE",
    "DECOMPRESS_ATTRIBUTE",
    "DEVICE_STATUS_GATE",
    "EGRESS_ATTRIBUTE",
    "KEY_FIELD",
    "LINK_LOCAL",
    "MAX_MEMBERS",
    "MEMBER_LABEL",
    "NETWORK_ATTRIBUTE",
    "NODE_DOMAINS",
    "REGISTRIES_ATTRIBUTE",
    "WIREGUARD_ATTRIBUTE",
    "ArtifactSettings",
    "ClaimFiles",
    "Domain",
    "DomainType",
    "Egress",
    "HeldDomains",
    "PortNumber",
    "Protocol",
    "Ranges",
    "Seeds",
    "Slot",
    "artifacts_from_text",
    "artifacts_to_text",
    "check_spec",
    "gateway_address",
    "guest_address",
    "guest_capacity",
    "mac_address",
    "mark_deleted",
    "members_of",
    "no_index",
    "parse_key",
    "parse_subnet",
    "selector_for",
    "write_shared_files",
]
