"""A limit on concurrent work that no single key can use up."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary


class KeyedSemaphore:
    """Admits `total` tasks at once, of which at most `per_key` have the same key.

    A key's backlog waits in a queue of its own, so the keys take turns.
    """

    def __init__(self, *, total: int, per_key: int) -> None:
        self._total, self._per_key = asyncio.Semaphore(total), per_key
        self._by_key: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def acquire(self, key: Hashable) -> AsyncIterator[None]:
        async with self._by_key.setdefault(key, asyncio.Semaphore(self._per_key)), self._total:
            yield
