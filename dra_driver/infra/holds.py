"""Which claim holds what: a device, a domain, a number.

    holds/by-key/<key>/<claim uid>     holds a note from the holder
    holds/by-claim/<claim uid>/<key>   the index, written first and removed last

They are kept apart from the records, so a hold outlives a record that can't be read, and a claim's
UID is enough to release all that it holds.
"""

from contextlib import AbstractContextManager, suppress
from pathlib import Path

from dra_driver.infra import files
from dra_driver.infra.locks import Locks
from dra_driver.model.names import is_uid


class Holds:
    """A key is a file name, and callers build it only from names that were checked."""

    def __init__(self, root: Path, locks: Locks) -> None:
        self._by_key = root / "by-key"
        self._by_claim = root / "by-claim"
        self._locks = locks

    def locked(self, key: str) -> AbstractContextManager[None]:
        """Meanwhile no claim takes or releases the key."""
        return self._locks.holding(f"hold {key}")

    def share(self, key: str, claim_uid: str, note: str = "", *, durable: bool = False) -> None:
        with self.locked(key):
            self._write(key, claim_uid, note, durable=durable)

    def take(self, key: str, claim_uid: str, note: str = "") -> str | None:
        """Hold the key alone, durably. If another claim has it, return that claim's UID."""
        with self.locked(key):
            for holder in self.holders(key):
                if holder != claim_uid:
                    return holder
            self._write(key, claim_uid, note, durable=True)
            return None

    def release(self, claim_uid: str) -> None:
        for key in self.held_by(claim_uid):
            self._remove_holder(key, claim_uid)
        files.remove(self._by_claim / claim_uid)

    def drop(self, key: str, claim_uid: str) -> None:
        """Release one key, and keep the claim's others."""
        self._remove_holder(key, claim_uid)
        files.remove(self._by_claim / claim_uid / key)

    def has(self, key: str, claim_uid: str, note: str) -> bool:
        """Return whether the claim holds the key with this note, and its index says so."""
        has_note = files.has_content(self._by_key / key / claim_uid, note.encode())
        return has_note and (self._by_claim / claim_uid / key).exists()

    def holders(self, key: str) -> list[str]:
        return [name for name in files.names_in(self._by_key / key) if is_uid(name)]

    def note(self, key: str, claim_uid: str) -> str | None:
        """Return the holder's note, or None if the claim does not hold the key."""
        try:
            return (self._by_key / key / claim_uid).read_text(errors="replace")
        except FileNotFoundError:
            return None

    def held_by(self, claim_uid: str) -> list[str]:
        return files.names_in(self._by_claim / claim_uid)

    def keys(self, prefix: str) -> list[str]:
        """Return the keys with this prefix that some claim holds."""
        names = files.names_in(self._by_key)
        return [key for key in names if key.startswith(prefix) and self.holders(key)]

    def claims(self) -> list[str]:
        return files.names_in(self._by_claim)

    def _write(self, key: str, claim_uid: str, note: str, *, durable: bool) -> None:
        files.replace(self._by_claim / claim_uid / key, b"", durable=durable)
        files.replace(self._by_key / key / claim_uid, note.encode(), durable=durable)

    def _remove_holder(self, key: str, claim_uid: str) -> None:
        with self.locked(key):
            files.remove(self._by_key / key / claim_uid)
            files.remove(self._by_key / key / f"{claim_uid}{files.TEMPORARY}")
            with suppress(OSError):  # others still hold it
                (self._by_key / key).rmdir()
