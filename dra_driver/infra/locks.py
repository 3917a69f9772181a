"""Named locks that hold between threads and between agents.

Each is one byte of one file, chosen by the name's hash and locked for one open file description.
So there is no lock file to clean up after a claim, and the kernel frees a dead agent's locks.
"""

import fcntl
import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_delay

from dra_driver.infra.threads import (
    LOCK_BACKOFF,
    LOCK_TIMEOUT,
    LockBusyError,
    may_wait_for_locks,
)


class Lock:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def release(self) -> None:
        os.close(self._descriptor)


class Locks:
    def __init__(self, path: Path) -> None:
        self._path = path

    def attempt(self, name: str) -> Lock | None:
        """Take the lock, or return None at once if someone has it."""
        try:
            return self._take(name, fcntl.F_OFD_SETLK)
        except BlockingIOError:
            return None

    def queue_for(self, name: str) -> Lock:
        """Block for as long as someone has the lock. The kernel passes it on with no delay."""
        return self._take(name, fcntl.F_OFD_SETLKW)

    def _take(self, name: str, command: int) -> Lock:
        descriptor = self._open()
        offset = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())
        request = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)
        try:
            fcntl.fcntl(descriptor, command, request)
        except OSError:
            os.close(descriptor)
            raise
        return Lock(descriptor)

    def _open(self) -> int:
        try:
            return os.open(self._path, os.O_RDWR)
        except FileNotFoundError:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            return os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        """Hold the lock, in a thread. No lock is ever held across an await.

        Work under `on_disk` never waits here. It raises LockBusyError, and `on_disk` waits.
        """
        lock = self._wait_for(name) if may_wait_for_locks.get() else self._take_or_raise(name)
        try:
            yield
        finally:
            lock.release()

    def any_held(self) -> bool:
        """Return whether any lock is held, without taking one. A running agent always holds one."""
        every_byte = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
        try:
            with self._path.open("rb") as file:
                conflict = fcntl.fcntl(file, fcntl.F_OFD_GETLK, every_byte)
        except FileNotFoundError:
            return False
        return bool(struct.unpack_from("h", conflict)[0] != fcntl.F_UNLCK)

    def _wait_for(self, name: str) -> Lock:
        return Retrying(
            retry=retry_if_exception_type(LockBusyError),
            wait=LOCK_BACKOFF,
            stop=stop_after_delay(LOCK_TIMEOUT),
            reraise=True,
        )(self._take_or_raise, name)

    def _take_or_raise(self, name: str) -> Lock:
        if lock := self.attempt(name):
            return lock
        raise LockBusyError(name, self._path)
