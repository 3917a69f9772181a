"""A full node inside a memory limit; growth over many cycles; and the cost of many Domains.

It runs a start, 250 concurrent Prepares, 250 Prepare and Unprepare cycles and a cleanup under a
memory limit, without swap. Growth is measured without the limit, on new claims, a quarter of which
join a Domain. It compares the medians of the first and last five readings, taken every 1,000
cycles.

Linux charges a page of code to the cgroup that first reads it, so the agent gets uncached copies of
Python and its libraries, about 20 MiB of which it maps.
"""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks.cgroup import Cgroup, NoCgroupError
from benchmarks.client import in_parallel
from benchmarks.node import Node, hold
from benchmarks.plugin import Plugin
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, duration, mebibytes
from dra_driver.model.names import Json

_LIMIT = 72 * 2**20
_STAGES = 20
_AT_EACH_END = 5  # one reading can be 2 MiB high, and the next as before
_NOISE = 2**19  # a leak of 33 bytes in each of the 16,000 cycles between the medians is more


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    name = f"Memory, with {sizes.claims} claims in {sizes.domains} Domains"
    target = f"runs inside {_LIMIT >> 20}Mi"
    try:
        with Cgroup(_LIMIT) as cgroup:
            # An agent that is killed fails the row.
            yield Line(name, _inside(cgroup, server, sizes), target, met=True)
    except NoCgroupError as why:
        yield Line(name, f"not measured, for want of a cgroup: {why}", target)
    yield _growth(server, sizes)
    yield _many_domains(server, sizes)


def _inside(cgroup: Cgroup, server: Server, sizes: Sizes) -> str:
    with Node(server, sizes) as node:
        domains = node.domains(sizes.domains)
        claims = node.claims(sizes.claims, domains)
        node.serve()
        node.program = [*cgroup.command_prefix(like=node.agent.process.pid), *node.program]
        node.stop()
        plugin, started = node.serve(), time.perf_counter()
        hold(plugin, claims)
        filling = time.perf_counter() - started
        _churn(node, plugin, domains, sizes.claims)
        node.clean_up()
        private = mebibytes(node.private_bytes())
        return f"{private} private; inside the limit, it prepared them all in {duration(filling)}"


def _growth(server: Server, sizes: Sizes) -> Line:
    with Node(server, sizes) as node:
        plugin, domains = node.serve(), node.domains(sizes.domains)
        hold(plugin, node.claims(sizes.claims, domains))
        readings = []
        for _ in range(1 + _STAGES):  # the first warms up
            _churn(node, plugin, domains, sizes.cycles // _STAGES)
            readings.append(node.private_bytes())
    growth = median(readings[-_AT_EACH_END:]) - median(readings[:_AT_EACH_END])
    return Line(
        f"Growth over {sizes.cycles:,} Prepare and Unprepare cycles",
        f"{growth / 2**20:+.2f} MiB; "
        f"the first reading was {mebibytes(readings[0])} and the last {mebibytes(readings[-1])}",
        f"none: under {mebibytes(_NOISE)}",
        growth < _NOISE,
    )


def _churn(node: Node, plugin: Plugin, domains: list[Json], cycles: int) -> None:
    """With new claims, or what is kept by UID would not show. A quarter have a slot."""
    with_domain = node.claims(cycles // 4, domains)
    in_parallel(plugin.cycle, [*with_domain, *node.claims(cycles - len(with_domain))])


def _many_domains(server: Server, sizes: Sizes) -> Line:
    with Node(server, sizes) as node:
        plugin = node.serve()
        node.settle()
        empty = node.private_bytes()
        hold(plugin, node.claims(sizes.claims, node.domains(sizes.claims)))
        node.settle()
        return Line(
            f"Memory with no claim, and with {sizes.claims} in as many Domains",
            f"{mebibytes(empty)} and {mebibytes(node.private_bytes())} private",
        )
