"""The rate of one TCP stream between two network namespaces."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.network.hosts import Namespace


def send(source: Namespace, target: Namespace, address: str, seconds: float, _: int) -> float:
    """Return the bits that arrive in a second."""
    listener, block = target.tcp_server(), bytes(2**20)
    sender = source.connect(address, listener.getsockname()[1])
    with ThreadPoolExecutor(1) as pool, listener.accept()[0] as receiver:
        started, received = time.perf_counter(), pool.submit(_drain, receiver)
        while time.perf_counter() - started < seconds:
            sender.sendall(block)
        sender.close()
        return 8 * received.result() / (time.perf_counter() - started)


def rates(rate: float, base: float, of: str) -> str:
    return f"{rate / 1e9:.3g} Gbit/s, {rate / base:.2f} times {of} ({base / 1e9:.3g})"


def _drain(receiver: socket.socket) -> int:
    return sum(iter(partial(receiver.recv_into, bytearray(2**20)), 0))
