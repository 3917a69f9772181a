"""The same day in the life of two nodes: one in an empty cluster, and one among many Domains.

It counts a node's requests while it starts, joins three Domains, sees them edited, cleans up and
unprepares. A tenth of the other Domains change meanwhile. Requests must be equal, and received
bytes within 2%. Publishing slices is not counted.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.client import in_parallel
from benchmarks.node import Node
from benchmarks.server import Request, Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line
from dra_driver.kube.resources import DOMAINS, SLICES
from dra_driver.model.names import Json

_OWN_DOMAINS = 3
_MAX_BYTES = 1.02  # resource versions get longer, and a watch may get a bookmark


@dataclass(frozen=True)
class Traffic:
    requests: Counter[Request]
    received: int

    def __str__(self) -> str:
        return f"{self.requests.total()} requests and {self.received / 1000:.1f} kB"


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    alone, among = _traffic(server, sizes, 0), _traffic(server, sizes, sizes.foreign_domains)
    yield Line(
        f"A node's API traffic with {sizes.foreign_domains:,} Domains that it doesn't hold",
        f"{among}; with none, {alone}",
        "the same",
        among.requests == alone.requests and among.received <= _MAX_BYTES * alone.received,
    )


def _traffic(server: Server, sizes: Sizes, foreign: int) -> Traffic:
    """The foreign Domains are in the node's own namespace, and a tenth of them change."""
    with Node(server, sizes, observed=True) as node:
        others = in_parallel(lambda number: node.domain(f"other-{number}"), range(foreign))
        domains = node.domains(_OWN_DOMAINS)
        claims = node.claims(_OWN_DOMAINS, domains)
        plugin = node.serve()
        node.settle()
        publishing = node.relay.received
        for claim in claims:
            plugin.prepare(claim)
            node.settle()  # or the number of connections would vary
        _edit(server, [*domains, *others[::10]])
        node.clean_up()
        for claim in claims:
            plugin.unprepare(claim)
        node.settle()
        # Publishing is left out: it lists the node's slices once more if their watch is behind.
        requests = (one for one in node.requests() if one.resource != SLICES.plural)
        return Traffic(Counter(requests), node.relay.received - publishing)


def _edit(server: Server, domains: Sequence[Json]) -> None:
    changes = {"spec": {"settings": {"snapshot": "v8"}}}
    in_parallel(lambda domain: server.api.patch(DOMAINS, domain, changes), domains)
