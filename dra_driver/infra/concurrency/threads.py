"""The two ways in which blocking work leaves the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def on_disk(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run file work in the shared pool.

    A thread can't be cancelled, so cancellation waits for it. Whatever the caller does next, such
    as undoing the work, never runs beside it.
    """
    job = asyncio.get_running_loop().run_in_executor(None, partial(work, *args, **kwargs))
    try:
        return await asyncio.shield(job)
    except asyncio.CancelledError:
        while not job.done():
            with suppress(asyncio.CancelledError):  # cancelled once more
                await asyncio.wait([job])
        job.exception()  # or asyncio would log it as never retrieved
        raise


def may_hang(work: Callable[[], T]) -> asyncio.Future[T]:
    """Run a call into hardware in a thread of its own, which holds up neither the pool nor exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
