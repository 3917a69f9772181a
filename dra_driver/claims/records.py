"""`claims/<uid>.json`: the truth about one claim. Callers hold the claim's lock."""

import json
import logging
import os
import time
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from dra_driver.model.claims import Claim
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import is_uid
from dra_driver.storage import files

log = logging.getLogger(__name__)

FORMAT = 1  # raised only for a change that an older release would misread
_SET_ASIDE = ".unreadable"
_MOST_BYTES = 4 * 2**20  # more than the API server stores of a whole claim
_DAMAGE = (ValueError, RecursionError, IsADirectoryError)


class Record(BaseModel):
    """A new field needs a default. Unknown fields are ignored."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    claim: Claim
    prepared: bool = False  # False: only the intent
    kinds: tuple[str, ...] = ()
    states: dict[str, dict[str, str]] = {}  # what each kind decided, by "<request> <kind>"


class NewerRecordError(ClaimError):
    pass


class UnreadableRecordError(ClaimError):
    pass


class Records:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def load(self, uid: str) -> Record | None:
        """None if there is none, or if it is unreadable and has now been set aside."""
        path = self._path(uid)
        try:
            return self._parse(path, uid)
        except FileNotFoundError:
            return None
        except _DAMAGE:
            aside = path.with_name(path.name + _SET_ASIDE)
            files.remove(aside)
            path.rename(aside)
            log.error(
                "record %s is unreadable and was set aside as %s; "
                "what its claim holds stays held until the claim is unprepared or deleted",
                path,
                aside.name,
            )
            return None

    def peek(self, uid: str) -> Record | None:
        """As `load`, but it needs no lock and changes nothing. Raises UnreadableRecordError."""
        path = self._path(uid)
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
        with path.open("rb") as file:
            data = json.loads(file.read(_MOST_BYTES))
        match data:
            case {"format": int(found)} if found > FORMAT:
                raise NewerRecordError(
                    f"record {path} has format {found}, and this release reads {FORMAT}: "
                    "run the newer release again, or delete the claim's pod"
                )
        record = Record.model_validate(data)
        if record.claim.ref.uid != uid:
            raise ValueError("another claim's record")
        return record

    def save(self, record: Record) -> None:
        path = self._path(record.claim.ref.uid)
        files.replace(path, record.model_dump_json().encode(), durable=True, mode=0o600)

    def touch(self, uid: str) -> None:
        now = time.time_ns()
        os.utime(self._path(uid), ns=(now, now))

    def stamp(self, uid: str) -> int | None:
        """Changes with every Prepare, so that cleanup can tell that its proof is out of date."""
        try:
            return self._path(uid).stat().st_mtime_ns
        except FileNotFoundError:
            return None

    def is_set_aside(self, uid: str) -> bool:
        return os.path.lexists(f"{self._path(uid)}{_SET_ASIDE}")

    def remove(self, uid: str) -> None:
        path = self._path(uid)
        for suffix in (files.TEMPORARY, _SET_ASIDE):
            files.remove(path.with_name(path.name + suffix))
        if os.path.lexists(path):
            files.remove(path)
            files.sync_directory(self._directory)  # or a power cut could bring back its holds

    def claim_uids(self) -> set[str]:
        """The claims that have a record or a config directory here, in any condition."""
        uids = set()
        for name in files.names_in(self._directory):
            uid, _, suffix = name.partition(".")
            record = suffix in ("json", f"json{files.TEMPORARY}", f"json{_SET_ASIDE}")
            if is_uid(uid) and (record or files.is_real_directory(self._directory / uid)):
                uids.add(uid)
        return uids

    def _path(self, uid: str) -> Path:
        return self._directory / f"{uid}.json"
