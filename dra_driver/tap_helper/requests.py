"""What the hook sends: the tap's alias, and five descriptors. See hook/tap-hook.c."""

import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address

from dra_driver.kinds.tap.helper_files import TapId
from dra_driver.model.errors import ClaimError

OK = b"ok"
_DESCRIPTORS = 5
_MAX_RESOLVERS = 3  # as in the C library, and in a pod's dnsConfig


@dataclass(frozen=True)
class Request:
    tap: TapId
    pod_network: int
    node_network: int
    tun: int  # /dev/net/tun, which the hook opened inside the pod's network namespace
    gid_map: int
    resolv_conf: int

    @property
    def is_node_network(self) -> bool:
        return os.path.sameopenfile(self.pod_network, self.node_network)

    def resolvers(self) -> list[IPv4Address]:
        """Return the pod's DNS servers that a guest's packets can be routed to."""
        servers = []
        with suppress(OSError):  # a pod may mount anything in that file's place
            for text in re.findall(r"(?m)^nameserver\s+(\S+)", _read(self.resolv_conf)):
                with suppress(ValueError):
                    servers.append(IPv4Address(text))
        return [server for server in servers if not server.is_loopback][:_MAX_RESOLVERS]

    def gid_on_node(self, gid: int) -> int:
        """A pod with `hostUsers: false` has other ids on the node than in its containers."""
        for line in _read(self.gid_map).splitlines():
            inside, outside, count = map(int, line.split())
            if inside <= gid < inside + count:
                return outside + gid - inside
        raise ClaimError(f"the pod's user namespace lacks group {gid}: have kinds.tap.gid lowered")


def _read(descriptor: int) -> str:
    return os.pread(descriptor, 2**16, 0).decode(errors="replace")


@contextmanager
def received(connection: socket.socket) -> Iterator[Request | None]:
    """Yield the request, or None if the caller only checked that the helper listens.

    Its descriptors are closed afterwards, since they would keep the pod's namespace alive.
    """
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    if struct.unpack("3i", credentials)[1] != 0:
        raise ClaimError("only root may ask for a tap")
    message, descriptors, _, _ = socket.recv_fds(connection, 512, _DESCRIPTORS)
    with ExitStack() as stack:
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        tap = TapId.from_alias(message.decode(errors="replace"))
        if message and (tap is None or len(descriptors) != _DESCRIPTORS):
            raise ClaimError("the helper can't read the hook's request: restart the helper's pod")
        yield Request(tap, *descriptors) if tap else None
