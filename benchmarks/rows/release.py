"""This checkout against the last release, so that a redesign can't cost speed or memory unseen."""

import tempfile
from collections.abc import Iterator
from itertools import cycle, islice

from benchmarks.node import Node, hold
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared, mebibytes, percentile
from benchmarks.turns import in_turns
from tests.support.releases import LAST_RELEASE, released_program

_MOST = 1.1
_THE_RELEASE = f"release {LAST_RELEASE}"


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with (
        tempfile.TemporaryDirectory() as tree,
        Node(server, sizes) as today,
        Node(server, sizes) as released,
    ):
        released.program = released_program(tree, "benchmarks.in_pod")
        nodes = today, released
        for node in nodes:  # An agent that has had to compile its modules uses more memory.
            node.serve()
            node.stop()
        plugins = [node.serve() for node in nodes]
        domains = [node.domains(sizes.domains) for node in nodes]
        plain = [node.claims(sizes.claims) for node in nodes]
        joining = [node.claims(sizes.claims, own) for node, own in zip(nodes, domains, strict=True)]
        sides = [lambda pair, n=n: plugins[n].both_times(pair[n])[0] for n in (0, 1)]

        for name, claims in {"Prepare": plain, "Prepare with a Domain": joining}.items():
            pairs = list(zip(*claims, strict=True))
            in_turns(sides, pairs)  # to warm up
            times = in_turns(sides, islice(cycle(pairs), sizes.prepares))
            yield compared(
                f"{name}, p50", *(percentile(one, 50) for one in times), _THE_RELEASE, _MOST
            )

        for node, plugin, claims in zip(nodes, plugins, joining, strict=True):
            hold(plugin, claims)
            node.clean_up()
        ours, base = (node.private_bytes() for node in nodes)
    yield Line(
        f"Private memory with {sizes.claims} claims in {sizes.domains} Domains",
        f"{mebibytes(ours)}, {ours / base:.2f} times {_THE_RELEASE} ({mebibytes(base)})",
        f"at most {_MOST} times",
        ours <= _MOST * base,
    )
