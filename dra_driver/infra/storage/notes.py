"""The small files in which a kind's scans remember things across restarts. Every method blocks."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from dra_driver.infra.storage import files
from dra_driver.infra.storage.locks import Locks


class Notes:
    def __init__(self, locks: Locks) -> None:
        self._locks = locks

    def locked(self, name: str) -> AbstractContextManager[None]:
        return self._locks.holding(name)

    def read(self, path: Path) -> bytes | None:
        try:
            return path.read_bytes()
        except FileNotFoundError:
            return None

    def write(self, path: Path, content: bytes) -> None:
        files.replace(path, content, durable=True)

    def remove(self, path: Path) -> None:
        files.remove(path)


class DraftNotes(Notes):
    """Starts from the agent's notes and keeps its changes in memory, for a scan that only looks."""

    def __init__(self) -> None:
        self._drafts: dict[Path, bytes | None] = {}

    def locked(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def read(self, path: Path) -> bytes | None:
        return self._drafts[path] if path in self._drafts else super().read(path)

    def write(self, path: Path, content: bytes) -> None:
        self._drafts[path] = content

    def remove(self, path: Path) -> None:
        self._drafts[path] = None
