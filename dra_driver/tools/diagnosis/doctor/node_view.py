"""What this machine shows of itself as a node."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from dra_driver.agent.config import Config
from dra_driver.agent.inventory.catalog import Catalog
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.infra.state import DriverState
from dra_driver.kube.api import Api
from dra_driver.model.devices import ClassicResource, Device
from dra_driver.model.host import Host
from dra_driver.model.names import DRIVER
from dra_driver.tools.diagnosis.doctor.cluster_view import NodeInfo
from dra_driver.tools.diagnosis.doctor.runtime import Cdi, find_cdi
from dra_driver.tools.diagnosis.survey import survey


@dataclass(frozen=True)
class NodeView:
    config: Config
    host: Host
    statuses: list[KindStatus]
    cdi: Cdi
    knows_kinds: bool  # False: `config` has the default kinds, which may not be the agent's

    @property
    def has_agent(self) -> bool:
        """An agent holds a lock for as long as it runs, even one that has no socket to serve."""
        return DriverState(self.config.agent.kubelet_dir).locks.any_held()

    @property
    def classic(self) -> list[tuple[KindStatus, ClassicResource]]:
        by_key = {found.key: found for found in self.statuses}
        served = (entry for entry in Catalog(self.statuses).classic.values() if not entry.emptied)
        return [(by_key[entry.key], entry.resource) for entry in served]

    @property
    def claimable(self) -> list[Device]:
        """Those that belong in the slices of our own driver name, while they are healthy."""
        return Catalog(self.statuses).published(DRIVER)


async def view_node(
    config: Config,
    environ: Mapping[str, str],
    api: Api | None,
    node: NodeInfo | None,
    *,
    knows_kinds: bool,
) -> NodeView:
    host = Host(config.agent.host_root)
    statuses, cdi = await asyncio.gather(survey(config, environ, api), find_cdi(host, node))
    return NodeView(config, host, statuses, cdi, knows_kinds)
