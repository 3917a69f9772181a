"""Work on the event loop: loops that have an owner, retries, turns, and what a task waits for."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import TypeVar
from weakref import WeakValueDictionary

from tenacity import AsyncRetrying, RetryCallState, wait_random_exponential

from dra_driver.model.errors import DriverError, describe

T = TypeVar("T")
Loop = Callable[[], Awaitable[object]]
log = logging.getLogger(__name__)

_FIRST_WAIT = 0.1
_MAX_RETRY_AFTER = 60.0
_background = ContextVar("background", default=False)


class Tasks:
    """Named loops. One that fails is started again, and takes no other down with it."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[object]] = {}

    def start(self, what: str, loop: Loop) -> None:
        """Start it unless it runs. `what` completes the log line "can't ..."."""
        if what not in self._tasks:
            self._tasks[what] = asyncio.create_task(keep_trying(what, loop), name=what)

    async def stop(self, *names: str) -> None:
        stopping = [self._tasks.pop(name) for name in names if name in self._tasks]
        for task in stopping:
            task.cancel()
        await asyncio.gather(*stopping, return_exceptions=True)

    async def keep_only(self, loops: dict[str, Loop]) -> None:
        await self.stop(*(self._tasks.keys() - loops.keys()))
        for what, loop in loops.items():
            self.start(what, loop)

    async def __aenter__(self) -> "Tasks":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop(*self._tasks)


@asynccontextmanager
async def running(what: str, loop: Loop) -> AsyncIterator[None]:
    async with Tasks() as tasks:
        tasks.start(what, loop)
        yield


def _error_of(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def backoff(longest: float) -> Callable[[RetryCallState], float]:
    """Exponential with jitter, and never sooner than the error's `retry_after`."""
    jittered = wait_random_exponential(multiplier=_FIRST_WAIT, min=_FIRST_WAIT / 2, max=longest)

    def wait(state: RetryCallState) -> float:
        asked: float = getattr(_error_of(state), "retry_after", 0.0)
        return jittered(state) + min(asked, _MAX_RETRY_AFTER)

    return wait


async def keep_trying(what: str, action: Callable[[], Awaitable[T]], *, longest: float = 10) -> T:
    """Repeat until it succeeds. A failure is logged when it differs from the one before."""
    last = ""

    def report(state: RetryCallState) -> None:
        nonlocal last
        error = _error_of(state)
        if error and describe(error) != last:
            last = describe(error)
            bug = None if isinstance(error, DriverError | OSError) else error
            log.warning("can't %s, and will keep trying: %s", what, last, exc_info=bug)

    async for attempt in AsyncRetrying(wait=backoff(longest), before_sleep=report):
        with attempt:
            result = await action()
    if last:
        log.info("able to %s again", what)
    return result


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


@contextmanager
def in_background() -> Iterator[None]:
    """Mark work that no pod is waiting for, and any task that it starts.

    It has a disk thread and API connections of its own, so a Prepare never queues behind it.
    """
    token = _background.set(True)
    try:
        yield
    finally:
        _background.reset(token)


def is_background() -> bool:
    return _background.get()


class OrdinaryWait(str):
    """What is waited for, where even a healthy node may need longer than one call."""


@contextmanager
def waiting_for(
    what: Callable[[], str], *, override: bool = False, fault: bool = False
) -> Iterator[None]:
    """Say what this wait is for, so that the error for a missed deadline can tell the user.

    The innermost wait is the one that is reported, unless an outer one has `override`.
    With `fault`, a wait that outlasts the deadline shows that something on the node is broken.
    """
    try:
        yield
    except asyncio.CancelledError as cancelled:
        if override:
            cancelled.__notes__ = []
        cancelled.add_note(what() if fault else OrdinaryWait(what()))
        raise


def waited_for(timeout: TimeoutError) -> str | None:
    """What the innermost `waiting_for` said when `asyncio.timeout` ran out."""
    # Python 3.11.2 gives the cancellation only as the context, and not yet as the cause.
    notes: list[str] = getattr(timeout.__context__, "__notes__", [])
    return notes[0] if notes else None
