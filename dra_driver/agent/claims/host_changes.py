"""Makes and undoes the changes of a kind that changes the host.

Both functions may hang in the kind, so each call gets a thread of its own. That thread goes on if
its caller is cancelled, which is why it takes the lock itself, and reads the record under it.
"""

from dra_driver.agent.claims.plan import Step
from dra_driver.agent.claims.records import RecordedChange
from dra_driver.agent.claims.store import ClaimStore
from dra_driver.sdk.interface import Grant, HostChangingKind


def apply_change(store: ClaimStore, step: Step, kind: HostChangingKind, grant: Grant) -> None:
    """Record the change and then make it. A repeated Prepare makes the recorded one again."""
    with store.changing_host(step.claim.ref.uid):
        for change in store.recorded_changes(step.claim):
            if (change.kind, change.request) == (step.kind_key, step.request):
                kind.apply_change(grant, change.details)
                return
        if details := dict(kind.plan_change(grant)):
            change = RecordedChange(kind=step.kind_key, request=step.request, details=details)
            store.record_change(step.claim, change)
            kind.apply_change(grant, change.details)


def undo_change(
    store: ClaimStore, claim_uid: str, kind: HostChangingKind, change: RecordedChange
) -> None:
    """Undo the change and then strike it from the record, unless that has been done."""
    with store.changing_host(claim_uid):
        changes = store.changes_to_undo(claim_uid)
        if change in changes:
            kind.undo_change(change.details)
            remaining = tuple(other for other in changes if other != change)
            store.update_unpreparing(claim_uid, changes=remaining, undo_error=None)
