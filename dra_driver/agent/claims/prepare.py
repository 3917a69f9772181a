"""Prepare: validate, record the intent, act, record the result."""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial

from dra_driver.agent.claims.cleanup import Cleanup
from dra_driver.agent.claims.plan import Plan, Planner
from dra_driver.agent.claims.records import Record
from dra_driver.agent.claims.store import (
    ClaimConflictError,
    ClaimSnapshot,
    ClaimStore,
    apply_change,
)
from dra_driver.agent.claims.unprepare import Preparation, Unpreparer
from dra_driver.agent.inventory.catalog import Entry
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.infra import metrics
from dra_driver.infra.signals import until
from dra_driver.infra.tasks import OrdinaryWait, waited_for, waiting_for
from dra_driver.infra.threads import may_hang, on_disk
from dra_driver.kube.api import Api, retry_transient
from dra_driver.kube.claims import CLAIMS_FOR_NODES, claim_of
from dra_driver.model.claims import Claim, ObjectRef, Result
from dra_driver.model.devices import Route
from dra_driver.model.errors import ClaimError, TenantError, WaitError, caused_by, describe, quoted
from dra_driver.model.names import is_dns_label, is_object_name, is_uid
from dra_driver.sdk.interface import State

log = logging.getLogger(__name__)


class OverdueError(ClaimError):
    """Time ran out on something that a healthy node does quickly."""


@dataclass(frozen=True)
class PreparedDevice:
    result: Result
    cdi_id: str


@dataclass(frozen=True)
class Preparer:
    api: Api
    inventory: Inventory
    planner: Planner
    store: ClaimStore
    unpreparer: Unpreparer
    cleanup: Cleanup

    async def prepare(self, ref: ObjectRef, seconds: float) -> list[PreparedDevice]:
        """Idempotent, and safe beside any other call, in this agent or another.

        A refusal leaves nothing behind. Running out of time keeps the intent and what was done
        for it, because the kubelet will either ask again or unprepare. The exception is a claim
        that has begun to change the host, which is undone.
        """
        with metrics.preparing(Route.DRA) as kinds:
            return await self._within(seconds, ref, kinds)

    async def _within(
        self, seconds: float, ref: ObjectRef, kinds: set[str]
    ) -> list[PreparedDevice]:
        deadline = asyncio.timeout(seconds)
        preparation = Preparation(deadline)
        try:
            with self.unpreparer.may_interrupt(ref.uid, preparation):
                async with deadline:
                    claim = await self._read(ref)
                    kinds.update(entry.key for entry in await self._scanned(claim))
                    return await self._prepare(self.planner.plan(claim, self.inventory.catalog))
        except TimeoutError as timeout:
            if preparation.interrupted:
                raise TenantError("the claim was unprepared while it was being prepared") from None
            what = waited_for(timeout) or "the node"
            error = WaitError if isinstance(what, OrdinaryWait) else OverdueError
            raise error(f"still waiting after {seconds:.0f} s for {what}") from None

    async def _prepare(self, plan: Plan) -> list[PreparedDevice]:
        claim, ref = plan.claim, plan.claim.ref
        if not (plan.only_edits and await on_disk(self.store.begin_and_finish, plan)):
            await self._act(plan)
        devices = ", ".join(result.device for result in claim.results)
        log.info("prepared claim %s (%s): %s", ref, ref.uid, devices)
        return [
            PreparedDevice(result, self.store.specs.device_id(ref.uid, position))
            for position, result in enumerate(claim.results)
        ]

    async def _act(self, plan: Plan) -> None:
        uid, changes_host = plan.claim.ref.uid, False
        try:
            states: dict[str, State] = {**(await self._begin(plan)).states}
            for step in plan.steps:
                with caused_by(step.kind_key):
                    states[step.name] = await step.kind.prepare(step.grant(states))
            for step, kind in plan.host_changes:
                changes_host = True
                what = partial("{} to change the host".format, step.kind_key)
                with caused_by(step.kind_key), waiting_for(what, fault=True):
                    await may_hang(
                        partial(apply_change, self.store, step, kind, step.grant(states))
                    )
            await on_disk(self.store.finish, plan, states)
        except asyncio.CancelledError:
            if changes_host:
                await self.unpreparer.release_later(uid, _never_prepared)
            raise
        except Exception as error:
            try:
                await self.unpreparer.release(uid, _never_prepared)
            except ClaimError as undo_error:
                raise ClaimError(f"{describe(error)}; {undo_error}") from error
            raise

    async def _read(self, ref: ObjectRef) -> Claim:
        if not (is_uid(ref.uid) and is_dns_label(ref.namespace) and is_object_name(ref.name)):
            raise ClaimError(
                f"claim {quoted(str(ref))} with UID {quoted(ref.uid)} is not one that Kubernetes "
                "could have made"
            )
        found = await retry_transient(
            lambda: self.api.get(CLAIMS_FOR_NODES, ref.namespace, ref.name)
        )
        if found is None:
            raise TenantError(f"claim {ref} not found: it was deleted, so delete its pod too")
        if (uid := found["metadata"]["uid"]) != ref.uid:
            raise TenantError(
                f"claim {ref} has UID {uid}, not {ref.uid}: it was replaced, so replace its pod too"
            )
        claim = claim_of(found, self.planner.driver)
        if not claim.results:
            raise TenantError(
                f"claim {ref} is not allocated any device of {self.planner.driver}: "
                "let the scheduler place its pod"
            )
        return claim

    async def _scanned(self, claim: Claim) -> list[Entry]:
        """Return the claim's devices on this node, after any first scan that may find one."""
        inventory, driver = self.inventory, self.planner.driver

        def entries() -> list[Entry | None]:
            return [inventory.catalog.find(driver, result.device) for result in claim.results]

        if inventory.unscanned:
            with waiting_for(lambda: f"the first scan of {', '.join(inventory.unscanned)}"):
                await until(lambda: not inventory.unscanned or all(entries()), inventory.changes)
        await inventory.review(filter(None, entries()))
        return [entry for entry in entries() if entry]

    async def _begin(self, plan: Plan) -> Record:
        """Record the intent, after removing any claim that is in the way and is on its way out."""
        not_removed: set[str] = set()
        while True:
            try:
                return await on_disk(self.store.begin, plan)
            except ClaimConflictError as conflict:
                uid = conflict.claim_uid
                if uid == plan.claim.ref.uid:
                    await self.unpreparer.release(uid, partial(_is_outdated, plan.claim))
                elif uid in not_removed:
                    raise
                elif not await self._remove_other(uid):
                    not_removed.add(uid)  # Try once more: another task may have just removed it.

    async def _remove_other(self, uid: str) -> bool:
        """Return whether a claim that holds one of this claim's devices could be removed."""
        try:
            finished = await self.unpreparer.finish_pending(uid)
        except ClaimError as error:
            raise ClaimError(
                f"an earlier claim still holds a device of this one: {error}"
            ) from None
        return finished or await self.cleanup.remove_if_orphaned(uid)


def _is_outdated(claim: Claim, snapshot: ClaimSnapshot) -> bool:
    record = snapshot.record
    return snapshot.unpreparing or not (record and record.claim.same_allocation(claim))


def _never_prepared(snapshot: ClaimSnapshot) -> bool:
    """A record that can't be read, or is of a newer format, may belong to a running pod."""
    if snapshot.set_aside or snapshot.unpreparing:
        return False
    return not snapshot.record.prepared if snapshot.record else snapshot.modified_at is None
