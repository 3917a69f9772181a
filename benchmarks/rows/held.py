"""Prepare on two nodes, of which one holds many claims.

It compares an agent that holds 2,000 claims with an agent that holds one (median of 2,000).
"""

from collections.abc import Callable, Iterator
from statistics import median

from benchmarks.node import Node, hold
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared
from benchmarks.turns import in_turns


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with Node(server, sizes) as full, Node(server, sizes) as empty:
        sides = _holding(full, sizes.many_claims, sizes), _holding(empty, 1, sizes)
        in_turns(sides, range(sizes.claims))  # to warm up
        times = map(median, in_turns(sides, range(sizes.prepares)))
    yield compared(f"Prepare with {sizes.many_claims:,} claims held", *times, "with one", 1.2)


def _holding(node: Node, held: int, sizes: Sizes) -> Callable[[int], float]:
    plugin = node.serve()
    hold(plugin, node.claims(held))
    timed = node.claims(sizes.claims)
    return lambda number: plugin.cycle(timed[number % len(timed)])
