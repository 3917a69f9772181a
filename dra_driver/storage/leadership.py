"""Which of a node's agents is which, when two overlap during an upgrade."""

import logging
from itertools import count

from dra_driver.concurrency.signals import Signal, ticks
from dra_driver.storage.locks import Lock, Locks

log = logging.getLogger(__name__)

_POLL = 0.1


class Instance:
    """Every agent prepares claims. Only the leader publishes, cleans up and serves classic."""

    def __init__(self, locks: Locks) -> None:
        self._locks = locks
        self._leadership = locks.attempt("leader")
        self.changes = Signal()
        # The lowest number that no running agent has. It goes into this agent's socket names.
        self.number, self._presence = next(
            (number, lock) for number in count() if (lock := self.vacancy(number))
        )

    @property
    def leads(self) -> bool:
        return self._leadership is not None

    def vacancy(self, number: int) -> Lock | None:
        """A lock that keeps the number unused, if no running agent has it."""
        return self._locks.attempt(f"instance {number}")

    async def seek_leadership(self) -> None:
        if self.leads:
            return
        log.info("another agent leads on this node: preparing claims, and ready to take over")
        async for _ in ticks(every=_POLL):
            self._leadership = self._locks.attempt("leader")
            if self.leads:
                log.info("this agent now leads on this node")
                self.changes.notify()
                return

    def close(self) -> None:
        if self._leadership:
            self._leadership.release()
        self._presence.release()
