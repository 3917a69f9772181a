"""One life of the agent, from its own parts, without its sockets and its background loops."""

import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

from dra_driver.agent.claims.node_claims import NodeClaims
from dra_driver.agent.claims.records import claimed_devices
from dra_driver.agent.classic.answers import ClassicAnswers
from dra_driver.agent.classic.holders import ClassicHolders, Holder
from dra_driver.agent.config import DriverConfig
from dra_driver.agent.host_paths import HostPathCheck
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.agent.inventory.scanner import KindStatus, checked
from dra_driver.agent.routes.gate import RouteRecord, RouteRecords
from dra_driver.agent.routes.ledger_keeper import ANY, LedgerKeeper
from dra_driver.kinds.registry import KindConfig
from dra_driver.kube.api import Api
from dra_driver.model.devices import ClassicHold, Offer, Route
from dra_driver.model.errors import DriverError
from dra_driver.sdk.interface import Kind, Node

log = logging.getLogger(__name__)


class OnDemandInventory(Inventory):
    """Scans when it is told to, and lets a scan's error reach the test."""

    def __init__(self, configs: Mapping[str, KindConfig], node: Node) -> None:
        super().__init__(lambda driver, rescan: node)
        self.configs = configs
        self._found: list[KindStatus] = []
        self.kinds = {key: config.kind(config.settings, node) for key, config in configs.items()}

    def scan(self) -> None:
        self._found = [
            KindStatus(key, kind, self.configs[key].settings, checked(kind.scan()))
            for key, kind in self.kinds.items()
        ]
        self.rebuild()

    def rebuild(self) -> None:
        self._publish(self._found)

    def needs_unprepare(self, key: str) -> bool:
        return key in self.kinds and not self.kinds[key].edits_only

    async def find_kind(self, key: str) -> Kind | None:
        return self.kinds.get(key)


class HarnessHolders(ClassicHolders):
    """The classic pods that a test says there are."""

    def __init__(self, ids: Callable[[], set[str]]) -> None:
        self.resources: dict[str, str] = {}  # by id, for those that Allocate was called for
        self._ids = ids

    def held(self) -> list[ClassicHold]:
        return [ClassicHold(self.resources.get(one, ANY), one) for one in sorted(self._ids())]

    async def listed(self, resources: Collection[str] | None = None) -> list[Holder]:
        return [Holder("default/pod", one.resource, (one.device_id,)) for one in self.held()]

    async def checkpointed(self, resources: Collection[str] | None = None) -> list[Holder]:
        return []


class InProcessAgent:
    def __init__(
        self,
        driver: str,
        configs: Mapping[str, KindConfig],
        node: Node,
        api: Api,
        cdi_dir: Path,
        holders: HarnessHolders,
    ) -> None:
        host_paths = HostPathCheck(node.host, node.state.root)
        self.driver = driver
        self.inventory = inventory = OnDemandInventory(configs, node)
        agent = DriverConfig.model_construct(
            node_name=node.name, kubelet_dir=node.state.plugins.parent, cdi_dir=cdi_dir
        )
        claims = NodeClaims(driver, agent, api, inventory, host_paths)
        self.store, self._planner = claims.store, claims.planner
        self.preparer, self.unpreparer = claims.preparer, claims.unpreparer
        self.classic = ClassicAnswers(cdi_dir, host_paths)
        claimed = partial(claimed_devices, node.state.plugins.parent)
        self._keeper = LedgerKeeper(inventory, node.state, node.host, holders, claimed, node.leads)
        for key, config in configs.items():
            record = RouteRecord(open_to_claims=config.settings.serves(Route.DRA))
            RouteRecords(node.state).save(key, record)

    async def settle(self) -> list[Offer]:
        """Bring the ledger up to date after a scan, and return what each kind offers."""
        await self._keeper.settle()
        await self._keeper.save()
        return [status.offer for status in self.inventory.statuses]

    def rebuild_claims(self) -> None:
        for uid in self.store.claim_uids():
            try:
                self.store.rebuild(uid, self._planner.plan)
            except DriverError as error:
                log.warning("can't rebuild claim %s: %s", uid, error)

    async def finish_pending_unprepares(self) -> None:
        for uid in self.store.records.unpreparing_uids():
            try:
                await self.unpreparer.finish_pending(uid)
            except DriverError as error:
                log.warning("can't finish unpreparing claim %s: %s", uid, error)
