"""Each change to a claim's files, made whole under the claim's lock. Every method blocks.

`apply_change` and `undo_change` may hang in a kind, so each call gets a thread of its own. That
thread goes on if its caller is cancelled, which is why it takes the locks and reads the record.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dra_driver.agent.cdi import ClaimSpecs
from dra_driver.agent.claims.metadata import write_metadata
from dra_driver.agent.claims.plan import Plan, Step, no_longer_offered
from dra_driver.agent.claims.records import NewerRecordError, Record, RecordedChange, Records
from dra_driver.agent.routes.gate import RouteRecords
from dra_driver.infra import files
from dra_driver.infra.hook_program import HookProgram
from dra_driver.infra.state import DriverState
from dra_driver.model.claims import Claim, Result
from dra_driver.model.edits import Edits, merged
from dra_driver.model.errors import ClaimError, TenantError, WaitError, caused_by
from dra_driver.sdk.interface import Grant, HostChangingKind, State


class ClaimConflictError(WaitError):
    """Another claim, or an older allocation of this one, has to be unprepared first."""

    def __init__(self, message: str, claim_uid: str) -> None:
        super().__init__(message)
        self.claim_uid = claim_uid


class UnpreparedError(TenantError):
    def __init__(self) -> None:
        super().__init__("the claim was unprepared while it was being prepared")


@dataclass(frozen=True)
class ClaimSnapshot:
    """A claim's files at one moment. It has no record if that was lost or set aside."""

    uid: str
    record: Record | None
    modified_at: int | None
    set_aside: bool
    unpreparing: bool


class ClaimStore:
    def __init__(
        self, state: DriverState, cdi_dir: Path, driver: str, hook: HookProgram | None = None
    ) -> None:
        self.specs = ClaimSpecs(cdi_dir, driver, hook)
        self.records = Records(state.claims)
        self.holds = state.holds
        self.allocated: dict[str, tuple[Result, ...]] = {}  # by claim, for health and slot limits
        self._state, self._driver = state, driver

    def claim_uids(self) -> set[str]:
        """Return every claim that has left anything on this node."""
        return self.records.claim_uids() | self.specs.claim_uids() | {*self.holds.claims()}

    def allocated_results(self) -> list[Result]:
        """Return what the prepared claims hold. It does not block, and needs no lock."""
        return [result for results in list(self.allocated.values()) for result in results]

    def read_allocations(self) -> None:
        """Learn what the recorded claims hold, without waiting for their locks."""
        for uid in self.records.claim_uids() - self.allocated.keys():
            with suppress(ClaimError):  # `rebuild` reports a record that can't be read
                if (record := self.records.peek(uid)) and record.prepared:
                    self.allocated[uid] = record.claim.results
                    if self.records.modified_at(uid) is None:  # unprepared since the look
                        self.allocated.pop(uid, None)

    def snapshot(self, uid: str) -> ClaimSnapshot:
        with self._locked(uid):
            return self._snapshot(uid)

    # Prepare

    def begin(self, plan: Plan) -> Record:
        """Record the intent and take the exclusive devices. An earlier record is kept as it is."""
        uid = plan.claim.ref.uid
        with self._locked(uid):
            record = self.records.load(uid)
            if record is None and self.records.is_unpreparing(uid):
                raise ClaimConflictError("the claim is still being unprepared", uid)
            if record and not record.claim.same_allocation(plan.claim):
                raise ClaimConflictError("the claim has been allocated anew", uid)
            if not (record and record.prepared):
                plan.check_offered()
            if record:
                self.records.touch(uid)
            else:
                record = Record(claim=plan.claim, kinds=plan.kind_keys)
                self.records.save(record)
            self._hold_devices(plan)
            if not record.prepared:
                plan.check_offered()  # again, now that the ledger's keeper can see the claim
                self._check_routes(plan)
            return record

    def apply_change(self, step: Step, kind: HostChangingKind, grant: Grant) -> None:
        """Record the change and then make it. A repeated Prepare makes the recorded one again."""
        uid = step.claim.ref.uid
        with self._changing_host(uid):
            with self._locked(uid):
                recorded = self._record_of(step.claim).changes
            for change in recorded:
                if (change.kind, change.request) == (step.kind_key, step.request):
                    kind.apply_change(grant, change.details)
                    return
            if details := dict(kind.plan_change(grant)):
                change = RecordedChange(kind=step.kind_key, request=step.request, details=details)
                with self._locked(uid):
                    record = self._record_of(step.claim)
                    changes = (*record.changes, change)
                    self.records.save(record.model_copy(update={"changes": changes}))
                kind.apply_change(grant, change.details)

    def finish(self, plan: Plan, states: Mapping[str, State]) -> None:
        """Write the claim's files, and then record the result."""
        with self._locked(plan.claim.ref.uid):
            record = self._record_of(plan.claim)
            # If another Prepare of this claim finished first, its pod may be running by now.
            decided = {name: dict(state) for name, state in states.items()} | record.states
            self._write_claim_files(plan, decided)
            update = {"claim": plan.claim, "prepared": True, "states": decided}
            self.records.save(record.model_copy(update=update))

    def begin_and_finish(self, plan: Plan) -> bool:
        """For a plan of only edits the intent is the result, so one write records both.

        Do nothing, and return False, unless the claim is new here.
        """
        uid, records = plan.claim.ref.uid, self.records
        with self._locked(uid):
            if records.exists(uid):
                return False
            plan.check_offered()
            states: dict[str, dict[str, str]] = {step.name: {} for step in plan.steps}
            record = Record(claim=plan.claim, prepared=True, kinds=plan.kind_keys, states=states)
            try:
                records.save(record)
                plan.check_offered()  # again, now that the ledger's keeper can see the claim
                self._write_claim_files(plan, states)
            except Exception:
                self._erase(uid)  # now: once the lock is free, a pod may depend on the record
                raise
            return True

    def rebuild(self, uid: str, make_plan: Callable[[Claim], Plan]) -> None:
        """Put back whatever follows from the record and today's hardware."""
        with self._locked(uid):
            record = self.records.load(uid)
            if record is None:
                self.allocated.pop(uid, None)  # another agent unprepared it
            elif record.prepared:
                self.allocated[uid] = record.claim.results
                plan = make_plan(record.claim)
                self._hold_devices(plan)
                self._write_claim_files(plan, record.states)

    # Unprepare

    def remove(
        self,
        uid: str,
        only_if: Callable[[ClaimSnapshot], bool],
        needs_unprepare: Callable[[str], bool],
    ) -> ClaimSnapshot | None:
        """Remove as much of the claim as can go before its kinds have done their part.

        If they have a part, the snapshot is `unpreparing`, and its record says what is left to do.
        The claim keeps its devices for as long as it has changes to undo.
        """
        with self._locked(uid):
            try:
                snapshot = self._snapshot(uid)
            except NewerRecordError:
                snapshot = ClaimSnapshot(uid, None, self.records.modified_at(uid), False, False)
            if not only_if(snapshot):
                return None
            record = snapshot.record
            has_work = record and (record.changes or any(map(needs_unprepare, record.kinds)))
            if has_work and not snapshot.unpreparing:
                self.records.mark_unpreparing(uid)
                snapshot = replace(snapshot, unpreparing=True)
            if record and record.changes:
                self.specs.remove(uid)
            else:
                self._erase(uid)
            return snapshot

    def undo_change(self, uid: str, kind: HostChangingKind, change: RecordedChange) -> None:
        """Undo the change and then strike it from the record, unless that has been done."""
        with self._changing_host(uid):
            with self._locked(uid):
                record = self.records.load(uid, unpreparing=True)
            if record and change in record.changes:
                kind.undo_change(change.details)
                remaining = tuple(other for other in record.changes if other != change)
                self.update_unpreparing(uid, changes=remaining, undo_error=None)

    def update_unpreparing(self, uid: str, **fields: object) -> None:
        """Record progress or a failure, unless another agent has finished the work."""
        with self._locked(uid):
            if record := self.records.load(uid, unpreparing=True):
                self.records.save(record.model_copy(update=fields), unpreparing=True)

    def finish_unpreparing(self, uid: str) -> None:
        with self._locked(uid):
            self.records.remove_unpreparing(uid)

    def _erase(self, uid: str) -> None:
        """Remove the record last, so that a crash leaves a reason to come back."""
        self.specs.remove(uid)
        files.remove(self._state.claim_directory(uid))
        self.holds.release(uid)
        self.records.remove(uid)
        self.allocated.pop(uid, None)

    def _locked(self, uid: str) -> AbstractContextManager[None]:
        return self._state.locks.holding(self._state.claim_lock(uid))

    def _changing_host(self, uid: str) -> AbstractContextManager[None]:
        """Keeps a change to the host and its undo apart. It is taken before the claim's lock."""
        return self._state.locks.holding(f"the host change of claim {uid}")

    def _snapshot(self, uid: str) -> ClaimSnapshot:
        records = self.records
        record = records.load(uid)
        unpreparing = None if record else records.load(uid, unpreparing=True)
        return ClaimSnapshot(
            uid,
            record or unpreparing,
            records.modified_at(uid),
            set_aside=records.is_set_aside(uid),
            unpreparing=unpreparing is not None,
        )

    def _record_of(self, claim: Claim) -> Record:
        record = self.records.load(claim.ref.uid)
        if record is None or not record.claim.same_allocation(claim):
            raise UnpreparedError
        return record

    def _hold_devices(self, plan: Plan) -> None:
        ref, holds = plan.claim.ref, self.holds
        for kind in plan.one_route_kinds:
            holds.share(self._state.kind_key(kind), ref.uid, note=str(ref), durable=True)
        for device in sorted(plan.exclusive):
            key = self._state.device_key(device)
            if holder := holds.take(key, ref.uid, note=str(ref)):
                raise ClaimConflictError(
                    f"device {device} is held by claim {holds.note(key, holder)} (UID {holder}) "
                    "and can't be shared: it is free once that claim's pod is gone",
                    holder,
                )

    def _check_routes(self, plan: Plan) -> None:
        """The plan may be older than a change of route, or this agent's config may be."""
        for kind in plan.one_route_kinds:
            if not RouteRecords(self._state).load(kind).open_to_claims:
                with caused_by(kind):
                    raise no_longer_offered(kind)

    def _write_claim_files(self, plan: Plan, states: Mapping[str, State]) -> None:
        directory = self._state.claim_directory(plan.claim.ref.uid)
        files.make_directory(directory)
        for step in plan.steps:
            with caused_by(step.kind_key):
                step.kind.restore(step.grant(states))
        edits = plan.edits(states)
        mounts = write_metadata(directory, self._driver, plan.claim, plan.devices_with_metadata)
        for position, mount in mounts.items():
            edits[position] = merged([edits[position], Edits(mounts=(mount,))])
        self.specs.write(plan.claim, edits)
        self.allocated[plan.claim.ref.uid] = plan.claim.results
