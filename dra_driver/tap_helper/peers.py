"""A tunnel's peers: those that it sends to, and that it accepts frames from."""

import json
import socket
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from pyroute2 import IPRoute

from dra_driver.domains.node.contents import DELETED, PEERS
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.tap_helper import tunnel
from dra_driver.tap_helper.expressions import mac_bytes
from dra_driver.tap_helper.nftables import Family, Table, Transaction

_FLOOD = "00:00:00:00:00:00"  # the entries with this MAC get each broadcast frame


@dataclass(frozen=True)
class Peer:
    index: int
    address: IPv4Address  # the pod's
    mac: str
    guest: IPv4Address

    @property
    def key(self) -> bytes:
        return self.address.packed + mac_bytes(self.mac) + bytes(2) + self.guest.packed


def version_of_peers(domain_dir: Path) -> object:
    """Return something that changes whenever `read_peers` may have another answer."""
    found = (domain_dir / PEERS).stat()
    return found.st_ino, found.st_mtime_ns, (domain_dir / DELETED).exists()


def read_peers(domain_dir: Path) -> frozenset[Peer]:
    """A deleted Domain has none: nobody would report that a member's address has a new owner."""
    peers = set()
    if not (domain_dir / DELETED).exists():
        for entry in json.loads((domain_dir / PEERS).read_bytes()):
            with suppress(KeyError, ValueError):  # it has no guest, or no IPv4 address yet
                address, guest = IPv4Address(entry["address"]), IPv4Address(entry["guestAddress"])
                peers.add(Peer(entry["index"], address, entry["mac"], guest))
    return frozenset(peers)


def change_peers(
    netlink: IPRoute, plan: TapPlan, current: Set[Peer] | None, wanted: Set[Peer]
) -> None:
    """Change the tunnel in the current namespace. With no `current`, the kernel is asked."""
    table, transaction = Table(Family.IP, tunnel.table_name(plan)), Transaction()
    link = socket.if_nametoindex(tunnel.link_name(plan))
    if current is None:
        transaction.empty_set(table, tunnel.MEMBERS)
        rows = netlink.get_neighbours(family=socket.AF_BRIDGE, ifindex=link)
        entries = {(row.get("lladdr"), row.get("dst")) for row in rows if row.get("dst")}
    else:
        transaction.remove_elements(table, tunnel.MEMBERS, [peer.key for peer in current - wanted])
        entries = _forwarding_entries(current - wanted)
    new = wanted - (current or set())
    transaction.add_elements(table, tunnel.MEMBERS, [peer.key for peer in new])
    transaction.commit()
    kept = _forwarding_entries(wanted) if entries else set()
    for mac, address in entries - kept:
        netlink.fdb("del", ifindex=link, lladdr=mac, dst=address)
    for mac, address in _forwarding_entries(new) - entries:
        netlink.fdb("append", ifindex=link, lladdr=mac, dst=address)


def _forwarding_entries(peers: Set[Peer]) -> set[tuple[str, str]]:
    return {(mac, str(peer.address)) for peer in peers for mac in (peer.mac, _FLOOD)}
