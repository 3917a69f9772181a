"""The parts of a running agent that the reports read."""

from collections.abc import Mapping
from dataclasses import dataclass

from dra_driver.agent.classic.plugin import ClassicShim
from dra_driver.agent.dra.driver import Driver
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.domains.node.held import HeldDomains
from dra_driver.infra.storage.leadership import Instance


@dataclass
class Components:
    inventory: Inventory
    drivers: Mapping[str, Driver]
    classic: ClassicShim
    domains: HeldDomains
    instance: Instance
    config_rejected: bool = False  # at the last reload
