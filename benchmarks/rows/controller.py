"""How long a new member waits for its index while the controller is kept busy.

It times from the allocation of a new member's claim until the Domain's status shows its index. The
case with 5,000 Domains runs two controllers.
"""

import threading
import time
from collections.abc import Iterator
from itertools import count

from benchmarks.client import in_parallel
from benchmarks.node import Node, pod_environ
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, duration
from dra_driver.kube.resources import CLAIM_TEMPLATES, DOMAINS
from dra_driver.model.names import Json
from dra_driver.testing.node import Process, wait_for
from tests.support.members import indexes, member
from tests.support.rig import new_namespace

_TARGET = 5.0
_EDIT_INTERVAL = 0.2
_TIMEOUT = 300


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    yield _beside_edits(server, sizes)
    yield _beside_a_backlog(server, sizes)


def _beside_edits(server: Server, sizes: Sizes) -> Line:
    with Node(server, sizes) as node:
        domain, stop, many = node.domain(), threading.Event(), sizes.members - 1
        in_parallel(lambda number: member(node, domain, f"member-{number}"), range(many))
        _start_controller(server, node, "only")
        wait_for("every index", lambda: len(indexes(node, domain)) == many, _TIMEOUT)

        def edit() -> None:
            for number in count():
                node.api.patch(DOMAINS, domain, {"spec": {"settings": {"v": str(number)}}})
                if stop.wait(_EDIT_INTERVAL):
                    return

        editor = threading.Thread(target=edit)
        editor.start()
        try:
            time.sleep(5 * sizes.quiet_seconds)
            seconds = _time_to_index(node, domain)
        finally:
            stop.set()
            editor.join()
    name = f"An index in a {sizes.members:,}-member Domain that is edited five times a second"
    return Line(name, duration(seconds), f"within {_TARGET:g} s", seconds <= _TARGET)


def _beside_a_backlog(server: Server, sizes: Sizes) -> Line:
    with Node(server, sizes) as node:
        crowded, domain = new_namespace(node.api), node.domain()
        names = [f"lab-{number}" for number in range(sizes.foreign_domains)]
        in_parallel(
            lambda name: node.api.create_domain(crowded, name, claimTemplate={"name": name}), names
        )
        controllers = [_start_controller(server, node, name) for name in ("first", "second")]

        def logged(text: str) -> int:
            return sum(controller.log.count(text) for controller in controllers)

        wait_for("a leader's first list", lambda: logged("watching"), _TIMEOUT)
        seconds = _time_to_index(node, domain)
        wait_for("the templates", lambda: _count_templates(node, crowded) == len(names), _TIMEOUT)
        lost = logged("no longer leading")
    return Line(
        f"An index while another namespace has {len(names):,} Domains that need templates",
        f"{duration(seconds)}; the Lease was lost {lost} times",
        f"within {_TARGET:g} s; the Lease is kept",
        seconds <= _TARGET and not lost,
    )


def _count_templates(node: Node, namespace: str) -> int:
    """Ask for one template, since listing them all again and again would slow the controller."""
    page = node.api.call("GET", f"{node.api.path(CLAIM_TEMPLATES, namespace)}?limit=1")
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


def _start_controller(server: Server, node: Node, name: str) -> Process:
    environ = pod_environ(server, f"{node.name}-{name}")
    return node.start("controller", f"--namespace={node.namespace}", environ=environ)


def _time_to_index(node: Node, domain: Json) -> float:
    member(node, domain, "newcomer")
    started = time.perf_counter()
    wait_for("its index", lambda: "newcomer" in indexes(node, domain), _TIMEOUT)
    return time.perf_counter() - started
