"""A tap's throughput, and the helper's memory.

Throughput is the median of 11 one-second streams. For memory, each guest has asked for its address
and a name, and has been refused a connection. At the worst, each has 1,000 rules of its own, and
has learned as many addresses as are kept.
"""

import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks.floods import discover
from benchmarks.lookups import KNOWN, coredns, fresh
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.streams import rates, send
from benchmarks.table import Line, mebibytes
from benchmarks.tap_node import GATEWAY, GUEST, MTU, WiredNode, allowed_memory, on_new_nodes, only
from benchmarks.turns import in_turns
from benchmarks.usage import cpu_seconds
from dra_driver.model.errors import DriverError
from tests.network.hosts import OTHER_SERVER, SERVER, Namespace, connects
from tests.network.name_server import resolve

_MIN_SHARE = 0.9
_MASQUERADE = f"""table ip nat {{
  chain out {{ type nat hook postrouting priority 100; ip saddr {GUEST} masquerade; }}
}}"""


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    return on_new_nodes("Taps", server.admin, sizes, _throughput, _memory, _most_memory)


def _throughput(node: WiredNode, sizes: Sizes) -> Iterator[Line]:
    by_hand, target = node.pod(), node.pod()
    ours = node.wired_vm(node.domain(egress=only({"cidr": target.address}, among=sizes.rules)))
    groups = ours.container.groups
    by_hand.ip(
        f"tuntap add tap0 mode tap group {min(groups)}",
        f"addr add {GATEWAY}/24 dev tap0",
        f"link set tap0 mtu {MTU} up",
    )
    by_hand.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
    by_hand.run("nft", "-f", "-", stdin=_MASQUERADE)
    guests = ours.guest, node.wire(by_hand, ours.container)
    sides = [partial(send, guest, target, target.address, sizes.stream_seconds) for guest in guests]
    rate, base = map(median, in_turns(sides, range(sizes.rounds)))
    name = f"TCP to another pod, through a tap with {sizes.rules:,} `allow` rules"
    yield Line(name, _rates(rate, base), f"at least {_MIN_SHARE} times", rate >= _MIN_SHARE * base)
    for guest in guests:
        guest.ip("link set eth0 gso_max_segs 1")
    unsegmented = map(median, in_turns(sides, range(sizes.rounds)))
    yield Line("The same, from a guest with no segmentation offload", _rates(*unsegmented))


def _rates(rate: float, base: float) -> str:
    return rates(rate, base, "a tap made by hand")


def _memory(node: WiredNode, sizes: Sizes) -> Iterator[Line]:
    node.helper.wait_for_log("ready to make taps")
    yield _memory_line("Private memory of all the tap processes, with no tap", node, 0)
    with coredns(node):
        for _ in range(sizes.taps):
            _use(node, node.wired_vm(node.domain(egress=only({"name": KNOWN}))).guest)
    time.sleep(2 * sizes.quiet_seconds)
    yield _memory_line(f"The same, with {sizes.taps} taps in use", node, sizes.taps)
    processes = node.tap_processes()
    before = sum(map(cpu_seconds, processes))
    time.sleep(sizes.tap_idle_seconds)
    share = (sum(map(cpu_seconds, processes)) - before) / sizes.tap_idle_seconds
    yield Line("Their processor time while those guests are idle", f"{share:.2%} of a core")


def _most_memory(node: WiredNode, sizes: Sizes) -> Iterator[Line]:
    with coredns(node):
        guests = []
        for variant in range(sizes.taps):
            egress = only({"name": "*.example"}, among=sizes.rules, variant=variant)
            guests.append(node.wired_vm(node.domain(egress=egress)).guest)
        for number in range(sizes.large_answers):
            for guest in guests:
                if len(resolve(guest, fresh("many", number), GATEWAY, tcp=True)) != 256:
                    raise DriverError("a guest did not get all of a name's addresses")
        for guest in guests:
            _use(node, guest)
    time.sleep(2 * sizes.quiet_seconds)
    name = f"Their memory if each guest has {sizes.rules:,} rules and has learned all that it may"
    yield _memory_line(name, node, sizes.taps)


def _use(node: WiredNode, guest: Namespace) -> None:
    client = guest.udp(port=68)
    client.sendto(discover(), (GATEWAY, 67))
    client.recv(1500)
    resolve(guest, KNOWN, GATEWAY)
    if [connects(guest, node.network, to) for to in (SERVER, OTHER_SERVER)] != [True, False]:
        raise DriverError(f"a guest does not reach {KNOWN}, or reaches more")


def _memory_line(name: str, node: WiredNode, taps: int) -> Line:
    used, limit = node.tap_memory(), allowed_memory(taps)
    return Line(name, mebibytes(used), f"under {mebibytes(limit)}", used < limit)
