"""Backoff policy, in one place."""

import logging
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, wait_random_exponential

from dra_driver.model.errors import DriverError, describe

T = TypeVar("T")
log = logging.getLogger(__name__)

_FIRST_WAIT = 0.1
_MAX_RETRY_AFTER = 60.0


def _error_of(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def backoff(longest: float) -> Callable[[RetryCallState], float]:
    """Exponential with jitter, and never sooner than the error's `retry_after`."""
    jittered = wait_random_exponential(multiplier=_FIRST_WAIT, min=_FIRST_WAIT / 2, max=longest)

    def wait(state: RetryCallState) -> float:
        return jittered(state) + _retry_after(_error_of(state))

    return wait


def first_wait(error: BaseException) -> float:
    """Return the wait that `backoff` would give after a first failure."""
    return random.uniform(_FIRST_WAIT / 2, _FIRST_WAIT) + _retry_after(error)


def _retry_after(error: BaseException | None) -> float:
    return float(min(getattr(error, "retry_after", 0.0), _MAX_RETRY_AFTER))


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
