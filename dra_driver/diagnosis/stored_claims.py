"""The claims in a node's state directory, read without the agent's locks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dra_driver.claims.records import Record, Records
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import DRIVER
from dra_driver.storage.state import DriverState


@dataclass(frozen=True)
class StoredClaim:
    """It has a record, or else a fault."""

    uid: str
    state: DriverState
    record: Record | None = None
    fault: ClaimError | None = None
    prepared_at: float | None = None  # the latest Prepare

    @property
    def holds(self) -> list[str]:
        """Its keys, which outlive a record that can't be read."""
        return self.state.holds.held_by(self.uid)


def stored_claims(kubelet_dir: Path) -> Iterator[StoredClaim]:
    for driver in (DRIVER, *DriverState(kubelet_dir).other_drivers()):
        state = DriverState(kubelet_dir, driver)
        records = Records(state.claims)
        for uid in sorted(records.claim_uids()):
            try:
                record, stamp = records.peek(uid), records.stamp(uid)
            except ClaimError as fault:
                yield StoredClaim(uid, state, fault=fault)
            else:
                if record and stamp:
                    yield StoredClaim(uid, state, record, prepared_at=stamp / 1e9)
