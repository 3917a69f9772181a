"""A full node on which nothing happens."""

import time
from collections.abc import Iterator

from benchmarks.node import Node, hold
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line
from dra_driver.config.schema import DriverConfig


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with Node(server, sizes, observed=True) as node:
        hold(node.serve(), node.claims(sizes.claims, node.domains(sizes.domains)))
        node.settle()
        earlier, start = len(node.requests()), node.cpu_seconds()
        time.sleep(sizes.idle_seconds)
        waiting = node.cpu_seconds() - start
        node.clean_up()
        cleaning = node.cpu_seconds() - start - waiting
        writes = sum(request.writes for request in node.requests()[earlier:])
    # A cleanup is too rare to wait for, so one is asked for, and spread over its interval.
    cleanups = cleaning / DriverConfig().cleanup_interval
    share = waiting / sizes.idle_seconds + cleanups
    yield Line(
        f"Idle, with {sizes.claims} claims in {sizes.domains} Domains",
        f"{writes} API writes; {share:.2%} of a core, with {cleanups:.2%} for cleanup",
        "no writes; under 0.5%",
        not writes and share < 0.005,
    )
