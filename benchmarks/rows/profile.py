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
        claims, cycles = node.claims(sizes.claims), [plugin.both_times for plugin in steps.values()]
        in_turns(cycles, claims)  # to warm up
        singly = in_turns(cycles, islice(cycle(claims), sizes.prepares // 2))
        prepares, unprepares = (
            [median(pair[n] for pair in side) for side in singly] for n in (0, 1)
        )
        bursts = [partial(_burst, plugin) for plugin in steps.values()]
        together = [*map(median, in_turns(bursts, [claims] * sizes.rounds))]
        floor, *_, agent = steps.values()
        sides = floor.cycle, node.serve_floor("async_floor", "twice").cycle, agent.cycle
        with_domain = [*map(median, in_turns(sides, node.claims(sizes.claims, node.domains(1))))]
    for step, name in enumerate(steps):
        yield Line(
            name,
            f"Prepare {_ratio(prepares, step)}; Unprepare {_ratio(unprepares, step)}; "
            f"{sizes.claims} at once {_ratio(together, step)}",
        )
    yield Line("With a Domain: two reads and two writes on asyncio", _ratio(with_domain, 1))
    yield Line("With a Domain: the agent", _ratio(with_domain, 2))


def _ratio(times: list[float], step: int) -> str:
    return f"{duration(times[step])} ({times[step] / times[0]:.2f})"


def _burst(plugin: Plugin, claims: list[Json]) -> float:
    burst = plugin.cycle_at_once(claims)
    if burst.errors:
        raise DriverError(burst.errors[0])
    return burst.seconds
