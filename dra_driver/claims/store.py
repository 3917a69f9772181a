"""Each change to a claim's files, made whole under the claim's lock. Every method blocks."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from dra_driver.claims.cdi import ClaimSpecs
from dra_driver.claims.plan import Plan
from dra_driver.claims.records import NewerRecordError, Record, Records
from dra_driver.kinds.interface import State
from dra_driver.model.claims import Claim
from dra_driver.model.errors import ClaimError
from dra_driver.storage import files
from dra_driver.storage.state import DriverState


class InTheWayError(ClaimError):
    """Another claim, or an older allocation of this one, has to go first."""

    def __init__(self, message: str, claim_uid: str) -> None:
        super().__init__(message)
        self.claim_uid = claim_uid


@dataclass(frozen=True)
class Sighting:
    """A claim's files at one moment. It has no record if that was lost or set aside."""

    uid: str
    record: Record | None
    stamp: int | None
    set_aside: bool


class ClaimStore:
    def __init__(self, state: DriverState, cdi_dir: Path, driver: str) -> None:
        self.specs = ClaimSpecs(cdi_dir, driver)
        self.allocated: dict[str, tuple[str, ...]] = {}  # device names by claim, for health alone
        self._state = state
        self._records = Records(state.claims)

    def claim_uids(self) -> set[str]:
        """Every claim that has left anything on this node."""
        return self._records.claim_uids() | self.specs.claim_uids() | {*self._state.holds.claims()}

    def sight(self, uid: str) -> Sighting:
        with self._locked(uid):
            return self._sighting(uid, self._records.load(uid))

    def begin(self, plan: Plan) -> Record:
        """Record the intent and take the exclusive devices. Returns an earlier record as it is."""
        uid = plan.claim.ref.uid
        with self._locked(uid):
            record = self._records.load(uid)
            if record and not record.claim.same_allocation(plan.claim):
                raise InTheWayError("the claim has been allocated anew", uid)
            if not (record and record.prepared) and (objection := plan.objection):
                raise ClaimError(objection)
            if record:
                self._records.touch(uid)
            else:
                record = Record(claim=plan.claim, kinds=plan.kind_keys)
                self._records.save(record)
            self._hold_devices(plan)
            if not record.prepared:
                self._check_routes(plan)
            return record

    def finish(self, plan: Plan, states: Mapping[str, State]) -> None:
        """Write what is derived, then record the result."""
        with self._locked(plan.claim.ref.uid):
            record = self._records.load(plan.claim.ref.uid)
            if record is None or not record.claim.same_allocation(plan.claim):
                raise ClaimError("the claim was unprepared while it was being prepared")
            # If another Prepare of this claim finished first, its pod may be running by now.
            decided = {name: dict(state) for name, state in states.items()} | record.states
            self._derive(plan, decided)
            update = {"claim": plan.claim, "prepared": True, "states": decided}
            self._records.save(record.model_copy(update=update))

    def begin_and_finish(self, plan: Plan) -> bool:
        """For a plan of only edits the intent is the result, so one write records both.

        Does nothing, and returns False, unless the claim is new here and can be prepared.
        """
        uid = plan.claim.ref.uid
        with self._locked(uid):
            known = self._records.stamp(uid) is not None or self._records.is_set_aside(uid)
            if known or plan.objection:
                return False
            states: dict[str, dict[str, str]] = {step.name: {} for step in plan.steps}
            record = Record(claim=plan.claim, prepared=True, kinds=plan.kind_keys, states=states)
            try:
                self._records.save(record)
                self._derive(plan, states)
            except Exception:
                self._erase(uid)  # now: once the lock is free, a pod may depend on the record
                raise
            return True

    def rebuild(self, uid: str, plan: Callable[[Claim], Plan]) -> None:
        """Put back whatever follows from the record and today's hardware."""
        with self._locked(uid):
            record = self._records.load(uid)
            if record is None:
                self.allocated.pop(uid, None)  # another agent unprepared it
            elif record.prepared:
                self._note_allocation(record.claim)
                planned = plan(record.claim)
                self._hold_devices(planned)
                self._derive(planned, record.states)

    def remove(self, uid: str, only_if: Callable[[Sighting], bool]) -> Sighting | None:
        with self._locked(uid):
            try:
                record = self._records.load(uid)
            except NewerRecordError:
                record = None
            sighting = self._sighting(uid, record)
            if not only_if(sighting):
                return None
            self._erase(uid)
            return sighting

    def _erase(self, uid: str) -> None:
        """Remove all of the claim, the record last so that a crash leaves a reason to come back."""
        self.specs.remove(uid)
        files.remove(self._state.claim_directory(uid))
        self._state.holds.release(uid)
        self._records.remove(uid)
        self.allocated.pop(uid, None)

    def _sighting(self, uid: str, record: Record | None) -> Sighting:
        return Sighting(uid, record, self._records.stamp(uid), self._records.is_set_aside(uid))

    def _locked(self, uid: str) -> AbstractContextManager[None]:
        return self._state.locks.holding(self._state.claim_lock(uid))

    def _hold_devices(self, plan: Plan) -> None:
        ref, holds = plan.claim.ref, self._state.holds
        for kind in plan.one_route_kinds:
            holds.share(self._state.kind_key(kind), ref.uid, note=str(ref), durable=True)
        for device in sorted(plan.exclusive):
            key = self._state.device_key(device)
            if holder := holds.take(key, ref.uid, note=str(ref)):
                raise InTheWayError(
                    f"device {device} is held by claim {holds.note(key, holder)} (UID {holder}) "
                    "and can't be shared: it is free once that claim's pod is gone",
                    holder,
                )

    def _check_routes(self, plan: Plan) -> None:
        """The plan may be older than a change of route, or this agent's config may be."""
        for kind in plan.one_route_kinds:
            if not self._state.routes.load(kind).open_to_claims:
                raise ClaimError(
                    f"{kind} is no longer offered to claims on this node: "
                    "delete the pod so that it is scheduled again"
                )

    def _derive(self, plan: Plan, states: Mapping[str, State]) -> None:
        uid = plan.claim.ref.uid
        files.make_directory(self._state.claim_directory(uid))
        for step in plan.steps:
            step.kind.restore(step.grant(states))
        self.specs.write(plan.claim, plan.edits(states))
        self._note_allocation(plan.claim)

    def _note_allocation(self, claim: Claim) -> None:
        self.allocated[claim.ref.uid] = tuple(result.device for result in claim.results)
