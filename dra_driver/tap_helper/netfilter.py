"""Reads and changes a pod's nftables sets, counters and tracked connections.

The numbers are from the kernel's uapi/linux/netfilter headers.
"""

import errno
import socket
import struct
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import NamedTuple

from dra_driver.tap_helper.netlink import (
    CREATE,
    DUMP,
    Netlink,
    attribute,
    attributes,
    fields,
    items,
    message,
    nested,
    text,
)

_NETLINK_NETFILTER = 12
_BATCH_BEGIN, _BATCH_END = 16, 17
_GET_CONNECTIONS, _DELETE_CONNECTION = 0x101, 0x102
_NFTABLES = 10
_GET_RULES, _ADD_ELEMENTS, _GET_ELEMENTS, _DELETE_ELEMENTS = 0xA07, 0xA0C, 0xA0D, 0xA0E

# The types of attributes, each within the one that it is named after.
_TABLE, _SET, _ELEMENTS, _CHAIN, _EXPRESSIONS, _ITEM = 1, 2, 3, 2, 4, 1
_ELEMENT_KEY, _ELEMENT_TIMEOUT, _ELEMENT_EXPIRATION, _KEY_VALUE = 1, 4, 5, 1
_EXPRESSION_NAME, _EXPRESSION_DATA, _COUNTER_PACKETS = 1, 2, 2
_TUPLE_IP, _TUPLE_PROTOCOL, _IP_SOURCE, _IP_DESTINATION = 1, 2, 1, 2
_PROTOCOL_NUMBER, _PROTOCOL_DESTINATION_PORT = 1, 3

_SUBSYSTEM_HEADER = struct.Struct("!BxH")
_DESTINATION = struct.Struct("!IB3xH2x")  # nft pads each part of a key to four bytes
_MAX_ITEMS = 1024  # in one message, since an attribute holds 64 KiB

# The kernel goes through the whole node's table, for one caller at a time, while the others spin.
_SEARCHING_CONNECTIONS = threading.Lock()


class Destination(NamedTuple):
    address: int
    protocol: int
    port: int

    @property
    def key(self) -> bytes:
        """As `ip daddr . meta l4proto . th dport` looks it up."""
        return _DESTINATION.pack(*self)


class Element(NamedTuple):
    set_name: str
    key: bytes


class Netfilter:
    """It belongs to the namespace that it was made in, and to one thread at a time."""

    def __init__(self, table: str) -> None:
        self._table = attribute(_TABLE, text(table))
        self._netlink = Netlink(_NETLINK_NETFILTER, "netfilter")

    def close(self) -> None:
        self._netlink.close()

    def change_sets(
        self,
        *,
        flush: Iterable[str] = (),
        delete: Iterable[Element] = (),
        add: Iterable[tuple[Element, float | None]] = (),
    ) -> None:
        """Make all of these changes in this order, or none. An addition may have seconds."""
        messages = [self._about_set(_DELETE_ELEMENTS, 0, name) for name in flush]
        # Only one that is there can be deleted, and it may have expired.
        doomed = [_item(element, None) for element in delete]
        messages += self._about_items(_ADD_ELEMENTS, CREATE, doomed)
        messages += self._about_items(_DELETE_ELEMENTS, 0, doomed)
        messages += self._about_items(_ADD_ELEMENTS, CREATE, starmap(_item, add))
        begin, end = (_message(kind, 0, b"", _NFTABLES) for kind in (_BATCH_BEGIN, _BATCH_END))
        self._netlink.tell(b"".join([begin, *messages, end]))

    def newest(self, set_name: str) -> Destination | None:
        """Of a set whose elements all have the same timeout, return the one added last."""
        request = self._about_set(_GET_ELEMENTS, DUMP, set_name)
        found = [
            (element[_ELEMENT_EXPIRATION], fields(element[_ELEMENT_KEY])[_KEY_VALUE])
            for reply in self._netlink.ask(request)
            for element in items(fields(reply)[_ELEMENTS])
            if _ELEMENT_EXPIRATION in element
        ]
        return Destination(*_DESTINATION.unpack(max(found)[1])) if found else None

    def counted(self, chain: str) -> int:
        """Return the number of packets that the chain's counters have seen."""
        request = _message(_GET_RULES, DUMP, self._table + attribute(_CHAIN, text(chain)))
        return sum(
            int.from_bytes(fields(expression[_EXPRESSION_DATA])[_COUNTER_PACKETS])
            for rule in self._netlink.ask(request)
            for expression in items(fields(rule)[_EXPRESSIONS])
            if expression[_EXPRESSION_NAME] == text("counter")
        )

    def connections_from(self, source: bytes) -> Iterator[tuple[Destination, bytes]]:
        """Yield where each was opened to, before any translation, and its entry for `forget`."""
        with _SEARCHING_CONNECTIONS:
            entries = self._netlink.ask(_message(_GET_CONNECTIONS, DUMP, b""))
        for entry in entries:
            original = fields(next(attributes(entry))[1])
            addresses, protocol = fields(original[_TUPLE_IP]), fields(original[_TUPLE_PROTOCOL])
            if addresses[_IP_SOURCE] == source:
                port = protocol.get(_PROTOCOL_DESTINATION_PORT, b"")
                parts = addresses[_IP_DESTINATION], protocol[_PROTOCOL_NUMBER], port
                yield Destination(*map(int.from_bytes, parts)), entry

    def forget(self, entry: bytes) -> None:
        """The guest's next packet on this connection is then judged as if it were the first."""
        self._netlink.tell(_message(_DELETE_CONNECTION, 0, entry), ignoring=[errno.ENOENT])

    def _about_set(self, kind: int, flags: int, name: str, elements: bytes = b"") -> bytes:
        return _message(kind, flags, self._table + attribute(_SET, text(name)) + elements)

    def _about_items(
        self, kind: int, flags: int, with_sets: Iterable[tuple[str, bytes]]
    ) -> Iterator[bytes]:
        by_set = defaultdict(list)
        for name, item in with_sets:
            by_set[name].append(item)
        for name, listed in by_set.items():
            for first in range(0, len(listed), _MAX_ITEMS):
                packed = nested(_ELEMENTS, *listed[first : first + _MAX_ITEMS])
                yield self._about_set(kind, flags, name, packed)


def _item(element: Element, seconds: float | None) -> tuple[str, bytes]:
    parts = nested(_ELEMENT_KEY, attribute(_KEY_VALUE, element.key))
    if seconds is not None:
        milliseconds = int(max(seconds, 1) * 1000)  # With 0 it would stay for ever.
        parts += attribute(_ELEMENT_TIMEOUT, milliseconds.to_bytes(8))
    return element.set_name, nested(_ITEM, parts)


def _message(kind: int, flags: int, body: bytes, subsystem: int = 0) -> bytes:
    return message(kind, flags, _SUBSYSTEM_HEADER.pack(socket.AF_INET, subsystem) + body)
