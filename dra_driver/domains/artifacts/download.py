"""Brings one entry's file into the cache, or records why it could not. It blocks its thread."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from dra_driver.domains.artifacts.cache import ArtifactCache, Entry, Key
from dra_driver.domains.artifacts.partial_file import PartialFile
from dra_driver.domains.artifacts.settings import ArtifactSettings
from dra_driver.domains.artifacts.sources import Sources
from dra_driver.domains.artifacts.space import disk_refusal, spare_disk
from dra_driver.domains.artifacts.spec import ArtifactError, ArtifactFaultError
from dra_driver.domains.artifacts.transfer import TransientError, transfer
from dra_driver.infra import files, metrics

log = logging.getLogger(__name__)

# The waits between attempts that brought nothing new. After the last, the download has failed.
_RETRY_WAITS = (0.5, 1, 2, 4)
# After a failure, claims are refused without a new download for this long, doubled each time.
_FIRST_BACKOFF, _MAX_BACKOFF = 10.0, 600.0
_NICENESS = 10


@dataclass(frozen=True)
class Download:
    cache: ArtifactCache
    key: Key
    settings: Callable[[], ArtifactSettings]  # a reload applies from the next attempt

    def run(self) -> None:
        """If another agent is downloading the file, this waits for it, or takes over from it."""
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)
        lock = self.cache.locks.queue_for(f"the download of {self.key.hold}")
        try:
            while entry := self._unfinished_entry():
                self._download(entry)
        finally:
            lock.release()

    def _unfinished_entry(self) -> Entry | None:
        entry = self.cache.entry(self.key)
        is_wanted = entry and entry.url and not entry.error
        return entry if is_wanted and not self.cache.file(self.key).exists() else None

    def _download(self, entry: Entry) -> None:
        what = f"artifact {entry.name} of {self.key.namespace} ({self.key.sha256[:12]})"
        log.info("downloading %s", what)
        try:
            path = self.cache.partial_file(self.key)
            with closing(PartialFile(path, self._check_disk)) as file:
                if self._fill(file, entry) and self._publish(file):
                    metrics.DOWNLOADS.labels("complete").inc()
                    log.info("downloaded %s", what)
        except (ArtifactError, OSError) as error:
            message = str(error)
            if isinstance(error, OSError):
                message = f"the node's disk refuses it ({error.strerror}): free space, or repair it"
            metrics.DOWNLOADS.labels("failed").inc()
            log.warning("can't download %s: %s", what, message)
            self._record_failure(entry, error, message)

    def _fill(self, file: PartialFile, entry: Entry) -> bool:
        """Return whether the file is whole and right, or False if its entry has changed."""
        was_resumed, waits, furthest = file.length > 0, iter(_RETRY_WAITS), file.length
        while self._is_current(entry) and not file.was_removed:
            if file.length < entry.size:
                try:
                    self._transfer(file, entry)
                except TransientError:
                    if file.length > furthest:
                        waits, furthest = iter(_RETRY_WAITS), file.length
                    if (wait := next(waits, None)) is None:
                        raise
                    time.sleep(wait)
            elif (file.length, file.sha256) == (entry.size, self.key.sha256):
                return True
            elif was_resumed:  # a power cut may have damaged the earlier part
                was_resumed, furthest = False, 0
                file.start_over()
            else:
                raise ArtifactError(
                    f"the server's file has sha256 {file.sha256}, and the Domain says "
                    f"{self.key.sha256}: correct its sha256 or url"
                )
        return False

    def _transfer(self, file: PartialFile, entry: Entry) -> None:
        settings = self.settings()
        permit = Sources(settings.sources).permit(entry.url, self.key.namespace)
        transfer(permit, entry.size, file, settings.stall_timeout)

    def _is_current(self, entry: Entry) -> bool:
        now = self.cache.entry(self.key)
        return now is not None and (now.url, now.size) == (entry.url, entry.size)

    def _check_disk(self) -> None:
        if spare_disk(self.cache, self.settings()) < 0:
            raise ArtifactFaultError(f"the rest of it {disk_refusal(self.settings())}")

    def _publish(self, file: PartialFile) -> bool:
        file.make_read_only()
        with self.cache.locked():
            if file.was_removed:
                return False
            self.cache.partial_file(self.key).rename(self.cache.file(self.key))
            files.sync_directory(self.cache.file(self.key).parent)
        return True

    def _record_failure(self, tried: Entry, error: Exception, message: str) -> None:
        with self.cache.locked():
            if not isinstance(error, TransientError):
                self.cache.partial_file(self.key).unlink(missing_ok=True)
            if (entry := self.cache.entry(self.key)) and self._is_current(tried):
                backoff = min(_FIRST_BACKOFF * 2 ** min(entry.failures, 10), _MAX_BACKOFF)
                failed = {"failures": entry.failures + 1, "retry_at": time.time() + backoff}
                why = {
                    "error": message,
                    "is_fault": isinstance(error, ArtifactFaultError | OSError),
                }
                self.cache.save(self.key, entry.model_copy(update=failed | why))
