"""A full node on which nothing happens.

It measures CPU time over 10 minutes, which include one cleanup and the renewal of every watch. It
counts writes in the API server's audit log.
"""

import time
from collections.abc import Iterator

from benchmarks.node import Node, hold
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with Node(server, sizes, observed=True) as node:
        hold(node.serve(), node.claims(sizes.claims, node.domains(sizes.domains)))
        node.settle()
        earlier, cleaned, used = len(node.requests()), node.cleanups(), node.cpu_seconds()
        time.sleep(sizes.idle_seconds)
        share = (node.cpu_seconds() - used) / sizes.idle_seconds
        cleanups = node.cleanups() - cleaned
        writes = sum(request.writes for request in node.requests()[earlier:])
    yield Line(
        f"Idle, with {sizes.claims} claims in {sizes.domains} Domains",
        f"{writes} API writes; {share:.2%} of a core; cleanups meanwhile: {cleanups}",
        "no writes; under 0.5%",
        not writes and share < 0.005,
    )
