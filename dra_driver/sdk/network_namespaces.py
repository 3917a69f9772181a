"""Entering network namespaces. Only the calling thread does, and only for a moment.

A release may change this module, and its changelog then says how.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)  # `os.setns` came with Python 3.12


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def entered(descriptor: int | None) -> Iterator[None]:
    """Run inside this namespace or, given None, inside a new one that goes away afterwards."""
    with open("/proc/thread-self/ns/net", "rb") as own:
        if descriptor is not None and os.path.sameopenfile(descriptor, own.fileno()):
            yield
            return
        if descriptor is None:
            _check(_libc.unshare(_CLONE_NEWNET))
        else:
            _check(_libc.setns(descriptor, _CLONE_NEWNET))
        try:
            yield
        finally:
            if _libc.setns(own.fileno(), _CLONE_NEWNET) != 0:
                raise SystemExit("can't leave another network namespace")


@contextmanager
def entered_at(path: Path) -> Iterator[None]:
    """Run inside the namespace that is kept in this file."""
    with path.open("rb") as file, entered(file.fileno()):
        yield
