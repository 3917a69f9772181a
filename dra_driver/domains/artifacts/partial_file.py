"""A file that is being downloaded. Its length is how much of it has arrived."""

import hashlib
import os
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from dra_driver.infra import metrics

CHUNK_SIZE = 2**18
_ZERO_BLOCK = bytes(4096)
# Written pages count against the agent's memory limit until they are on disk and dropped.
_MAX_UNSYNCED_BYTES = 4 * 2**20


class PartialFile:
    def __init__(self, path: Path, before_sync: Callable[[], None]) -> None:
        """Take up what an earlier attempt left. `before_sync` may raise, to end the download."""
        self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
        self._before_sync = before_sync
        self._digest, self.length, self._unsynced = hashlib.sha256(), 0, 0
        while chunk := self._file.read(CHUNK_SIZE):
            self._digest.update(chunk)
            self.length += len(chunk)
            if self.length % _MAX_UNSYNCED_BYTES == 0:
                self._drop_from_memory()

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    @property
    def was_removed(self) -> bool:
        return os.fstat(self._file.fileno()).st_nlink == 0

    def append(self, chunk: bytes) -> None:
        """Blocks of zeros are skipped, and so become holes."""
        blocks = range(0, len(chunk), len(_ZERO_BLOCK))
        for is_zero, group in groupby(blocks, lambda start: chunk.startswith(_ZERO_BLOCK, start)):
            starts = list(group)
            run = memoryview(chunk)[starts[0] : starts[-1] + len(_ZERO_BLOCK)]
            self._file.seek(self.length + starts[0])
            while run and not is_zero:
                run = run[self._file.write(run) :]
        self.length += len(chunk)
        self._file.truncate(self.length)
        self._digest.update(chunk)
        metrics.DOWNLOADED_BYTES.inc(len(chunk))
        self._unsynced += len(chunk)
        if self._unsynced >= _MAX_UNSYNCED_BYTES:
            self.sync()

    def sync(self) -> None:
        self._before_sync()
        os.fdatasync(self._file.fileno())
        self._drop_from_memory()
        self._unsynced = 0

    def start_over(self) -> None:
        self._file.truncate(0)
        self._digest, self.length = hashlib.sha256(), 0

    def make_read_only(self) -> None:
        os.fchmod(self._file.fileno(), 0o444)
        os.fsync(self._file.fileno())
        self._drop_from_memory()

    def close(self) -> None:
        self._file.close()

    def _drop_from_memory(self) -> None:
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
