"""Level-triggered wake-ups: a loop is told that something changed, and looks again."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from weakref import WeakSet


class Signal:
    def __init__(self) -> None:
        self._listeners: WeakSet[asyncio.Event] = WeakSet()

    def listen(self, event: asyncio.Event) -> None:
        """Set the event at each notification, for as long as the caller keeps it."""
        self._listeners.add(event)

    def notify(self) -> None:
        for event in self._listeners:
            event.set()


async def ticks(
    *signals: Signal, every: float | Callable[[], float | None] | None = None
) -> AsyncIterator[None]:
    """Yield now, after any signal, and after `every` quiet seconds.

    Signals that come while the loop's body runs are not lost: they make one more tick.
    """
    event = asyncio.Event()
    for signal in signals:
        signal.listen(event)
    while True:
        event.clear()
        yield
        with suppress(TimeoutError):
            async with asyncio.timeout(every() if callable(every) else every):
                await event.wait()


async def until(condition: Callable[[], object], *signals: Signal) -> None:
    async for _ in ticks(*signals):
        if condition():
            return


@asynccontextmanager
async def at_most(seconds: float) -> AsyncIterator[None]:
    """Leave the block quietly once this time has passed."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            yield
