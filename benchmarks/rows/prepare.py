"""One Prepare at a time, by the agent and by the floor.

It prepares and unprepares a hypervisor claim 2,000 times in sequence. It then times 250 claims that
also join a Domain.
"""

from collections.abc import Iterator
from itertools import cycle, islice

from benchmarks.node import Node
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared, percentile
from benchmarks.turns import in_turns


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with Node(server, sizes) as node:
        sides = node.serve().both_times, node.serve_floor().both_times
        plain, with_domain = node.claims(sizes.claims), node.claims(sizes.claims, node.domains(1))
        in_turns(sides, plain)  # to warm up

        times = in_turns(sides, islice(cycle(plain), sizes.prepares))
        prepares, unprepares = ([[pair[n] for pair in side] for side in times] for n in (0, 1))
        yield _line("Prepare", prepares, 50)
        yield _line("Prepare", prepares, 99, 3)
        yield _line("Unprepare", unprepares, 50)

        prepares = [[pair[0] for pair in side] for side in in_turns(sides, with_domain)]
        yield _line("Prepare with a Domain", prepares, 50)


def _line(call: str, sides: list[list[float]], rank: int, most: float | None = None) -> Line:
    ours, base = (percentile(times, rank) for times in sides)
    return compared(f"{call}, p{rank}", ours, base, "the floor", most)
