"""A pod's WireGuard interface. Its private key is kept only in the kernel.

The numbers are from the kernel's uapi/linux/wireguard.h and genetlink.h.
"""

import os
import socket
import struct
from collections.abc import Iterable
from typing import NamedTuple

from pyroute2 import IPRoute

from dra_driver.kinds.tap.settings import OWN_LINK_PREFIX
from dra_driver.tap_helper.netlink import (
    DUMP,
    Netlink,
    attribute,
    fields,
    items,
    message,
    nested,
    text,
)

LINK = f"{OWN_LINK_PREFIX}wg"

_NETLINK_GENERIC, _CONTROLLER, _GET_FAMILY, _FAMILY_ID, _FAMILY_NAME = 16, 16, 3, 1, 2
_GET, _SET, _VERSION = 0, 1, 1

# The types of attributes: a device's, a peer's and an allowed address's.
_NAME, _PRIVATE_KEY, _PUBLIC_KEY, _PORT, _PEERS = 2, 3, 4, 6, 8
_PEER_KEY, _PEER_FLAGS, _PEER_ENDPOINT, _PEER_KEEPALIVE, _PEER_ADDRESSES = 1, 3, 4, 5, 9
_ADDRESS_FAMILY, _ADDRESS, _ADDRESS_PREFIX = 1, 2, 3

_U16, _U32 = struct.Struct("=H"), struct.Struct("=I")
_REMOVE, _REPLACE_ADDRESSES = (attribute(_PEER_FLAGS, _U32.pack(flag)) for flag in (1, 2))
_KEEPALIVE_OFF, _KEEPALIVE_ON = (attribute(_PEER_KEEPALIVE, _U16.pack(every)) for every in (0, 25))
_ONE_IPV4 = attribute(_ADDRESS_FAMILY, _U16.pack(socket.AF_INET)) + attribute(
    _ADDRESS_PREFIX, b"\x20"
)


class Peer(NamedTuple):
    key: bytes
    endpoint: str  # its pod's address
    addresses: tuple[bytes, ...]  # those inside the tunnel that it may send from


def add_link(netlink: IPRoute) -> None:
    netlink.link("add", ifname=LINK, kind="wireguard")


class WireGuard:
    """It belongs to the namespace that it was made in. A call takes up to a few hundred peers."""

    def __init__(self, port: int) -> None:
        """Every peer listens on this port."""
        self._port = port
        self._netlink = Netlink(_NETLINK_GENERIC, "wireguard")
        request = _message(_CONTROLLER, 0, _GET_FAMILY, attribute(_FAMILY_NAME, text("wireguard")))
        [answer] = self._netlink.ask(request)
        [self._family] = _U16.unpack(fields(answer)[_FAMILY_ID])

    def close(self) -> None:
        self._netlink.close()

    def make_key(self) -> None:
        # Any 32 bytes are a key, once the kernel has clamped them.
        self._set(attribute(_PRIVATE_KEY, os.urandom(32)) + attribute(_PORT, _U16.pack(self._port)))

    def keys(self) -> tuple[bytes | None, set[bytes]]:
        """Return its own public key, if it has one yet, and those of its peers."""
        request = _message(self._family, DUMP, _GET, attribute(_NAME, text(LINK)))
        parts = list(map(fields, self._netlink.ask(request)))
        peers = {peer[_PEER_KEY] for part in parts for peer in items(part.get(_PEERS, b""))}
        return parts[0].get(_PUBLIC_KEY), peers

    def remove(self, keys: Iterable[bytes]) -> None:
        self._set(nested(_PEERS, *(_peer(key, _REMOVE) for key in keys)))

    def put(self, peers: Iterable[Peer]) -> None:
        """One that is there already keeps its session."""
        self._set(nested(_PEERS, *map(self._packed, peers)))

    def greet(self, keys: Iterable[bytes]) -> None:
        """Start a handshake with each, as the kernel does when a peer's keepalive is turned on."""
        turns = (_peer(key, _KEEPALIVE_ON) + _peer(key, _KEEPALIVE_OFF) for key in keys)
        self._set(nested(_PEERS, *turns))

    def _packed(self, peer: Peer) -> bytes:
        allowed = (nested(0, _ONE_IPV4, attribute(_ADDRESS, one)) for one in peer.addresses)
        endpoint = attribute(_PEER_ENDPOINT, _socket_address(peer.endpoint, self._port))
        return _peer(peer.key, _REPLACE_ADDRESSES + endpoint + nested(_PEER_ADDRESSES, *allowed))

    def _set(self, changes: bytes) -> None:
        self._netlink.tell(_message(self._family, 0, _SET, attribute(_NAME, text(LINK)) + changes))


def _peer(key: bytes, settings: bytes) -> bytes:
    return nested(0, attribute(_PEER_KEY, key), settings)


def _socket_address(address: str, port: int) -> bytes:
    family, layout = (
        (socket.AF_INET6, "!H4x16s4x") if ":" in address else (socket.AF_INET, "!H4s8x")
    )
    return _U16.pack(family) + struct.pack(layout, port, socket.inet_pton(family, address))


def _message(family: int, flags: int, command: int, body: bytes) -> bytes:
    return message(family, flags, bytes([command, _VERSION, 0, 0]) + body)
