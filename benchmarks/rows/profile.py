"""Where a Prepare's time goes: from the floor to the agent, adding one thing at each step."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from statistics import median

from benchmarks.node import Node
from benchmarks.plugin import Plugin
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, duration
from benchmarks.turns import in_turns
from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with Node(server, sizes) as node:
        steps = {
            "The floor": node.serve_floor(),
            "And a rename, and an fsync of the directory": node.serve_floor("floor", "atomic"),
            "And asyncio, aiohttp and a thread for the disk": node.serve_floor("async_floor"),
            "The agent: and checks, a lock, a CDI spec, a log line and metrics": node.serve(),
        }
        claims, cycles = node.claims(sizes.claims), [plugin.cycle for plugin in steps.values()]
        in_turns(cycles, claims)  # to warm up
        singly = [*map(median, in_turns(cycles, islice(cycle(claims), sizes.prepares)))]
        bursts = [partial(_burst, plugin) for plugin in steps.values()]
        together = [*map(median, in_turns(bursts, [claims] * sizes.rounds))]
    for name, one, many in zip(steps, singly, together, strict=True):
        yield Line(
            name,
            f"p50 {duration(one)} ({one / singly[0]:.2f}); "
            f"{sizes.claims} at once {duration(many)} ({many / together[0]:.2f})",
        )


def _burst(plugin: Plugin, claims: list[Json]) -> float:
    burst = plugin.cycle_at_once(claims)
    if burst.errors:
        raise DriverError(burst.errors[0])
    return burst.seconds
