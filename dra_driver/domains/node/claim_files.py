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


class Slot(BaseModel):
    """One claim's use of one Domain.

    It is stored as the note on the claim's hold, so that an update needs no claim record.
    """

    claim: ObjectRef
    domain: ObjectRef
    node: str
    pod: ObjectRef | None = None  # the claim's owner
    artifacts: dict[str, str] | None = None  # the digests that it was prepared with, by name

    def identity(self, peers: list[Json]) -> Json:
        identity = self.model_dump(exclude_none=True)
        for peer in peers:
            if self.pod and peer["podUID"] == self.pod.uid:
                identity |= {"index": peer["index"], "mac": peer["mac"]}
        return identity


class ClaimFiles:
    def __init__(self, state: DriverState, directories: DomainDirectories) -> None:
        self._state, self._directories = state, directories

    def directory(self, slot: Slot) -> Path:
        return self._state.claim_directory(slot.claim.uid) / slot.domain.name

    def has_files(self, domain_uid: str) -> bool:
        return bool(projected(self._directories.path(domain_uid)))

    def write_claim_files(self, slot: Slot) -> None:
        """Link the Domain's files into the claim's directory. The caller has the claim's lock."""
        with self._directories.locked(slot.domain.uid):
            shared = projected(self._directories.path(slot.domain.uid))
            # If the shared files were lost, the claim keeps its links until the watch is back.
            if peers := shared.get(PEERS):
                identity = as_json(slot.identity(json.loads(peers.read_bytes())))
                project(self.directory(slot), {**shared, "identity.json": identity})

    def update_all(self, domain_uid: str) -> None:
        """Update the files of each of the Domain's claims, and then raise the first failure."""
        failures: list[Exception] = []
        for claim_uid in self._state.holds.holders(hold_key(domain_uid)):
            try:
                self._update(domain_uid, claim_uid)
            except (DriverError, OSError) as failure:
                failures.append(failure)
        if failures:
            raise failures[0]

    def _update(self, domain_uid: str, claim_uid: str) -> None:
        with self._state.locks.holding(self._state.claim_lock(claim_uid)):
            note = self._state.holds.note(hold_key(domain_uid), claim_uid)
            try:
                slot = Slot.model_validate_json(note or "")
            except ValidationError:
                return  # The claim has gone, or a crash cut the note short and a rebuild follows.
            self.write_claim_files(slot)
