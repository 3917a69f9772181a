"""Waiting for a cluster to converge."""

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from .commands import CommandError


def eventually(seconds: float = 120, pause: float = 0.4) -> Retrying:
    """Repeat a block until it passes. The limit only ends a test that is lost.

    for attempt in eventually():
        with attempt:
            assert ...
    """
    return Retrying(
        retry=retry_if_exception_type((AssertionError, CommandError)),
        stop=stop_after_delay(seconds),
        wait=wait_fixed(pause),
        reraise=True,
    )
