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

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random_exponential

from dra_driver.model.errors import DriverError

_TIMEOUT = 20.0


class BusyError(DriverError):
    pass


class Lock:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def release(self) -> None:
        os.close(self._descriptor)


class Locks:
    def __init__(self, path: Path) -> None:
        self._path = path

    def attempt(self, name: str) -> Lock | None:
        """The lock, or None at once if someone has it."""
        try:
            return self._take(name, fcntl.F_OFD_SETLK)
        except BlockingIOError:
            return None

    def queue_for(self, name: str) -> Lock:
        """Blocks for as long as someone has the lock. The kernel passes it on with no delay."""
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
        """Blocks, so it belongs in a thread: which is why no lock is ever held across an await."""
        lock = self.attempt(name) or Retrying(
            retry=retry_if_exception_type(BusyError),
            wait=wait_random_exponential(multiplier=0.001, max=0.02),
            stop=stop_after_delay(_TIMEOUT),
            reraise=True,
        )(self._insist, name)
        try:
            yield
        finally:
            lock.release()

    def any_held(self) -> bool:
        """Only looks. An agent holds at least one lock for as long as it runs."""
        every_byte = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
        try:
            with self._path.open("rb") as file:
                conflict = fcntl.fcntl(file, fcntl.F_OFD_GETLK, every_byte)
        except FileNotFoundError:
            return False
        return bool(struct.unpack_from("h", conflict)[0] != fcntl.F_UNLCK)

    def _insist(self, name: str) -> Lock:
        if lock := self.attempt(name):
            return lock
        raise BusyError(f"{name} is locked in {self._path}: look for a stuck agent on this node")
