"""Edits of `spec.egress` in a Domain whose 100 guests all run on one node.

Timing starts when the API server has accepted an edit, and ends when every pod's egress.json shows
it. It takes the slowest of five. Each edit swaps the one server that is allowed, and changes every
other rule. Afterwards each guest must have lost its connection to the old server, and reach only
the new one.
"""

import json
import socket
import time
from collections.abc import Iterator, Sequence
from statistics import median

from benchmarks.lookups import KNOWN, coredns
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, duration
from benchmarks.tap_node import GATEWAY, Vm, WiredNode, on_new_nodes, only
from dra_driver.kube.resources import DOMAINS
from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json
from dra_driver.testing.node import wait_for
from tests.network.hosts import OTHER_SERVER, PRIVATE_SERVER, connects
from tests.network.name_server import resolve

_MAX_DELAY = 2.0
_FEW_RULES = 5


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    return on_new_nodes("An edit of `spec.egress`", server.admin, sizes, _edits)


def _edits(node: WiredNode, sizes: Sizes) -> Iterator[Line]:
    old, new = OTHER_SERVER, PRIVATE_SERVER
    domain = node.domain(egress=only({"name": KNOWN}, {"cidr": old}))
    vms = [node.wired_vm(domain) for _ in range(sizes.taps)]
    with coredns(node):
        for vm in vms:
            resolve(vm.guest, KNOWN, GATEWAY)
    for measure, rules in {
        f"An edit of `spec.egress` takes effect in {sizes.taps} running guests": _FEW_RULES,
        f"The same, with {sizes.rules:,} rules": sizes.rules,
    }.items():
        times = []
        for variant in range(sizes.egress_edits):
            with node.network.tcp_server(old) as server:
                ends = [(vm.guest.connect(*server.getsockname()), server.accept()[0]) for vm in vms]
            time.sleep(sizes.quiet_seconds * (1 + variant / sizes.egress_edits))
            egress = only({"name": KNOWN}, {"cidr": new}, among=rules, variant=variant)
            times.append(_edit(node, domain, egress, vms))
            for vm, (client, served) in zip(vms, ends, strict=True):
                with client, served:
                    reached = [connects(vm.guest, node.network, to) for to in (old, new)]
                    if reached != [False, True] or _is_open(client, served):
                        raise DriverError("egress.json shows an edit that is not in force")
            old, new = new, old
        slowest = max(times)
        result = f"{duration(slowest)}; the median is {duration(median(times))}"
        yield Line(measure, result, f"within {_MAX_DELAY:g} s", slowest <= _MAX_DELAY)


def _edit(node: WiredNode, domain: Json, egress: Json, vms: Sequence[Vm]) -> float:
    shown = [vm.container.mounted("/run/taps/tap0") / "egress.json" for vm in vms]
    edited = node.rig.api.patch(DOMAINS, domain, {"spec": {"egress": egress}})
    started, generation = time.perf_counter(), edited["metadata"]["generation"]

    def all_show_it() -> bool:
        while shown and json.loads(shown[-1].read_bytes())["generation"] == generation:
            shown.pop()
        return not shown

    wait_for("every egress.json", all_show_it)
    return time.perf_counter() - started


def _is_open(client: socket.socket, served: socket.socket) -> bool:
    client.send(b"a")
    served.send(b"b")
    try:
        return client.recv(1) == b"b"
    except ConnectionError:
        return False
