"""One Prepare at a time, by the agent and by the floor."""

from collections.abc import Iterator
from itertools import cycle, islice

from benchmarks.node import Node
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared, percentile
from benchmarks.turns import in_turns


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with Node(server, sizes) as node:
        sides = node.serve().cycle, node.serve_floor().cycle
        plain, seated = node.claims(sizes.claims), node.claims(sizes.claims, node.domains(1))
        in_turns(sides, plain)  # to warm up

        ours, base = in_turns(sides, islice(cycle(plain), sizes.prepares))
        for rank, most in ((50, 1.5), (99, 3)):
            times = percentile(ours, rank), percentile(base, rank)
            yield compared(f"Prepare, p{rank}", *times, "the floor", most)

        ours, base = in_turns(sides, seated)
        times = percentile(ours, 50), percentile(base, 50)
        yield compared("Prepare with a seat in a Domain too, p50", *times, "the floor", None)
