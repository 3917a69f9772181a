"""Who still needs our files. A container that restarts resolves its CDI names again.

Each user is described as a refusal, with its fix.
"""

from collections.abc import Collection
from contextlib import suppress

from dra_driver.agent.claims.store import ClaimStore
from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.agent.config import DriverConfig
from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.infra.state import DriverState
from dra_driver.kube.api import Api, NoDraError
from dra_driver.kube.untyped import CLAIMS
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError
from dra_driver.tools.clear_node.footprints import footprint

_OR_FORCE = "or pass --force, after which its containers can't restart"


async def claim_users(config: DriverConfig, api: Api | None) -> list[str]:
    """A claim's files prove nothing: they stay if its pod was deleted by force. Raises on doubt."""
    stores = [
        ClaimStore(DriverState(config.kubelet_dir, driver), config.cdi_dir, driver)
        for driver in footprint().drivers
    ]
    uids = {uid for store in stores for uid in store.claim_uids()}
    if not uids:
        return []
    if api is None:
        raise DriverError("claims were prepared here, and there is no --kubeconfig to look them up")
    users = {}
    # Only kubelets from 1.34 list claims by default, but they know of a pod that the cluster lost.
    in_use = await PodResources(config.kubelet_dir).cdi_ids_in_use()
    for uid in uids:
        if any(uid in cdi_id for cdi_id in in_use):
            users[uid] = f"a container holds the claim with UID {uid}: stop it, {_OR_FORCE}"
    with suppress(NoDraError):
        async for claim in api.items(CLAIMS):  # an unreadable record has no name to ask for
            ref, holders = ObjectRef.of(claim), (claim.get("status") or {}).get("reservedFor")
            if ref.uid in uids and holders:
                users[ref.uid] = _claim_refusal(ref, holders[0]["name"])
    return sorted(users.values())


def _claim_refusal(claim: ObjectRef, pod: str) -> str:
    return (
        f"pod {claim.namespace}/{pod} holds claim {claim.name}, and stays in Terminating if it is "
        f"deleted with no agent here: run `kubectl delete pod -n {claim.namespace} {pod} --force`"
    )


async def classic_users(config: DriverConfig, cdi_kinds: Collection[str]) -> list[str]:
    """The pods that were given a device from one of these specs. Raises on doubt."""
    holders = ClassicHolders(config.kubelet_dir, config.classic_dir)
    resources = await holders.answered_with(cdi_kinds) if cdi_kinds else set()
    listed = await holders.listed(resources) if resources else []
    return sorted(
        {f"pod {holder.pod} holds {holder.resource}: delete it, {_OR_FORCE}" for holder in listed}
    )
