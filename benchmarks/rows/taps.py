"""The real hook and helper, on network namespaces that stand for pods and their guests.

A VMM's cost would hide the tap's. Throughput is the median of 11 one-second streams. The 64 members
share one node, and timing starts when the Domain's status is written.
"""

import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, duration, mebibytes
from benchmarks.turns import in_turns
from benchmarks.usage import private_bytes
from dra_driver.testing.node import wait_for
from tests.network.hosts import Namespace, Pod, arrives, attach
from tests.network.node import TapNode, build_hook

_MAX_MEMORY = 48 * 2**20
_MIN_SHARE = 0.9
_MAX_DELAY = 2.0
_GATEWAY, _GUEST, _MTU = "203.0.113.1", "203.0.113.2", 1280
_GATEWAY_MAC, _GUEST_MAC = "06:00:cb:00:71:01", "06:00:cb:00:71:02"
_MASQUERADE = f"""table ip nat {{
  chain out {{ type nat hook postrouting priority 100; ip saddr {_GUEST} masquerade; }}
}}"""


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    if os.geteuid() != 0 or not all(map(shutil.which, ("cc", "nft", "tc"))):
        yield Line("Taps", "not measured: it needs root, cc, nft and tc")
        return
    with tempfile.TemporaryDirectory() as directory:
        hook = build_hook(Path(directory))
        for part in (_throughput, _memory, _new_member):
            node = TapNode(server.admin, hook)
            try:
                yield from list(part(node, sizes))
            finally:
                node.close(print_logs=False)


def _throughput(node: TapNode, sizes: Sizes) -> Iterator[Line]:
    ours, by_hand, target = node.pod(), node.pod(), node.pod()
    container = node.rig.run_claim(node.claim(egress={"allow": [{"cidr": target.address}]}))
    node.start_container(ours, container)
    by_hand.ip(
        f"tuntap add tap0 mode tap group {min(container.groups)}",
        f"addr add {_GATEWAY}/24 dev tap0",
        f"link set tap0 mtu {_MTU} up",
    )
    by_hand.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
    by_hand.run("nft", "-f", "-", stdin=_MASQUERADE)
    with ExitStack() as stack:
        guests = [_wired_guest(node, pod, container.groups, stack) for pod in (ours, by_hand)]
        sides = [partial(_send, guest, target, sizes.stream_seconds) for guest in guests]
        rate, base = map(median, in_turns(sides, range(sizes.rounds)))
        result = _rates(rate, base)
        name = "TCP from a tap to another pod"
        yield Line(name, result, f"at least {_MIN_SHARE} times", rate >= _MIN_SHARE * base)
        for guest in guests:
            guest.ip("link set eth0 gso_max_segs 1")
        rates = map(median, in_turns(sides, range(sizes.rounds)))
        yield Line("The same, from a guest with no segmentation offload", _rates(*rates))


def _rates(rate: float, base: float) -> str:
    return f"{rate / 1e9:.2f} Gbit/s, {rate / base:.2f} times a tap made by hand ({base / 1e9:.2f})"


def _wired_guest(node: TapNode, pod: Pod, groups: list[int], stack: ExitStack) -> Namespace:
    """The kernel passes its frames to the tap, since a VMM's own cost would hide the rules'."""
    guest = stack.enter_context(closing(Namespace(node.netns_dir)))
    stack.callback(os.close, attach(pod, "tap0", groups))  # which gives the tap its carrier
    pod.ip(
        f"link add wire type veth peer eth0 netns {guest.path}",
        # With another MAC than the tap's, the kernel would take the frames for another host's.
        *(f"link set {name} address {_GATEWAY_MAC} up" for name in ("wire", "tap0")),
    )
    guest.ip(
        f"link set eth0 address {_GUEST_MAC} mtu {_MTU} up",
        f"addr add {_GUEST}/24 dev eth0",
        f"route add default via {_GATEWAY}",
    )
    redirect = "protocol all u32 match u32 0 0 action mirred"
    commands = (
        "qdisc add dev wire clsact",
        "qdisc add dev tap0 clsact",
        f"filter add dev wire ingress {redirect} ingress redirect dev tap0",
        f"filter add dev tap0 egress {redirect} egress redirect dev wire",
    )
    pod.run("tc", "-batch", "-", stdin="\n".join(commands) + "\n")
    return guest


def _send(guest: Namespace, target: Pod, seconds: float, _: int) -> float:
    """Return the bits that arrive in a second."""
    listener, block = target.tcp_server(), bytes(2**20)
    sender = guest.connect(target.address, listener.getsockname()[1])
    with ThreadPoolExecutor(1) as pool, listener.accept()[0] as receiver:
        started, received = time.perf_counter(), pool.submit(_drain, receiver)
        while time.perf_counter() - started < seconds:
            sender.sendall(block)
        sender.close()
        return 8 * received.result() / (time.perf_counter() - started)


def _drain(receiver: socket.socket) -> int:
    return sum(iter(partial(receiver.recv_into, bytearray(2**20)), 0))


def _memory(node: TapNode, sizes: Sizes) -> Iterator[Line]:
    for _ in range(sizes.taps):
        node.start_container(node.pod(), node.rig.run_claim(node.claim()))
    used = private_bytes(node.helper.process.pid)
    name = f"The tap helper's private memory with {sizes.taps} taps"
    yield Line(name, mebibytes(used), f"under {mebibytes(_MAX_MEMORY)}", used < _MAX_MEMORY)


def _new_member(node: TapNode, sizes: Sizes) -> Iterator[Line]:
    """All members are on one node, so one helper has every tunnel to update."""
    segment = node.segment()
    guests = [segment.join(index)[1] for index in range(sizes.guests - 1)]
    last = len(guests)
    _, newcomer = segment.start(last, segment.prepare(last))
    newcomer.ip("ntable change name arp_cache dev eth0 retrans 50")
    sender, listeners = newcomer.udp(), [guest.udp(guest.address) for guest in guests]
    time.sleep(sizes.quiet_seconds)
    started = time.perf_counter()
    segment.publish()
    for listener in reversed(listeners):
        wait_for("the new member's datagram", partial(arrives, sender, listener, within=0.05))
    seconds = time.perf_counter() - started
    name = f"A new member of a Domain of {sizes.guests} reaches every other guest"
    yield Line(name, duration(seconds), f"within {_MAX_DELAY:g} s", seconds <= _MAX_DELAY)
