"""From sending an edit until a pod's directory shows it, and until a bare watch does.

Each figure is the median of 200 edits.
"""

import ctypes
import json
import os
import select
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from benchmarks.node import Node, hold
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared
from dra_driver.kube.resources import DOMAINS
from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json
from tests.support.rig import uid

_IN_MOVED_TO = 0x80
_TIMEOUT = 30
_BETWEEN_EDITS = 0.02  # for the agent to finish with the last one

Arrival = Callable[[Json], float]  # waits for these settings, and says when they came


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    with Node(server, sizes) as node:
        (domain,) = node.domains(1)
        (claim,) = node.claims(1, [domain])
        hold(node.serve(), [claim])
        directory = node.state / "claims" / uid(claim) / domain["metadata"]["name"]
        delays = []
        with (
            ThreadPoolExecutor(2) as waiters,
            _in_directory(directory) as in_pod,
            _on_watch(server, domain) as on_watch,
        ):
            for number in range(sizes.edits):
                settings = {"snapshot": str(number)}
                arrivals = [waiters.submit(wait, settings) for wait in (in_pod, on_watch)]
                time.sleep(_BETWEEN_EDITS)
                sent = time.perf_counter()
                server.api.patch(DOMAINS, domain, {"spec": {"settings": settings}})
                delays.append([arrival.result() - sent for arrival in arrivals])
    times = map(median, zip(*delays, strict=True))
    yield compared("A settings edit reaches a pod", *times, "a bare watch", 5)


@contextmanager
def _in_directory(directory: Path) -> Iterator[Arrival]:
    """By inotify, as polling would take a core from the agent."""

    def wait(settings: Json) -> float:
        while json.loads((directory / "settings.json").read_bytes()) != settings:
            if not select.select([events], [], [], _TIMEOUT)[0]:
                raise DriverError(f"an edit did not reach {directory}")
            events.read(4096)
        return time.perf_counter()

    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_CLOEXEC), "rb", buffering=0) as events:
        libc.inotify_add_watch(events.fileno(), bytes(directory), _IN_MOVED_TO)
        yield wait


@contextmanager
def _on_watch(server: Server, domain: Json) -> Iterator[Arrival]:
    def wait(settings: Json) -> float:
        while json.loads(next(events))["object"]["spec"]["settings"] != settings:
            pass
        return time.perf_counter()

    path = server.api.path(DOMAINS, domain["metadata"]["namespace"])
    with closing(server.api.open("GET", f"{path}?watch=true")) as response:
        events = iter(response)
        yield wait
