"""Gives a pod's tunnel the keys and the addresses of the other members of its Domains."""

import base64
import errno
import os
import socket
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec

from dra_driver.domains.directories import DomainDirectories
from dra_driver.domains.files import DELETED, KEYS
from dra_driver.domains.members import MAX_MEMBERS, KeyedMember, mac_address
from dra_driver.domains.network import guest_capacity
from dra_driver.infra import files
from dra_driver.kinds.tap.helper_files import HelperFiles, TapId
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.sdk.network_namespaces import entered_at
from dra_driver.tap_helper import tunnel, wireguard
from dra_driver.tap_helper.following import Follower
from dra_driver.tap_helper.netfilter import Element, Netfilter
from dra_driver.tap_helper.netlink import APPEND, CREATE, REPLACE, Netlink, attribute, message
from dra_driver.tap_helper.wireguard import Peer

T = TypeVar("T")

_BATCH = 32  # peers. For each batch the kernel holds a lock that making a tap needs too.
_MAX_GREETINGS = 128  # in one update. Any others shake hands when their guests first talk.

# From the kernel's uapi/linux/neighbour.h
_ADD, _DELETE, _DESTINATION, _MAC, _PERMANENT, _SELF = 28, 29, 1, 2, 0x80, 0x02
_NEIGHBOUR = struct.Struct("=B3xiHBx")
_FLOOD = attribute(_MAC, bytes(6))  # the entries with this MAC get each broadcast frame


@dataclass(eq=False)
class MemberTap:
    """A tap in a Domain's network, and the kernel's entries for the other members' indexes."""

    id: TapId
    plan: TapPlan
    helper_files: HelperFiles
    indexes: Set[int] | None  # those that have entries, if that is known

    def __post_init__(self) -> None:
        assert self.plan.segment
        self._own, uid = self.plan.segment.index, self.plan.segment.domain_uid
        directory = DomainDirectories(self.helper_files.state).path(uid)
        self.sources = directory / KEYS, directory / DELETED
        self._capacity = min(MAX_MEMBERS, guest_capacity(self.plan.subnet))
        self._first_inner = int(tunnel.inner_range(self.plan)[0])
        self._first_mac = int(mac_address(uid, 0).replace(":", ""), 16)
        self._first_guest = int(self.plan.guest) - self._own

    def others(self) -> list[KeyedMember]:
        """A deleted Domain has none, since nobody would report that one has left."""
        listed, deleted = self.sources
        with suppress(FileNotFoundError):
            members = () if deleted.exists() else _parse(listed.read_bytes())
            return [one for one in members if self._own != one.index < self._capacity]
        return []

    def inner_address(self, index: int) -> bytes:
        return (self._first_inner + index).to_bytes(4)

    def keep_only(self, wanted: Set[int], batches: "Batches") -> None:
        current, self.indexes = self.indexes, None  # in case this fails halfway
        gone = (set(range(self._capacity)) if current is None else current) - wanted
        new = wanted - (current or set())
        if gone or new:
            with (
                closing(Netfilter(self.plan.table)) as sets,
                closing(Netlink(socket.NETLINK_ROUTE, "the tunnel's entries")) as netlink,
            ):
                batches.give_way()
                added = ((self._element(index), None) for index in new)
                sets.change_sets(delete=map(self._element, gone), add=added)
                for batch in batches(gone):
                    netlink.tell(self._entries(_DELETE, batch), ignoring=[errno.ENOENT])
                for batch in batches(new):
                    netlink.tell(self._entries(_ADD, batch))
        self.indexes = wanted

    def publish(self, key: bytes) -> None:
        path, content = self.helper_files.public_key(self.id), base64.b64encode(key)
        files.replace(path, content, parents=False)
        files.replace(self.helper_files.key_news, os.urandom(8).hex().encode())

    def _addresses(self, index: int) -> tuple[bytes, bytes, bytes]:
        mac, guest = self._first_mac + index, self._first_guest + index
        return self.inner_address(index), mac.to_bytes(6), guest.to_bytes(4)

    def _element(self, index: int) -> Element:
        return Element(tunnel.MEMBERS, tunnel.member_key(*self._addresses(index)))

    def _entries(self, verb: int, indexes: Iterable[int]) -> bytes:
        """Each member has three: for its frames, for broadcasts, and for the answer to ARP."""
        link = socket.if_nametoindex(tunnel.link_name(self.plan))
        forwarding = _NEIGHBOUR.pack(socket.AF_BRIDGE, link, _PERMANENT, _SELF)
        arp = _NEIGHBOUR.pack(socket.AF_INET, link, _PERMANENT, 0)
        append, replace = (CREATE | APPEND, CREATE | REPLACE) if verb == _ADD else (0, 0)
        messages = []
        for inner, mac, guest in map(self._addresses, indexes):
            to, its_mac = forwarding + attribute(_DESTINATION, inner), attribute(_MAC, mac)
            messages += [
                message(verb, append, to + its_mac),
                message(verb, append, to + _FLOOD),
                message(verb, replace, arp + attribute(_DESTINATION, guest) + its_mac),
            ]
        return b"".join(messages)


@dataclass(frozen=True)
class Batches:
    give_way: Callable[[], object]

    def __call__(self, items: Iterable[T]) -> Iterator[list[T]]:
        rest = iter(items)
        while batch := list(islice(rest, _BATCH)):
            self.give_way()
            yield batch


class Tunnel(Follower):
    """All of a sandbox's member taps, which share its WireGuard interface."""

    def __init__(self, namespace: Path, batches: Batches) -> None:
        self.namespace, self._batches = namespace, batches
        self.taps: dict[TapId, MemberTap] = {}
        self._key: bytes | None = None
        self._peers: Mapping[bytes, Peer] | None = None  # None if what the kernel has is unknown
        self._published: set[MemberTap] = set()

    def __str__(self) -> str:
        return f"the peers of {', '.join(map(str, self.taps))}"

    @property
    def sources(self) -> Sequence[Path]:
        return [path for tap in self.taps.values() for path in tap.sources]

    def read(self) -> Callable[[], None]:
        return partial(self._update, list(self.taps.values()))

    def is_over(self) -> bool:
        homes = (tap.helper_files.home(tap.id) for tap in self.taps.values())
        return not (self.namespace.exists() and any(map(Path.exists, homes)))

    def _update(self, taps: Sequence[MemberTap]) -> None:
        self._batches.give_way()
        # A handshake that comes before the peer has our key is tried again only after 5 s. So the
        # key is published last, and whoever learns of the other later starts the handshake.
        is_known = any(tap.indexes is None or tap in self._published for tap in taps)
        others = {tap: tap.others() for tap in taps}
        with (
            entered_at(self.namespace),
            closing(wireguard.WireGuard(taps[0].plan.tunnel_port)) as device,
        ):
            for tap, members in others.items():
                tap.keep_only({member.index for member in members}, self._batches)
            self._batches.give_way()
            new = self._set_peers(device, _peers_of(others))
            for batch in self._batches(new[:_MAX_GREETINGS] if is_known else ()):
                device.greet(batch)
        assert self._key
        for tap in set(taps) - self._published:
            tap.publish(self._key)
        self._published = set(taps)

    def _set_peers(self, device: wireguard.WireGuard, wanted: Mapping[bytes, Peer]) -> list[bytes]:
        """Return the keys of those that have no session."""
        current, self._peers = self._peers, None  # in case this fails halfway
        if current is None:
            self._key, present = device.keys()
            kept, settled = present & wanted.keys(), set()
        else:  # One that has moved is made anew, or its next handshake might wait for the last.
            present = set(current)
            kept = settled = {key for key, peer in current.items() if wanted.get(key) == peer}
        for keys in self._batches(present - kept):
            device.remove(keys)
        for peers in self._batches(peer for key, peer in wanted.items() if key not in settled):
            device.put(peers)
        self._peers = wanted
        return sorted(wanted.keys() - kept, key=lambda key: key not in present)


def _peers_of(others: Mapping[MemberTap, Iterable[KeyedMember]]) -> dict[bytes, Peer]:
    peers: dict[bytes, Peer] = {}
    for tap, members in others.items():
        for member in members:
            earlier = peers[member.key].addresses if member.key in peers else ()
            addresses = (*earlier, tap.inner_address(member.index))
            peers[member.key] = Peer(member.key, member.address, addresses)
    return peers


@lru_cache(maxsize=4)  # A node may have many members of one Domain.
def _parse(listed: bytes) -> list[KeyedMember]:
    return msgspec.json.decode(listed, type=list[KeyedMember])
