"""Prepare: validate, record the intent, act, record the result."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from dra_driver.agent.claims.cleanup import Cleanup
from dra_driver.agent.claims.plan import Plan, Planner, Step
from dra_driver.agent.claims.records import Record
from dra_driver.agent.claims.store import (
    ClaimConflictError,
    ClaimSnapshot,
    ClaimStore,
    UnpreparedError,
)
from dra_driver.agent.claims.unprepare import Unpreparer
from dra_driver.agent.inventory.catalog import KnownDevice
from dra_driver.agent.routes.ledger_keeper import LedgerKeeper
from dra_driver.infra import metrics
from dra_driver.infra.signals import until
from dra_driver.infra.tasks import OrdinaryWait, waited_for, waiting_for
from dra_driver.infra.threads import may_hang, on_disk
from dra_driver.kube.api import Api, retry_transient
from dra_driver.kube.claims import claim_of
from dra_driver.kube.resources import CONFIGURED_CLAIMS
from dra_driver.model.claims import Claim, ObjectRef, Result
from dra_driver.model.devices import Route
from dra_driver.model.errors import ClaimError, TenantError, WaitError, caused_by, describe, quoted
from dra_driver.model.names import is_dns_label, is_object_name, is_uid
from dra_driver.sdk.interface import Grant, HostChangingKind, State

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
    keeper: LedgerKeeper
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
            async with self._deadline(ref.uid, seconds):
                claim = await self._read(ref)
                kinds.update(known.key for known in await self._scanned(claim))
                plan = self.planner.plan(claim)
                if not (plan.only_edits and await on_disk(self.store.begin_and_finish, plan)):
                    await self._carry_out(plan)
        devices = ", ".join(result.device for result in claim.results)
        log.info("prepared claim %s (%s): %s", ref, ref.uid, devices)
        return [
            PreparedDevice(result, self.store.specs.device_id(ref.uid, position))
            for position, result in enumerate(claim.results)
        ]

    async def _carry_out(self, plan: Plan) -> None:
        uid, changes_host = plan.claim.ref.uid, False
        try:
            states: dict[str, State] = {**(await self._record_intent(plan)).states}
            for step in plan.steps:
                with caused_by(step.kind_key):
                    states[step.name] = await step.kind.prepare(step.grant(states))
            for step, kind in plan.host_changes:
                changes_host = True
                await self._change_host(step, kind, step.grant(states))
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

    @asynccontextmanager
    async def _deadline(self, uid: str, seconds: float) -> AsyncIterator[None]:
        """End the block when time runs out or the claim is unprepared, and say which it was."""
        deadline = asyncio.timeout(seconds)
        with self.unpreparer.may_interrupt(uid, deadline) as preparation:
            try:
                async with deadline:
                    yield
            except TimeoutError as timeout:
                if preparation.interrupted:
                    raise UnpreparedError from None
                what = waited_for(timeout) or "the node"
                error = WaitError if isinstance(what, OrdinaryWait) else OverdueError
                raise error(f"still waiting after {seconds:.0f} s for {what}") from None

    async def _read(self, ref: ObjectRef) -> Claim:
        if not (is_uid(ref.uid) and is_dns_label(ref.namespace) and is_object_name(ref.name)):
            raise ClaimError(
                f"claim {quoted(str(ref))} with UID {quoted(ref.uid)} is not one that Kubernetes "
                "could have made"
            )
        found = await retry_transient(
            lambda: self.api.get(CONFIGURED_CLAIMS, ref.namespace, ref.name)
        )
        if found is None:
            raise TenantError(f"claim {ref} not found: it was deleted, so delete its pod too")
        if found.uid != ref.uid:
            raise TenantError(
                f"claim {ref} has UID {found.uid}, not {ref.uid}: "
                "it was replaced, so replace its pod too"
            )
        claim = claim_of(found, self.planner.driver)
        if not claim.results:
            raise TenantError(
                f"claim {ref} is not allocated any device of {self.planner.driver}: "
                "let the scheduler place its pod"
            )
        return claim

    async def _scanned(self, claim: Claim) -> list[KnownDevice]:
        """Return the claim's devices on this node, after any first scan that may find one."""
        inventory = self.planner.inventory

        def devices() -> list[KnownDevice | None]:
            return [self.planner.find(result.device) for result in claim.results]

        if inventory.unscanned:
            with waiting_for(lambda: f"the first scan of {', '.join(inventory.unscanned)}"):
                await until(lambda: not inventory.unscanned or all(devices()), inventory.changes)
        await self.keeper.review_for(filter(None, devices()))
        return [known for known in devices() if known]

    async def _record_intent(self, plan: Plan) -> Record:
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

    async def _change_host(self, step: Step, kind: HostChangingKind, grant: Grant) -> None:
        key = step.kind_key
        with caused_by(key), waiting_for(lambda: f"{key} to change the host", fault=True):
            await may_hang(partial(self.store.apply_change, step, kind, grant))


def _is_outdated(claim: Claim, snapshot: ClaimSnapshot) -> bool:
    record = snapshot.record
    return snapshot.unpreparing or not (record and record.claim.same_allocation(claim))


def _never_prepared(snapshot: ClaimSnapshot) -> bool:
    """A record that can't be read, or is of a newer format, may belong to a running pod."""
    if snapshot.set_aside or snapshot.unpreparing:
        return False
    return not snapshot.record.prepared if snapshot.record else snapshot.modified_at is None
