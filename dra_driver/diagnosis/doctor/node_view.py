"""What this machine shows of itself as a node."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from dra_driver.cluster.api import Api
from dra_driver.config.loading import Config
from dra_driver.diagnosis.doctor.containerd import Cdi, find_cdi
from dra_driver.diagnosis.survey import survey
from dra_driver.inventory.scanner import Findings
from dra_driver.model.devices import ClassicResource, Device, Route
from dra_driver.model.host import Host
from dra_driver.model.names import DRIVER
from dra_driver.storage.state import DriverState


@dataclass(frozen=True)
class NodeView:
    config: Config
    host: Host
    findings: list[Findings]
    cdi: Cdi
    has_agent: bool

    @property
    def classic(self) -> list[tuple[Findings, ClassicResource]]:
        served = (found for found in self.findings if found.offered_on(Route.CLASSIC))
        return [(found, resource) for found in served for resource in found.offer.classic]

    @property
    def claimable(self) -> list[Device]:
        """Those that belong in the slices of our own driver name, while they are healthy."""
        served = (found for found in self.findings if found.offered_on(Route.DRA))
        ours = (found for found in served if found.kind.driver == DRIVER)
        return [device for found in ours for device in found.offer.devices if device.claimable]


async def view_node(
    config: Config, environ: Mapping[str, str], api: Api | None, runtime: str
) -> NodeView:
    """`runtime` is the Node's containerRuntimeVersion, where that is known."""
    host = Host(config.agent.host_root)
    findings, cdi = await asyncio.gather(survey(config, environ, api), find_cdi(host, runtime))
    # An agent holds a lock for as long as it runs, even one that has no socket to serve.
    has_agent = DriverState(config.agent.kubelet_dir).locks.any_held()
    return NodeView(config, host, findings, cdi, has_agent)
