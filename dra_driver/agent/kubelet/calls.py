"""The calls that a service is answering, so that it can stop between them."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dra_driver.infra.concurrency.signals import Signal, ticks


class Calls:
    def __init__(self, lull: float = 0.0) -> None:
        """`lull` is how long after one call another must still be expected."""
        self._lull = lull
        self._under_way = 0
        self._busy_until = 0.0
        self._ended = Signal()

    @contextmanager
    def answering(self) -> Iterator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1
            self._busy_until = time.monotonic() + self._lull
            self._ended.notify()

    async def pause(self, *, at_most: float) -> None:
        """Wait for a moment with no call under way or expected."""
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                async for _ in ticks(self._ended, every=self._lull or None):
                    if not self._under_way and time.monotonic() >= self._busy_until:
                        return
