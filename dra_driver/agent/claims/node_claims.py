"""One driver's claims on this node: the parts that prepare, unprepare, rebuild and clean up."""

import logging
from collections.abc import Callable

from dra_driver.agent.claims.cleanup import Cleanup
from dra_driver.agent.claims.plan import Planner
from dra_driver.agent.claims.prepare import Preparer
from dra_driver.agent.claims.store import ClaimStore
from dra_driver.agent.claims.unprepare import Unpreparer
from dra_driver.agent.config import DriverConfig
from dra_driver.agent.host_paths import HostPathCheck
from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.agent.routes.ledger_keeper import LedgerKeeper
from dra_driver.infra.hook_program import HookProgram
from dra_driver.infra.state import DriverState
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import Api
from dra_driver.model.errors import describe

log = logging.getLogger(__name__)


class NodeClaims:
    def __init__(
        self,
        driver: str,
        config: DriverConfig,
        api: Api,
        keeper: LedgerKeeper,
        host_paths: HostPathCheck,
        on_release: Callable[[], None] = lambda: None,
        device_hook: HookProgram | None = None,
    ) -> None:
        self._inventory = inventory = keeper.inventory
        self.planner = planner = Planner(
            driver, config.node_name, inventory, host_paths, config.device_metadata
        )
        state, pods = DriverState(config.kubelet_dir, driver), PodResources(config.kubelet_dir)
        self.store = store = ClaimStore(state, config.cdi_dir, driver, device_hook)
        self.unpreparer = unpreparer = Unpreparer(store, inventory, on_release)
        self.cleanup = Cleanup(api, planner, store, unpreparer, pods)
        self.preparer = Preparer(api, keeper, planner, store, unpreparer, self.cleanup)

    async def rebuild(self) -> None:
        """Put back each claim's files from its record, and take up any unfinished Unprepare."""
        self.unpreparer.retry_later(await on_disk(self.store.records.unpreparing_uids))
        uids = await on_disk(self.store.claim_uids)
        for uid in uids | self.store.allocated.keys():
            scanned = not self._inventory.unscanned
            try:
                await on_disk(self.store.rebuild, uid, self.planner.plan)
            except Exception as error:
                if scanned:
                    log.warning("can't rebuild claim %s: %s", uid, describe(error))
