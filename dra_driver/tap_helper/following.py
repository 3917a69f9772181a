"""Keeps parts of pods' networks in step with the agent's files, in threads of their own."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

from pyroute2 import NetlinkError

from dra_driver.infra import files
from dra_driver.model.errors import describe

log = logging.getLogger(__name__)

_INTERVAL_WHILE_UPDATING = 0.05


class Follower(ABC):
    """Only the job that `read` returns runs outside the main thread."""

    versions: object = None  # of the sources, as last read
    updating: Future[None] | None = None
    last_error = ""

    @property
    @abstractmethod
    def sources(self) -> Sequence[str | Path]: ...

    @abstractmethod
    def read(self) -> Callable[[], None]:
        """Return the job that puts the sources in force."""

    @abstractmethod
    def is_over(self) -> bool:
        """Whether its claim or its sandbox has gone."""

    def retry(self) -> None:
        if self.last_error:
            self.versions = None

    def finish(self) -> None:
        if self.updating and not self.updating.cancel():
            wait([self.updating])
        self.updating = None

    @contextmanager
    def logging(self) -> Iterator[None]:
        try:
            yield
        except (OSError, NetlinkError, ValueError) as error:
            if describe(error) != self.last_error and not self.is_over():
                log.warning("can't update %s, and will keep trying: %s", self, describe(error))
            self.last_error = describe(error)


F = TypeVar("F", bound=Follower)


class Updates:
    def __init__(self, interval: float, threads: int) -> None:
        self._interval, self._threads = interval, ThreadPoolExecutor(threads)
        self.next_round = 0.0

    def follow(self, followers: Collection[F]) -> list[F]:
        """If it is time, start to update those whose files have changed. Return those now done."""
        if (now := time.monotonic()) < self.next_round:
            return []
        version_of = cache(files.version_of)  # many share a file
        updated = []
        for follower in followers:
            with follower.logging():
                if follower.updating and follower.updating.done():
                    future, follower.updating = follower.updating, None
                    future.result()
                    follower.last_error = ""
                    updated.append(follower)
                versions = list(map(version_of, follower.sources))
                if versions != follower.versions and not follower.updating:
                    job, follower.versions = follower.read(), versions
                    follower.updating = self._threads.submit(job)
        is_updating = any(follower.updating for follower in followers)
        self.next_round = now + (_INTERVAL_WHILE_UPDATING if is_updating else self._interval)
        return updated
