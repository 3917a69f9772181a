"""A Domain's members, as its status and `peers.json` list them."""

import base64
import hashlib
import ipaddress
import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from dra_driver.kube.objects.domain import Domain, DomainStatus, Member
from dra_driver.model.names import DRIVER, Json, is_object_name

MEMBER_LABEL = f"{DRIVER}/member-of"
MAX_MEMBERS = 1024
KEY_FIELD = "publicKey"  # in the data of a claim's `status.devices`, and in a Domain's member
DEVICE_STATUS_GATE = "DRAResourceClaimDeviceStatus"  # Kubernetes 1.32 has it off by default.

_KEY = re.compile(r"[A-Za-z0-9+/]{43}=")


class KeyedMember(Struct, frozen=True):
    """A member whose pod has an address, and whose tap has a key."""

    index: int
    address: str
    key: bytes  # WireGuard's public key, of 32 bytes


def parse_key(text: str) -> bytes | None:
    """Return the 32 bytes of a public key in base64, or None if the text is anything else."""
    return base64.b64decode(text) if _KEY.fullmatch(text) else None


def keyed_members(members: Iterable[Member]) -> list[KeyedMember]:
    return [
        KeyedMember(member.index, member.address, key)
        for member in members
        if member.address and (key := parse_key(member.public_key))
    ]


def mac_address(domain_uid: str, index: int) -> str:
    """Unicast and locally administered: 36 bits from the domain's UID, then 10 from the index."""
    digest = int.from_bytes(hashlib.sha256(domain_uid.encode()).digest()[:6])
    number = digest & ~(0b11 << 40) & ~(MAX_MEMBERS - 1) | (0b10 << 40) | index
    return number.to_bytes(6).hex(":")


def member_json(member: Member, domain_uid: str) -> Json:
    return {
        "index": member.index,
        "pod": member.pod,
        "podUID": member.pod_uid,
        "node": member.node,
        "address": member.address,
        "mac": mac_address(domain_uid, member.index),
        "ready": member.ready,
    }


def members_of(domain: Domain) -> list[Member]:
    return sound_members((domain.status or DomainStatus()).members)


def sound_members(listed: Iterable[Member]) -> list[Member]:
    """Sort them by index, and leave out whatever would not make a sound `hosts` line."""
    members = [
        replace(member, address=_address(member.address))
        for member in listed
        if 0 <= member.index < MAX_MEMBERS and is_object_name(member.pod)
    ]
    return sorted(members, key=lambda member: member.index)


def _address(text: str) -> str:
    try:
        # A scope, as in fe80::1%eth0, may hold any text at all.
        return "" if "%" in text else str(ipaddress.ip_address(text))
    except ValueError:
        return ""


def count_with_address(members: Iterable[Member]) -> int:
    return sum(1 for member in members if member.address)


def is_size_met(size: int | None, members: Iterable[Member]) -> bool:
    """A Domain is Ready once `size` members have an address. Without a size it is always Ready."""
    return count_with_address(members) >= (size or 0)
