"""Undoes what kinds did for the claims that are left on a node, before their records go."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from dra_driver.agent.claims.records import Record, StoredClaim, stored_claims
from dra_driver.agent.claims.store import ClaimStore
from dra_driver.agent.claims.unprepare import Unpreparer
from dra_driver.agent.config import Config
from dra_driver.model.errors import quoted
from dra_driver.sdk.interface import Kind

ScanKinds = Callable[[], Awaitable[Mapping[str, Kind]]]


@dataclass(frozen=True)
class PendingUndo:
    stored: StoredClaim
    record: Record

    @property
    def kind_keys(self) -> list[str]:
        """The kinds that must be on for it to run."""
        keys = [change.kind for change in self.record.changes] or self.record.kinds
        return list(dict.fromkeys(keys))

    def __str__(self) -> str:
        changes = [f"{change.kind} {quoted(change.details)}" for change in self.record.changes]
        work = ", ".join(changes or self.kind_keys)
        return f"what was done for claim {self.record.claim.ref} ({work})"


@dataclass(frozen=True)
class _ScannedKinds:
    kinds: Mapping[str, Kind]

    def needs_unprepare(self, key: str) -> bool:
        return key in self.kinds

    async def find_kind(self, key: str) -> Kind | None:
        return self.kinds.get(key)


def pending_undos(config: Config) -> list[PendingUndo]:
    """Return the claims that changed the host, and those whose Unprepare has not succeeded."""
    return [
        PendingUndo(stored, stored.record)
        for stored in stored_claims(config.agent.kubelet_dir)
        if stored.record and (stored.unpreparing or stored.record.changes)
    ]


async def run_undo(undo: PendingUndo, config: Config, scan_kinds: ScanKinds) -> None:
    store = ClaimStore(undo.stored.state, config.agent.cdi_dir, undo.stored.driver)
    await Unpreparer(store, _ScannedKinds(await scan_kinds())).unprepare(undo.stored.uid)
