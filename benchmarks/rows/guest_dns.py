"""A guest's DNS queries, with CoreDNS as its pod's resolver: alone, and beside a hostile guest.

The guest has 1,000 rules, and has learned as many addresses as are kept, so each new one closes an
old one. Beside a flood it asks for a new name every 10 ms. Each flood comes from a new guest, whose
wildcard has 64 ports. The queries without a flood are those before each one, taken together.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import click

from benchmarks.floods import FLOODS
from benchmarks.lookups import KNOWN, Asker, coredns, fresh
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared, duration, mebibytes, percentile
from benchmarks.tap_node import GATEWAY, Vm, WiredNode, allowed_memory, on_new_nodes, only
from benchmarks.turns import in_turns
from benchmarks.usage import cpu_seconds, private_bytes
from dra_driver.model.errors import DriverError
from tests.network.hosts import RESOLVER
from tests.network.name_server import resolve
from tests.support.fixtures import REPOSITORY

_MAX_DELAY, _MAX_SLOWDOWN = 0.002, 5
_INTERVAL = 0.01
_MEMORY_INTERVAL = 0.05
_HOSTILE_RULE = {"name": "*.example", "ports": [{"port": port} for port in range(1, 65)]}


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    return on_new_nodes("A guest's DNS", server.admin, sizes, _queries)


def _queries(node: WiredNode, sizes: Sizes) -> Iterator[Line]:
    with coredns(node):
        vm = node.wired_vm(node.domain(egress=only({"name": "*.example"}, among=sizes.rules)))
        for number in range(sizes.large_answers):
            resolve(vm.guest, fresh("many", number), GATEWAY, tcp=True)
        time.sleep(sizes.quiet_seconds)  # which the guest owes for those
        guest, pod = Asker(vm.guest, GATEWAY), Asker(vm.pod, RESOLVER)
        names = map(partial(fresh, "one"), count())
        for measure, asked in {
            "A guest's DNS query for an allowed name, p50": [KNOWN] * sizes.queries,
            "The same, for a new name with a new address": list(islice(names, sizes.queries)),
        }.items():
            sides = [lambda name, by=by: by.times([name], _INTERVAL)[0] for by in (guest, pod)]
            ours, base = (percentile(times, 50) for times in in_turns(sides, asked))
            result = f"{duration(ours)}, {duration(ours - base)} more than the pod's own"
            target = f"at most {duration(_MAX_DELAY)} more"
            yield Line(measure, f"{result} ({duration(base)})", target, ours - base <= _MAX_DELAY)
        yield from _floods(node, sizes, guest, names)


@dataclass(frozen=True)
class _Flooded:
    name: str
    p99: float
    memory: int
    processor: float  # the share of one that the tap processes took


def _floods(node: WiredNode, sizes: Sizes, guest: Asker, names: Iterator[str]) -> Iterator[Line]:
    quiet, floods = [], []
    for name in FLOODS:
        hostile = node.wired_vm(node.domain(egress=only(_HOSTILE_RULE)))
        quiet += guest.times(list(islice(names, sizes.queries // 4)), _INTERVAL)
        floods.append(one := _flooded(node, hostile, name, guest, [*islice(names, sizes.queries)]))
        used = f"{mebibytes(one.memory)} and {one.processor:.0%} of a core"
        click.echo(f"({name}: p99 {duration(one.p99)}, with {used})", err=True)
        node.rig.unprepare(hostile.claim)  # or what is in its sockets would slow the next queries
        time.sleep(2 * sizes.quiet_seconds)
    worst = max(floods, key=lambda one: one.p99)
    measure = f"Its p99 during the worst of {len(floods)} floods from another guest ({worst.name})"
    yield compared(measure, worst.p99, percentile(quiet, 99), "with none", _MAX_SLOWDOWN)
    most, limit = max(one.memory for one in floods), allowed_memory(2)
    measure = "The most private memory of all the tap processes meanwhile"
    yield Line(measure, mebibytes(most), f"under {mebibytes(limit)}", most < limit)


def _flooded(node: WiredNode, hostile: Vm, name: str, guest: Asker, names: list[str]) -> _Flooded:
    processes, memory = node.tap_processes(), [node.tap_memory()]
    with _flooding(hostile, name), ThreadPoolExecutor(1) as pool:
        started, used = time.perf_counter(), sum(map(cpu_seconds, processes))
        asking = pool.submit(guest.times, names, _INTERVAL)
        while wait([asking], _MEMORY_INTERVAL).not_done:
            memory.append(sum(map(private_bytes, processes)))
        share = (sum(map(cpu_seconds, processes)) - used) / (time.perf_counter() - started)
    return _Flooded(name, percentile(asking.result(), 99), max(memory), share)


@contextmanager
def _flooding(hostile: Vm, name: str) -> Iterator[None]:
    command = [*hostile.guest.enter, sys.executable, "-m", "benchmarks.floods", name, GATEWAY]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE) as flood:
        try:
            flood.stdout.readline()
            yield
            if flood.poll() is not None:
                raise DriverError(f"the flood of {name} has ended early")
        finally:
            flood.kill()
