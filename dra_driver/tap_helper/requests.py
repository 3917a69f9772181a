"""What the hook sends: the tap's alias, four descriptors, and then the files that it is asked for.

The hook reads those because the helper can't see the node's paths. See hook/tap-hook.c.
"""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import msgspec

from dra_driver.kinds.tap.helper_files import TapId
from dra_driver.kinds.tap.oci_state import MAX_STATE_BYTES, OciState
from dra_driver.model.errors import ClaimError

OK = b"ok"
_DESCRIPTORS = 4
_STATE = "/proc/self/fd/0"  # the hook's standard input
_MAX_CONFIG_BYTES = 16 * 2**20  # It has the container's variables, of which Linux allows 6 MiB.
_MAX_TEXT_BYTES = 2**16
_LENGTH = struct.Struct("I")


@dataclass(frozen=True)
class Request:
    tap: TapId
    pod_network: int
    node_network: int
    tun: int  # /dev/net/tun, which the hook opened inside the pod's network namespace
    gid_map: int
    resolv_conf: str  # the text of the container's /etc/resolv.conf, which the pod may have chosen
    hosts: str = ""  # and that of its /etc/hosts
    pod_name: str | None = None
    pod_uids: frozenset[str] = frozenset()  # the runtime's word, and any that the pod has added

    @property
    def is_node_network(self) -> bool:
        return os.path.sameopenfile(self.pod_network, self.node_network)

    def gid_on_node(self, gid: int) -> int:
        """A pod with `hostUsers: false` has other ids on the node than in its containers."""
        for line in _read(self.gid_map).splitlines():
            inside, outside, count = map(int, line.split())
            if inside <= gid < inside + count:
                return outside + gid - inside
        raise ClaimError(f"the pod's user namespace lacks group {gid}: have kinds.tap.gid lowered")


class _Mount(msgspec.Struct):
    destination: str
    source: str = ""


class _BundleConfig(msgspec.Struct):
    mounts: list[_Mount] = []


def _read(descriptor: int) -> str:
    return os.pread(descriptor, _MAX_TEXT_BYTES, 0).decode(errors="replace")


@contextmanager
def received(connection: socket.socket) -> Iterator[Request | None]:
    """Yield the request, or None if the caller only checked that the helper listens.

    Its descriptors are closed afterwards, since they would keep the pod's namespace alive.
    """
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    if struct.unpack("3i", credentials)[1] != 0:
        raise ClaimError("only root may ask for a tap")
    message, descriptors, _, _ = socket.recv_fds(connection, 512, _DESCRIPTORS + 1)
    with ExitStack() as stack:
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        yield _request(connection, message, descriptors) if message else None


def _request(hook: socket.socket, alias: bytes, descriptors: list[int]) -> Request:
    tap = TapId.from_alias(alias.decode(errors="replace"))
    if tap is None or len(descriptors) < _DESCRIPTORS:
        raise ClaimError("the helper can't read the hook's request: restart the helper's pod")
    pod_network, node_network, tun, gid_map, *more = descriptors
    if more:  # The last release's hook, which has waited through the upgrade, sends resolv.conf.
        return Request(tap, pod_network, node_network, tun, gid_map, _read(more[0]))
    state = OciState.parse(_fetch(hook, _STATE, MAX_STATE_BYTES))
    if state is None:
        raise ClaimError("the container runtime gave the hook no bundle: use runc or crun")
    resolv_conf, hosts = _mounted(hook, state.bundle, "/etc/resolv.conf", "/etc/hosts")
    pod_name = state.container.pod if state.container else None
    about_pod = resolv_conf, hosts, pod_name, state.pod_uids
    return Request(tap, pod_network, node_network, tun, gid_map, *about_pod)


def _mounted(hook: socket.socket, bundle: str, *paths: str) -> list[str]:
    """Return the text of the file that the container has mounted at each path, if there is one."""
    path = os.path.join(bundle, "config.json")
    try:
        config = msgspec.json.decode(_fetch(hook, path, _MAX_CONFIG_BYTES), type=_BundleConfig)
    except ValueError:
        raise ClaimError(
            f"{path} is missing, invalid or above {_MAX_CONFIG_BYTES >> 20} MiB: give the "
            "container fewer variables, or read the container runtime's log"
        ) from None
    sources = {  # A later mount covers an earlier one.
        os.path.normpath(f"/{mount.destination.lstrip('/')}"): os.path.join(bundle, mount.source)
        for mount in config.mounts
    }
    read = (_fetch(hook, sources[one], _MAX_TEXT_BYTES) if one in sources else b"" for one in paths)
    return [content.decode(errors="replace") for content in read]


def _fetch(hook: socket.socket, path: str, limit: int) -> bytes:
    """Return the start of a file on the node, or nothing unless it is a regular one."""
    try:
        hook.sendall(f"{limit} {path}\0".encode())
        with hook.makefile("rb") as stream:
            header = stream.read(_LENGTH.size)
            if len(header) < _LENGTH.size:
                raise ConnectionError("the hook has gone")
            [length] = _LENGTH.unpack(header)
            return stream.read(min(length, limit))
    except TimeoutError:
        raise ClaimError(f"reading {path} takes too long: check the volume that has it") from None
