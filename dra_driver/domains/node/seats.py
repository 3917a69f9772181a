"""A claim's own directory for one Domain: the shared files, hard-linked, and `identity.json`.

Everything here blocks.
"""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dra_driver.domains.node.contents import PEERS
from dra_driver.domains.node.directories import DomainDirectories
from dra_driver.domains.node.types import hold_key
from dra_driver.infra.storage.files import as_json
from dra_driver.infra.storage.projection import project, projected
from dra_driver.infra.storage.state import DriverState
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json


class Seat(BaseModel):
    """Kept as the note on the claim's hold, so that an update needs no claim record."""

    claim: ObjectRef
    domain: ObjectRef
    node: str
    pod: ObjectRef | None = None  # the claim's owner

    def identity(self, peers: list[Json]) -> Json:
        identity = self.model_dump(exclude_none=True)
        for peer in peers:
            if self.pod and peer["podUID"] == self.pod.uid:
                identity |= {"index": peer["index"], "mac": peer["mac"]}
        return identity


class Seats:
    def __init__(self, state: DriverState, directories: DomainDirectories) -> None:
        self._state, self._directories = state, directories

    def directory(self, seat: Seat) -> Path:
        return self._state.claim_directory(seat.claim.uid) / seat.domain.name

    def has_files(self, domain_uid: str) -> bool:
        return bool(projected(self._directories.path(domain_uid)))

    def furnish(self, seat: Seat) -> None:
        """The caller holds the claim's lock."""
        with self._directories.locked(seat.domain.uid):
            shared = projected(self._directories.path(seat.domain.uid))
            # If the shared files were lost, the claim keeps its links until the watch is back.
            if peers := shared.get(PEERS):
                identity = as_json(seat.identity(json.loads(peers.read_bytes())))
                project(self.directory(seat), {**shared, "identity.json": identity})

    def furnish_all(self, domain_uid: str) -> None:
        """Every claim is tried before the first failure is raised."""
        failures: list[Exception] = []
        for claim_uid in self._state.holds.holders(hold_key(domain_uid)):
            try:
                self._refresh(domain_uid, claim_uid)
            except (DriverError, OSError) as failure:
                failures.append(failure)
        if failures:
            raise failures[0]

    def _refresh(self, domain_uid: str, claim_uid: str) -> None:
        with self._state.locks.holding(self._state.claim_lock(claim_uid)):
            note = self._state.holds.note(hold_key(domain_uid), claim_uid)
            try:
                seat = Seat.model_validate_json(note or "")
            except ValidationError:
                return  # released meanwhile; or cut short, and its record will restore it
            self.furnish(seat)
