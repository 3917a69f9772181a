"""This agent's place among those that run on one node, as two do during an upgrade."""

import asyncio
import logging
from itertools import count

from dra_driver.infra.locks import Lock, Locks
from dra_driver.infra.signals import Signal
from dra_driver.infra.threads import may_hang

log = logging.getLogger(__name__)

_HEAD_START = 0.5


class Instance:
    """Every agent prepares claims. Only the leader publishes, cleans up and serves classic."""

    def __init__(self, locks: Locks) -> None:
        self._locks = locks
        self._leadership = locks.attempt("leader")
        self.changes = Signal()
        # A moment later, for the leader's work that can wait: the classic route is down meanwhile.
        self.settled = Signal()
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
        log.info("another agent leads on this node: preparing claims, and ready to take over")
        self._leadership = await may_hang(lambda: self._locks.queue_for("leader"))
        log.info("this agent now leads on this node")
        self.changes.notify()
        await asyncio.sleep(_HEAD_START)
        self.settled.notify()

    def resign(self) -> None:
        """For an agent whose loops have all stopped."""
        leadership, self._leadership = self._leadership, None
        if leadership:
            leadership.release()

    def close(self) -> None:
        self.resign()
        self._presence.release()
