"""The two ways in which blocking work leaves the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import ParamSpec, TypeVar
from weakref import WeakValueDictionary

from tenacity import AsyncRetrying, retry_if_exception, wait_random_exponential

from dra_driver.infra.tasks import is_background, waiting_for
from dra_driver.model.errors import DriverError

P = ParamSpec("P")
T = TypeVar("T")

_DISK_THREADS = 8
LOCK_TIMEOUT = 20.0
LOCK_BACKOFF = wait_random_exponential(multiplier=0.001, max=0.05)

# False in work that `on_disk` runs, which must give its thread back.
may_wait_for_locks = ContextVar("may_wait_for_locks", default=True)

_pool = ThreadPoolExecutor(_DISK_THREADS, "disk")
# It has one thread, because each further one would compete with a Prepare for Python's lock.
_background_pool = ThreadPoolExecutor(1, "disk-background")
_lock_queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


class LockBusyError(DriverError):
    """Another thread or agent holds a lock on disk."""

    def __init__(self, name: str, path: object) -> None:
        self.lock = f"the lock of {name} in {path}: look for a stuck agent on this node"
        super().__init__(f"gave up waiting for {self.lock}")


async def on_disk(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run file work in a thread pool.

    Work that finds a lock taken gives up its thread and its other locks, and is run again from its
    start. So however many claims wait for a stuck agent, they cost no thread and delay no other
    claim. The work must be safe to repeat, as it must be after a crash anyway.

    A thread can't be cancelled, so cancellation waits for it. Whatever the caller does next, such
    as undoing the work, never runs beside it.
    """
    context = copy_context()
    context.run(may_wait_for_locks.set, False)
    job = partial(context.run, partial(work, *args, **kwargs))
    try:
        return await _run_once(job)
    except LockBusyError as error:
        busy = error.with_traceback(None)
    deadline = asyncio.timeout(LOCK_TIMEOUT)
    try:
        async with deadline:
            while True:
                try:
                    return await _run_when_unlocked(job, busy.lock)
                except LockBusyError as error:  # it now needs another lock
                    busy = error.with_traceback(None)
    except TimeoutError:
        if deadline.expired():
            raise busy from None
        raise


async def _run_when_unlocked(job: Callable[[], T], lock: str) -> T:
    """The jobs that need one lock form a queue, and only the first of them keeps trying."""

    def is_same_lock(error: BaseException) -> bool:
        return isinstance(error, LockBusyError) and error.lock == lock

    with waiting_for(lambda: lock, fault=True):
        async with _lock_queues.setdefault((lock, is_background()), asyncio.Lock()):
            retrying = AsyncRetrying(retry=retry_if_exception(is_same_lock), wait=LOCK_BACKOFF)
            return await retrying(_run_once, job)


async def _run_once(job: Callable[[], T]) -> T:
    pool = _background_pool if is_background() else _pool
    future = asyncio.get_running_loop().run_in_executor(pool, job)
    try:
        # Not `shield`: from Python 3.14 it logs the work's error if its caller was cancelled.
        await asyncio.wait([future])
    except asyncio.CancelledError as cancelled:
        while not future.done():
            with suppress(asyncio.CancelledError):  # cancelled once more
                await asyncio.wait([future])
        if not isinstance(future.exception(), LockBusyError):
            cancelled.add_note("the node's disk")
        raise
    return future.result()


def may_hang(work: Callable[[], T]) -> asyncio.Future[T]:
    """Run a call into hardware in a thread of its own, which holds up neither the pool nor exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), name="may-hang", daemon=True).start()
    return asyncio.wrap_future(outcome)
