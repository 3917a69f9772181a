"""A full node's claims, all at once, as after a reboot.

It sends 250 Prepares at once on one connection, and times until the last answer (median of 11).
"""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from benchmarks.node import Node
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared
from benchmarks.turns import in_turns
from dra_driver.model.errors import DriverError


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with Node(server, sizes) as node:
        sides = node.serve().cycle_at_once, node.serve_floor().cycle_at_once
        ours, base = in_turns(sides, [node.claims(sizes.claims)] * sizes.rounds)
    if errors := [error for burst in base for error in burst.errors]:
        raise DriverError(f"the floor failed: {errors[0]}")
    times = (median(burst.seconds for burst in side) for side in (ours, base))
    line = compared(f"{sizes.claims} Prepares at once", *times, "the floor", None)
    failed = sum(len(burst.errors) for burst in ours)
    yield replace(
        line,
        result=f"{line.result}; {failed} failed",
        target="none failed",
        met=not failed,
    )
