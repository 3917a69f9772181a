"""The node's artifacts on disk, below `artifacts/<namespace>/`. Every method blocks.

    <digest>.json    the entry: its size, the Domains that name it, and why it last failed
    <digest>.part    what has arrived so far
    <digest>         the whole file, which gets this name only once it has been checked

The entry is written first and removed last.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from dra_driver.domains.artifacts.spec import is_digest
from dra_driver.infra import files
from dra_driver.infra.state import DriverState
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import is_dns_label

HOLD_PREFIX = "artifact."
State = Literal["cached", "downloading", "failed"]


@dataclass(frozen=True, order=True)
class Key:
    """Each namespace has its own copy, so that knowing a digest is not enough to get a file."""

    namespace: str
    sha256: str

    @property
    def hold(self) -> str:
        return f"{HOLD_PREFIX}{self.namespace}.{self.sha256}"


class Entry(BaseModel):
    """A new field needs a default."""

    format: int = 1
    name: str = ""  # what a Domain last called it
    url: str = ""
    size: int = 0
    domains: tuple[ObjectRef, ...] = ()
    error: str | None = None
    is_fault: bool = False  # whether the error is the node's or the server's, and not the Domain's
    failures: int = 0  # in a row
    retry_at: float = 0.0


@dataclass(frozen=True)
class Item:
    """An entry, with what the disk showed of its file at one moment."""

    key: Key
    entry: Entry
    state: State
    received: int
    bytes_on_disk: int
    last_used: float
    holders: list[str]

    @property
    def reserved(self) -> int:
        """What it counts for against the limits."""
        return 0 if self.state == "failed" and not self.received else self.entry.size


class ArtifactCache:
    def __init__(self, state: DriverState) -> None:
        self.root = state.root / "artifacts"
        self.holds, self.locks = state.holds, state.locks

    def locked(self) -> AbstractContextManager[None]:
        """For changing entries. It is taken before a hold's lock."""
        return self.locks.holding("the artifacts")

    def file(self, key: Key) -> Path:
        return self.root / key.namespace / key.sha256

    def partial_file(self, key: Key) -> Path:
        return self.file(key).with_suffix(".part")

    def entry(self, key: Key) -> Entry | None:
        """A damaged entry reads as an empty one, which no Domain names, and so is cleaned up."""
        stored = files.read_regular(self._entry_file(key), 2**18)
        try:
            return None if stored is None else Entry.model_validate_json(stored)
        except ValidationError:
            return Entry()

    def save(self, key: Key, entry: Entry) -> None:
        """It is private, since a signed URL is a secret."""
        content = entry.model_dump_json().encode()
        files.replace(self._entry_file(key), content, durable=True, mode=0o600)

    def mark_used(self, key: Key) -> None:
        os.utime(self._entry_file(key))

    def item(self, key: Key) -> Item:
        entry = self.entry(key) or Entry()
        state: State = "failed" if entry.error else "downloading"
        received = bytes_on_disk = 0
        last_used = 0.0
        with suppress(FileNotFoundError):
            last_used = self._entry_file(key).stat().st_mtime
        for path in (self.partial_file(key), self.file(key)):
            with suppress(FileNotFoundError):
                found = path.stat()
                received, bytes_on_disk = found.st_size, found.st_blocks * 512
                state = "cached" if path == self.file(key) else state
        holders = self.holds.holders(key.hold)
        return Item(key, entry, state, received, bytes_on_disk, last_used, holders)

    def items(self) -> list[Item]:
        return [self.item(key) for key in sorted(set(self._keys()))]

    def remove(self, key: Key, unless: Callable[[], object] = lambda: False) -> bool:
        """Remove it unless a claim holds it. The caller has `locked`.

        A download that is under way ends when it finds that its file has gone.
        """
        with self.holds.locked(key.hold):
            if self.holds.holders(key.hold) or unless():
                return False
            for suffix in ("", ".part", f".json{files.TEMPORARY}", ".json"):
                files.remove(self.file(key).with_suffix(suffix))
        for directory in (self.root / key.namespace, self.root):
            with suppress(OSError):  # it has other files
                directory.rmdir()
        return True

    def _keys(self) -> Iterator[Key]:
        for namespace in filter(is_dns_label, files.names_in(self.root)):
            if files.is_real_directory(self.root / namespace):
                stems = (name.partition(".")[0] for name in files.names_in(self.root / namespace))
                yield from (Key(namespace, stem) for stem in stems if is_digest(stem))

    def _entry_file(self, key: Key) -> Path:
        return self.file(key).with_suffix(".json")
