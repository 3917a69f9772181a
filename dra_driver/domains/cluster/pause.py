"""The pause after a status write, during which further changes are batched into one write.

Each write is sent to every node of the Domain and grows with the number of members, so the pause
grows too.
"""

import time

from dra_driver.domains.members import Member, is_size_met

MIN_PAUSE = 0.25
_PAUSE_PER_MEMBER = 0.002


class Pause:
    def __init__(self, before: tuple[Member, ...], written: tuple[Member, ...]) -> None:
        self.members = written
        self._changed_members = written != before
        self._end = time.monotonic() + MIN_PAUSE + _PAUSE_PER_MEMBER * len(written)

    @property
    def remaining(self) -> float:
        return self._end - time.monotonic()

    def delays(self, members: tuple[Member, ...], size: int | None) -> bool:
        """Return whether a status with these members must wait for the pause to end.

        A write that only answered an edit does not delay a member. Nor do the last index and the
        last address wait, because all the other members are waiting for them.
        """
        if self.remaining <= 0:
            return False
        if not self._changed_members:
            return members == self.members
        return _progress(members, size) <= _progress(self.members, size)


def _progress(members: tuple[Member, ...], size: int | None) -> tuple[bool, bool]:
    """Return whether the Domain has all its members, and whether it is Ready."""
    return len(members) >= (size or 0), is_size_met(size, members)
