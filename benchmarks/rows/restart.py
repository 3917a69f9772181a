"""What the Domains that a node holds, or once held, cost it after a restart.

It prepares and unprepares a claim in each of 1,120 Domains, and restarts the agent. It also times
the first Prepare after a restart, with API requests delayed by 250 ms (median of 3).
"""

import os
from collections.abc import Iterator
from statistics import median

from benchmarks.client import in_parallel
from benchmarks.node import Node, hold
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared, mebibytes

_ROUND_TRIP = 0.25
_RESTARTS = 3


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    used, new = (_cost_after(server, sizes, many) for many in (sizes.past_domains, 0))
    yield Line(
        f"A restart after claims in {sizes.past_domains:,} Domains have gone",
        f"{used}; a new node has {new}",
    )
    times = (_first_prepare(server, sizes, many) for many in (sizes.claims, 0))
    name = (
        f"The first Prepare after a restart with {sizes.claims} Domains, 250 ms from the API server"
    )
    yield compared(name, *times, "with none", 2)


def _cost_after(server: Server, sizes: Sizes, many: int) -> str:
    with Node(server, sizes) as node:
        in_parallel(node.serve().cycle, node.claims(many, node.domains(many)))
        node.stop()
        node.serve()
        node.settle()
        descriptors = len(os.listdir(f"/proc/{node.agent.process.pid}/fd"))
        return f"{descriptors} descriptors and {mebibytes(node.private_bytes())} private"


def _first_prepare(server: Server, sizes: Sizes, many: int) -> float:
    with Node(server, sizes, observed=True) as node:
        hold(node.serve(), node.claims(many, node.domains(many)))
        [claim], times = node.claims(1), []
        node.relay.delay = _ROUND_TRIP * sizes.quiet_seconds
        for _ in range(min(_RESTARTS, sizes.rounds)):
            node.stop()
            node.launch()
            times.append(node.connect().cycle(claim))
        return median(times)
