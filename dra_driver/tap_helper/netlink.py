"""Netlink messages, for the work that a guest waits for or that grows with a Domain.

`nft` takes milliseconds to start, and pyroute2 to encode a message. This takes microseconds.
"""

import os
import socket
import struct
from collections.abc import Container, Iterator
from contextlib import suppress

REPLACE, DUMP, CREATE, APPEND = 0x100, 0x300, 0x400, 0x800
_REQUEST, _NESTED = 0x1, 0x8000
_ERROR, _DONE = 2, 3
_SO_SNDBUFFORCE = 32
_HEADER = struct.Struct("=IHH8x")
_ATTRIBUTE = struct.Struct("=HH")
_SUBSYSTEM_HEADER_SIZE = 4  # in netfilter and in generic netlink


class Netlink:
    """It belongs to the namespace that it was made in, and to one thread at a time."""

    def __init__(self, protocol: int, name: str) -> None:
        self._name = name
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, 2**20)
        self._socket.setblocking(False)  # The kernel has answered by the time that `send` returns.

    def close(self) -> None:
        self._socket.close()

    def tell(self, messages: bytes, *, ignoring: Container[int] = ()) -> None:
        """The socket has room for the errors of about 200 messages."""
        for _ in self.ask(messages, ignoring):
            pass

    def ask(self, messages: bytes, ignoring: Container[int] = ()) -> Iterator[bytes]:
        """Send them now, and return the attributes of each answer."""
        with suppress(BlockingIOError):
            while self._socket.recv(1):  # Drop what a request that failed has left unread.
                pass
        self._socket.send(messages)
        return self._answers(ignoring)

    def _answers(self, ignoring: Container[int]) -> Iterator[bytes]:
        with suppress(BlockingIOError):
            while received := self._socket.recv(2**15):
                for kind, body in _messages(received):
                    if kind not in (_ERROR, _DONE):
                        yield body[_SUBSYSTEM_HEADER_SIZE:]
                    elif (number := -struct.unpack_from("=i", body)[0]) and number not in ignoring:
                        raise OSError(number, f"{self._name}: {os.strerror(number)}")


def message(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags) + body


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *parts: bytes) -> bytes:
    """They may have up to 64 KiB."""
    return attribute(kind | _NESTED, b"".join(parts))


def text(value: str) -> bytes:
    return value.encode() + b"\0"


def attributes(packed: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start < len(packed):
        length, kind = _ATTRIBUTE.unpack_from(packed, start)
        yield kind & ~_NESTED, packed[start + _ATTRIBUTE.size : start + length]
        start += length + -length % 4


def fields(packed: bytes) -> dict[int, bytes]:
    return dict(attributes(packed))


def items(packed: bytes) -> list[dict[int, bytes]]:
    return [fields(item) for _, item in attributes(packed)]


def _messages(received: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start < len(received):
        length, kind, _ = _HEADER.unpack_from(received, start)
        yield kind, received[start + _HEADER.size : start + length]
        start += length + -length % 4
