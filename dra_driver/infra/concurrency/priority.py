"""Tells background work from the work that a pod is waiting for.

Background work has a disk thread and API connections of its own, so a Prepare never queues behind
it. A task that is started from background work is background work too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_background = ContextVar("background", default=False)


@contextmanager
def in_background() -> Iterator[None]:
    token = _background.set(True)
    try:
        yield
    finally:
        _background.reset(token)


def is_background() -> bool:
    return _background.get()
