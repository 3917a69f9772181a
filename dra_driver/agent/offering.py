"""What a node offers: the kinds, behind the route gates and the ledger.

The agent runs this. The commands take one look through the same parts, with drafts for state.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from dra_driver.agent.cdi import device_hook
from dra_driver.agent.claims.records import claimed_devices
from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.agent.config import DriverConfig
from dra_driver.agent.host_paths import HostPathCheck
from dra_driver.agent.instance import Instance
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.agent.routes.gate import RouteGate
from dra_driver.agent.routes.ledger_keeper import LedgerKeeper
from dra_driver.domains.directories import DomainDirectories
from dra_driver.domains.held import HeldDomains
from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.state import DriverState
from dra_driver.infra.tasks import Loop, Tasks
from dra_driver.kube.api import Api
from dra_driver.kube.own_node import OwnNode
from dra_driver.model.devices import ClassicHold, Device
from dra_driver.model.errors import DriverError
from dra_driver.model.host import Host
from dra_driver.model.names import DRIVER
from dra_driver.sdk.interface import Node


class Offering:
    def __init__(
        self,
        config: DriverConfig,
        environ: Mapping[str, str],
        api: Api | None,
        instance: Instance | None = None,
        holders: ClassicHolders | None = None,
    ) -> None:
        """A command has no instance. It decides as a leader, but writes nothing."""
        self.config, self._environ, self._api, self._instance = config, environ, api, instance
        self._host = Host(config.host_root)
        self._holders = holders or ClassicHolders(config.kubelet_dir, config.classic_dir)
        self._leadership = instance.changes if instance else Signal()
        state, in_pod = DriverState(config.kubelet_dir), "KUBERNETES_SERVICE_HOST" in environ
        self.host_paths = HostPathCheck(self._host, state.root, in_pod)
        self.device_hook = device_hook(config.kubelet_dir)
        self.own = OwnNode(api, config.node_name) if api else None
        self.domains = HeldDomains(api, DomainDirectories(state))
        self.inventory = Inventory(self._node)
        claimed = partial(claimed_devices, config.kubelet_dir)
        self.keeper = LedgerKeeper(
            self.inventory, self._state(), self._host, self._holders, claimed, self._leads
        )

    async def run(self) -> None:
        async with Tasks() as tasks:
            async for _ in ticks(self.inventory.scans):
                loops: dict[str, Loop] = {
                    "scan for devices": self.inventory.run,
                    "keep the ledger": partial(self.keeper.run, self._leadership),
                }
                for key, driver in self.inventory.gated.items():
                    loops[f"keep {key} to one route"] = partial(self._run_gate, key, driver)
                await tasks.keep_only(loops)

    async def look(self) -> list[KindStatus]:
        """In place of `run`: scan each kind afresh, and return what the leader would offer."""
        await self.inventory.scan_once()
        gates = (self._gate(key, driver) for key, driver in self.inventory.gated.items())
        await asyncio.gather(*(gate.look() for gate in gates))
        await self.keeper.settle()
        await self.keeper.save()
        return self.inventory.statuses

    def _leads(self) -> bool:
        return self._instance is None or self._instance.leads

    def _state(self, driver: str = DRIVER) -> DriverState:
        return DriverState(self.config.kubelet_dir, driver, drafts=self._instance is None)

    async def _run_gate(self, key: str, driver: str) -> None:
        await self._gate(key, driver).run(self._leadership)

    def _gate(self, key: str, driver: str) -> RouteGate:
        state, directory = self._state(driver), self.config.classic_dir
        return RouteGate(key, self.inventory, self._leads, state, self._holders, directory)

    def _node(self, driver: str, rescan: Callable[[], None]) -> Node:
        loop = asyncio.get_running_loop()

        def classic_ids_held(resource: str) -> set[str]:
            return asyncio.run_coroutine_threadsafe(self._holders.ids(resource), loop).result()

        def classic_checkpoint() -> list[ClassicHold]:
            holders = asyncio.run_coroutine_threadsafe(self._holders.checkpointed(), loop)
            with suppress(DriverError, OSError):  # the ledger knows what this agent gave out
                return sorted(hold for holder in holders.result() for hold in holder.holds())
            return []

        def devices_of_other_kinds(key: str) -> Mapping[str, Sequence[Device]]:
            devices = self.inventory.devices_of_other_kinds(key)
            return asyncio.run_coroutine_threadsafe(devices, loop).result()

        return Node(
            name=self.config.node_name,
            host=self._host,
            environ=self._environ,
            state=self._state(driver),
            classic_dir=self.config.classic_dir,
            domains=self.domains,
            api=self._api,
            own=self.own,
            rescan=rescan,
            classic_ids_held=classic_ids_held,
            classic_checkpoint=classic_checkpoint,
            leads=self._leads,
            devices_of_other_kinds=devices_of_other_kinds,
        )
