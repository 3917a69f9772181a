"""Removes what the kubelet never unprepared, and only on proof.

Proof is a live read which shows that the claim is gone, replaced or no longer allocated here, and
a kubelet that lists no container with it. An error is never proof.
"""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from dra_driver.agent.claims.plan import Planner
from dra_driver.agent.claims.store import ClaimSnapshot, ClaimStore
from dra_driver.agent.claims.unprepare import Unpreparer
from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.infra import metrics
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import Api, skip_on_error
from dra_driver.kube.claims import results_of
from dra_driver.kube.objects.dra import AllocatedClaim
from dra_driver.kube.resources import ALLOCATED_CLAIMS
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError

log = logging.getLogger(__name__)


@dataclass
class Cleanup:
    api: Api
    planner: Planner
    store: ClaimStore
    unpreparer: Unpreparer
    pods: PodResources
    # The names of live claims that have no record.
    _names: dict[str, ObjectRef] = field(default_factory=dict, init=False)

    async def sweep(self) -> None:
        uids = await on_disk(self.store.claim_uids)
        self._names = {uid: ref for uid, ref in self._names.items() if uid in uids}
        await self._remove_orphans(sorted(uids))

    async def remove_if_orphaned(self, uid: str) -> bool:
        """For a claim that blocks an exclusive device. On any doubt, no."""
        try:
            return await self._remove_orphans([uid])
        except DriverError as doubt:
            log.warning("can't tell whether claim %s still exists: %s", uid, doubt)
            return False

    async def _remove_orphans(self, uids: Iterable[str]) -> bool:
        """Return whether any was removed."""
        orphans, nameless, removed = [], {}, False
        for uid in uids:
            with skip_on_error(f"claim {uid}"):
                snapshot = await on_disk(self.store.snapshot, uid)
                if snapshot.unpreparing:
                    continue  # the unpreparer is retrying it
                ref = snapshot.record.claim.ref if snapshot.record else self._names.get(uid)
                if ref is None:
                    nameless[uid] = snapshot
                    continue
                claim = await self.api.get(ALLOCATED_CLAIMS, ref.namespace, ref.name)
                if not (claim and claim.uid == uid and self._is_allocated_here(claim)):
                    orphans.append(snapshot)
        with skip_on_error("the claims that have no record"):
            orphans += await self._unlisted(nameless)
        in_use = await self.pods.cdi_ids_in_use() if orphans else ()
        for orphan in orphans:
            with skip_on_error(f"claim {orphan.uid}"):
                removed |= await self._remove(orphan, in_use)
        return removed

    def _is_allocated_here(self, claim: AllocatedClaim) -> bool:
        return any(r.pool == self.planner.pool for r in results_of(claim, self.planner.driver))

    async def _unlisted(self, nameless: dict[str, ClaimSnapshot]) -> list[ClaimSnapshot]:
        """With no record there is no name to ask for, so the proof is one list of all claims."""
        present = await on_disk(self.store.claim_uids) if nameless else set()
        nameless = {uid: snapshot for uid, snapshot in nameless.items() if uid in present}
        if nameless:
            async for claim in self.api.items(ALLOCATED_CLAIMS):
                if claim.uid in nameless and self._is_allocated_here(claim):
                    self._names[claim.uid] = claim.ref
                    del nameless[claim.uid]
        return list(nameless.values())

    async def _remove(self, orphan: ClaimSnapshot, in_use: Collection[str]) -> bool:
        stem = self.store.specs.device_id(orphan.uid, 0).removesuffix("0")
        if any(cdi_id.startswith(stem) for cdi_id in in_use):
            return False
        removed = await self.unpreparer.release(
            orphan.uid, lambda now: now.modified_at == orphan.modified_at
        )
        if removed:
            metrics.REMOVALS.labels("claim").inc()
            log.info("cleaned up claim %s, which is no longer allocated here", orphan.uid)
        return removed is not None
