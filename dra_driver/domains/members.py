"""A Domain's members, as its status and `peers.json` list them."""

import hashlib
import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass

from dra_driver.model.names import DRIVER, Json, is_object_name

MEMBER_LABEL = f"{DRIVER}/member-of"
MAX_MEMBERS = 1024


def mac_address(domain_uid: str, index: int) -> str:
    """Unicast and locally administered: 36 bits from the domain's UID, then 10 from the index."""
    digest = int.from_bytes(hashlib.sha256(domain_uid.encode()).digest()[:6])
    number = digest & ~(0b11 << 40) & ~(MAX_MEMBERS - 1) | (0b10 << 40) | index
    return number.to_bytes(6).hex(":")


@dataclass(frozen=True)
class Member:
    index: int
    pod: str
    pod_uid: str
    node: str = ""
    address: str = ""
    ready: bool = False  # the pod's own readiness

    def as_json(self, domain_uid: str) -> Json:
        return {
            "index": self.index,
            "pod": self.pod,
            "podUID": self.pod_uid,
            "node": self.node,
            "address": self.address,
            "mac": mac_address(domain_uid, self.index),
            "ready": self.ready,
        }


def _address(text: object) -> str:
    try:
        # A scope, as in fe80::1%eth0, may hold any text at all.
        return "" if "%" in str(text) else str(ipaddress.ip_address(str(text)))
    except ValueError:
        return ""


def members_of(domain: Json, field: str = "members") -> list[Member]:
    """By index. Whatever would not make a sound `hosts` line is left out."""
    members = []
    for entry in (domain.get("status") or {}).get(field) or []:
        match entry:
            case {"index": int(index), "pod": str(pod)} if (
                0 <= index < MAX_MEMBERS and is_object_name(pod)
            ):
                uid, node = entry.get("podUID", ""), entry.get("node", "")
                address, ready = _address(entry.get("address")), entry.get("ready") is True
                members.append(Member(index, pod, uid, node, address, ready))
    return sorted(members, key=lambda member: member.index)


def count_with_address(members: Iterable[Member]) -> int:
    return sum(1 for member in members if member.address)


def is_size_met(size: int | None, members: Iterable[Member]) -> bool:
    """A Domain is Ready once `size` members have an address. Without a size it is always Ready."""
    return count_with_address(members) >= (size or 0)


def is_ready(domain: Json, members: list[Member]) -> bool:
    return is_size_met((domain.get("spec") or {}).get("size"), members)
