"""A large Domain forming, and one a quarter of its size, as one member's node sees it.

It creates the members' pods, claims and addresses as fast as possible, with the real controller and
one agent. It times from the first pod until the node has the `ready` file (median of 5).
Nearly all of that time is the creating. The driver adds only the time after the last address.
"""

import json
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import astuple, dataclass
from ipaddress import ip_address
from pathlib import Path
from statistics import median

from benchmarks.client import in_parallel
from benchmarks.node import Node, pod_environ
from benchmarks.relay import Relay
from benchmarks.server import Request, Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, duration
from dra_driver.testing.node import wait_for
from tests.support.members import give_address, member
from tests.support.rig import uid

_FACTOR = 4
_TIMEOUT = 300


@dataclass(frozen=True)
class Formed:
    seconds: float
    writes: float
    received: float
    after_last_address: float  # seconds


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    fewer = sizes.members // _FACTOR
    turns = [_form(server, sizes, size) for size in (fewer, sizes.members) * sizes.formings]
    small, large = _medians(turns[::2]), _medians(turns[1::2])
    name = f"A {sizes.members:,}-member Domain forming"
    yield Line(
        name,
        f"{duration(large.seconds)} and {large.writes} status writes; "
        f"with {fewer}, {duration(small.seconds)} and {small.writes}",
        f"each at most {_FACTOR} times",
        large.seconds <= _FACTOR * small.seconds and large.writes <= _FACTOR * small.writes,
    )
    yield Line(
        "Of that, from its last address until it is ready",
        f"{duration(large.after_last_address)}; with {fewer}, {duration(small.after_last_address)}",
    )
    yield Line(
        "What each of its nodes receives meanwhile",
        f"{large.received / 1e6:.2f} MB; with {fewer} members, {small.received / 1e6:.2f} MB",
    )


def _medians(runs: list[Formed]) -> Formed:
    return Formed(*map(median, zip(*map(astuple, runs), strict=True)))


def _form(server: Server, sizes: Sizes, size: int) -> Formed:
    """Pods come as fast as the API server takes them. As on a node, addresses follow indexes."""
    with Node(server, sizes, observed=True) as node, closing(Relay(server.port)) as relay:
        account = f"{node.name}-controller"
        environ = pod_environ(server, account, relay)
        controller = node.start("controller", f"--namespace={node.namespace}", environ=environ)
        plugin = node.serve()
        controller.wait_for_log("watching")
        domain = node.domain("lab", size=size)
        earlier, started = node.relay.received, time.perf_counter()

        first = member(node, domain, "member-0")
        plugin.prepare(first[1])
        directory = node.state / "claims" / uid(first[1]) / "lab"
        rest = in_parallel(lambda n: member(node, domain, f"member-{n}"), range(1, size))
        wait_for("every index", lambda: _peers(directory) == size, _TIMEOUT)
        addresses = {str(ip_address("10.0.0.1") + n): one for n, one in enumerate([first, *rest])}
        in_parallel(lambda address: give_address(node, addresses[address][0], address), addresses)
        addressed = time.perf_counter()
        wait_for("the Domain to be ready", (directory / "ready").exists, _TIMEOUT)

        ready = time.perf_counter()
        writes = server.requests(account).count(Request("patch", "domains/status"))
        return Formed(ready - started, writes, node.relay.received - earlier, ready - addressed)


def _peers(directory: Path) -> int | None:
    with suppress(FileNotFoundError):  # a reader can lose the race with an update
        return len(json.loads((directory / "peers.json").read_bytes()))
    return None
