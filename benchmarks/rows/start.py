"""From exec until the kubelet has registered the agent, on a node that holds claims.

Each figure is the median of 11 starts. The "bare import" only imports the libraries that the agent
loads in a pod.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.node import Node, hold
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared
from benchmarks.turns import in_turns

# Only those that the agent loads in a pod. `kubernetes` would slow the import, and flatter us.
_IMPORTS = """
import aiohttp.web, cachetools, click, durationpy, google.protobuf.message_factory, grpc
import msgspec, os, prometheus_client, pydantic.main, tenacity, yaml
os._exit(0)
"""


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with Node(server, sizes) as node:
        hold(node.serve(), node.claims(sizes.claims, node.domains(sizes.domains)))
        node.stop()
        times = in_turns([lambda _: _until_registered(node), _bare_import], range(sizes.rounds))
    name = f"Start until registered, with {sizes.claims} records"
    yield compared(name, *map(median, times), "a bare import", 2)


def _until_registered(node: Node) -> float:
    started = time.perf_counter()
    node.launch()
    node.plugin()
    seconds = time.perf_counter() - started
    node.stop()
    return seconds


def _bare_import(_: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", _IMPORTS], check=True)
    return time.perf_counter() - started
