"""A tunnel's peers: those that it sends to, and that it accepts frames from."""

import json
import socket
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address
from pathlib import Path

from pyroute2 import IPRoute

from dra_driver.domains.directories import DomainDirectories
from dra_driver.domains.files import DELETED, PEERS
from dra_driver.kinds.tap.helper_files import TapId
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.tap_helper import nftables, tunnel

_FLOOD = "00:00:00:00:00:00"  # the entries with this MAC get each broadcast frame


@dataclass(frozen=True)
class Peer:
    index: int
    address: IPv4Address  # the pod's
    mac: str
    guest: IPv4Address

    @property
    def element(self) -> str:
        return f"{self.address} . {int(self.mac.replace(':', ''), 16):#x} . {int(self.guest):#x}"


@dataclass
class TunnelPeers:
    """Keeps each tunnel in step with its Domain's members."""

    domains: DomainDirectories
    what = "peers"
    notes = ".namespaces"
    interval = 0.1

    def link(self, plan: TapPlan) -> str:
        return tunnel.link_name(plan)

    def sources(self, tap: TapId, plan: TapPlan) -> list[Path]:
        assert plan.segment
        directory = self.domains.path(plan.segment.domain_uid)
        return [directory / PEERS, directory / DELETED]

    def read(self, tap: TapId, plan: TapPlan) -> frozenset[Peer]:
        """A deleted Domain has none: nobody would report that an address has a new owner."""
        assert plan.segment
        listed, deleted = self.sources(tap, plan)
        members = () if deleted.exists() else _parse(listed.read_bytes())
        return frozenset(peer for peer in members if peer.index != plan.segment.index)

    def change(self, plan: TapPlan, current: Set[Peer] | None, wanted: Set[Peer]) -> None:
        table, link = f"ip {plan.table}", socket.if_nametoindex(tunnel.link_name(plan))
        gone, new = (current or set()) - wanted, wanted - (current or set())
        script = ""
        if current is None:
            script += f"flush chain {table} tunnel\ndelete set {table} members\n"
            script += f"table {table} {{{tunnel.admission(plan)}}}\n"
        for verb, peers in (("delete", gone), ("add", new)):
            if peers:
                listed = nftables.elements(peer.element for peer in peers)
                script += f"{verb} element {table} members {listed}\n"
        if not script:
            return
        nftables.load(script)
        with IPRoute() as netlink:
            entries = _forwarding_entries(gone)
            if current is None:
                rows = netlink.get_neighbours(family=socket.AF_BRIDGE, ifindex=link)
                entries = {(row.get("lladdr"), row.get("dst")) for row in rows if row.get("dst")}
            kept = _forwarding_entries(wanted) if entries else set()
            for mac, address in entries - kept:
                netlink.fdb("del", ifindex=link, lladdr=mac, dst=address)
            for mac, address in _forwarding_entries(new) - entries:
                netlink.fdb("append", ifindex=link, lladdr=mac, dst=address)


@lru_cache(maxsize=4)  # A node may have many members of one Domain.
def _parse(peers_json: bytes) -> tuple[Peer, ...]:
    peers = []
    for entry in json.loads(peers_json):
        with suppress(KeyError, ValueError):  # it has no guest, or no IPv4 address yet
            address, guest = IPv4Address(entry["address"]), IPv4Address(entry["guestAddress"])
            peers.append(Peer(entry["index"], address, entry["mac"], guest))
    return tuple(peers)


def _forwarding_entries(peers: Set[Peer]) -> set[tuple[str, str]]:
    return {(mac, str(peer.address)) for peer in peers for mac in (peer.mac, _FLOOD)}
