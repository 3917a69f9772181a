"""`claims/<uid>.json`: the truth about one claim. Callers hold the claim's lock.

When Unprepare has work that can fail, the record is renamed to `<uid>.json.unpreparing`, and it
stays under that name until the work has succeeded.
"""

import json
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from dra_driver.infra import files
from dra_driver.infra.state import DriverState
from dra_driver.model.claims import Claim
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import DRIVER, is_uid

log = logging.getLogger(__name__)

FORMAT = 1  # raised only for a change that an older release would misread
_SET_ASIDE = ".unreadable"
_UNPREPARING = ".unpreparing"
_SUFFIXES = ("", files.TEMPORARY, _SET_ASIDE, _UNPREPARING, _UNPREPARING + files.TEMPORARY)
_MAX_BYTES = 4 * 2**20  # more than the API server stores of a whole claim
_DAMAGE = (ValueError, RecursionError, IsADirectoryError)


class RecordedChange(BaseModel):
    """A change to the host that may have been made, in whole or in part."""

    model_config = ConfigDict(frozen=True)

    kind: str
    request: str
    details: dict[str, str]


class Record(BaseModel):
    """A new field needs a default. Unknown fields are ignored."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    claim: Claim
    prepared: bool = False  # False: only the intent has been recorded
    kinds: tuple[str, ...] = ()
    states: dict[str, dict[str, str]] = {}  # what each kind decided, by "<request> <kind>"
    changes: tuple[RecordedChange, ...] = ()  # oldest first
    undo_error: str | None = None  # why the latest attempt to unprepare the claim failed


class NewerRecordError(ClaimError):
    fix = "run the newer release again, or delete the claim's pod"

    def __init__(self, path: Path, found: int) -> None:
        self.problem = f"record {path} has format {found}, and this release reads {FORMAT}"
        super().__init__(f"{self.problem}: {self.fix}")


class UnreadableRecordError(ClaimError):
    pass


class Records:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def load(self, uid: str, *, unpreparing: bool = False) -> Record | None:
        """Return None if there is no record, or if it is unreadable and has now been set aside."""
        path = self._path(uid, _UNPREPARING if unpreparing else "")
        try:
            return self._parse(path, uid)
        except FileNotFoundError:
            return None
        except _DAMAGE:
            aside = self._path(uid, _SET_ASIDE)
            files.remove(aside)
            path.rename(aside)
            log.error(
                "record %s is unreadable and was set aside as %s; "
                "what its claim holds stays held until the claim is unprepared or deleted, "
                "and any change that was made to the host for it can't be undone",
                path,
                aside.name,
            )
            return None

    def peek(self, uid: str, *, unpreparing: bool = False) -> Record | None:
        """Like `load`, but it needs no lock and changes nothing. Raises UnreadableRecordError."""
        path = self._path(uid, _UNPREPARING if unpreparing else "")
        try:
            return self._parse(path, uid)
        except FileNotFoundError:
            if self.is_set_aside(uid):
                raise UnreadableRecordError(f"record {path}{_SET_ASIDE} was set aside") from None
            return None
        except _DAMAGE:
            raise UnreadableRecordError(f"record {path} is unreadable") from None

    @staticmethod
    def _parse(path: Path, uid: str) -> Record:
        with path.open("rb", buffering=0) as file:
            # `read` allocates as much as it is asked for, which costs more than all the rest.
            data = json.loads(file.read(min(os.fstat(file.fileno()).st_size, _MAX_BYTES)))
        match data:
            case {"format": int(found)} if found > FORMAT:
                raise NewerRecordError(path, found)
        record = Record.model_validate(data)
        if record.claim.ref.uid != uid:
            raise ValueError("another claim's record")
        return record

    def save(self, record: Record, *, unpreparing: bool = False) -> None:
        path = self._path(record.claim.ref.uid, _UNPREPARING if unpreparing else "")
        files.replace(path, record.model_dump_json().encode(), durable=True, mode=0o600)

    def touch(self, uid: str) -> None:
        now = time.time_ns()
        os.utime(self._path(uid), ns=(now, now))

    def modified_at(self, uid: str) -> int | None:
        """In nanoseconds. Every Prepare changes it, so cleanup can tell that its proof is stale."""
        try:
            return self._path(uid).stat().st_mtime_ns
        except FileNotFoundError:
            return None

    def exists(self, uid: str) -> bool:
        """Whether the claim has a record, in any condition."""
        suffixes = ("", _SET_ASIDE, _UNPREPARING)
        return any(os.path.lexists(self._path(uid, suffix)) for suffix in suffixes)

    def is_set_aside(self, uid: str) -> bool:
        return os.path.lexists(self._path(uid, _SET_ASIDE))

    def is_unpreparing(self, uid: str) -> bool:
        return os.path.lexists(self._path(uid, _UNPREPARING))

    def mark_unpreparing(self, uid: str) -> None:
        self._path(uid).rename(self._path(uid, _UNPREPARING))
        files.sync_directory(self._directory)

    def remove(self, uid: str) -> None:
        for suffix in (files.TEMPORARY, _SET_ASIDE):
            files.remove(self._path(uid, suffix))
        if os.path.lexists(path := self._path(uid)):
            files.remove(path)
            files.sync_directory(self._directory)  # or a power cut could bring back its holds

    def remove_unpreparing(self, uid: str) -> None:
        """This is not synced: if a power cut brings the file back, it has no changes to undo."""
        for suffix in (_UNPREPARING + files.TEMPORARY, _UNPREPARING):
            self._path(uid, suffix).unlink(missing_ok=True)

    def claim_uids(self) -> set[str]:
        """Return the claims that have a record or a config directory here, in any condition."""
        uids = set()
        for name in files.names_in(self._directory):
            uid, extension, suffix = name.partition(".json")
            is_record = extension and suffix in _SUFFIXES
            if is_uid(uid) and (is_record or files.is_real_directory(self._directory / uid)):
                uids.add(uid)
        return uids

    def unpreparing_uids(self) -> set[str]:
        names = (name.partition(".") for name in files.names_in(self._directory))
        return {uid for uid, _, suffix in names if suffix == f"json{_UNPREPARING}" and is_uid(uid)}

    def _path(self, uid: str, suffix: str = "") -> Path:
        return self._directory / f"{uid}.json{suffix}"


@dataclass(frozen=True)
class StoredClaim:
    """It has a record, or else a fault."""

    uid: str
    state: DriverState
    record: Record | None = None
    fault: ClaimError | None = None
    prepared_at: float | None = None  # the latest Prepare
    unpreparing: bool = False  # an Unprepare has begun, and has not yet succeeded
    driver: str = DRIVER

    @property
    def holds(self) -> list[str]:
        """Its keys, which outlive a record that can't be read."""
        return self.state.holds.held_by(self.uid)


def stored_claims(kubelet_dir: Path) -> Iterator[StoredClaim]:
    for driver in (DRIVER, *DriverState(kubelet_dir).other_drivers()):
        yield from _claims_of(DriverState(kubelet_dir, driver), driver)


def claimed_devices(kubelet_dir: Path, driver: str) -> dict[str | None, str]:
    """Return a claim for each held device, and under None one whose record is unreadable."""
    state = DriverState(kubelet_dir, driver)
    claimed: dict[str | None, str] = {}
    for stored in _claims_of(state, driver):
        if stored.record is None:
            claimed[None] = stored.uid
        elif not stored.unpreparing:
            claim = stored.record.claim
            claimed |= {r.device: str(claim.ref) for r in claim.results if not r.admin_access}
    prefix = state.device_key("")
    for key in state.holds.keys(prefix):
        for uid in state.holds.holders(key):
            claimed.setdefault(key.removeprefix(prefix), state.holds.note(key, uid) or uid)
    return claimed


def _claims_of(state: DriverState, driver: str) -> Iterator[StoredClaim]:
    records = Records(state.claims)
    for uid in sorted(records.claim_uids()):
        try:
            if (record := records.peek(uid)) and (modified_at := records.modified_at(uid)):
                yield StoredClaim(uid, state, record, prepared_at=modified_at / 1e9, driver=driver)
            elif record := records.peek(uid, unpreparing=True):
                yield StoredClaim(uid, state, record, unpreparing=True, driver=driver)
        except ClaimError as fault:
            yield StoredClaim(uid, state, fault=fault, driver=driver)
