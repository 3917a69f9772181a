"""The parts of a running agent that the reports read."""

from collections.abc import Mapping
from dataclasses import dataclass

from dra_driver.agent.driver import Driver
from dra_driver.domains.held import HeldDomains
from dra_driver.inventory.inventory import Inventory
from dra_driver.kubelet.classic import ClassicShim
from dra_driver.storage.leadership import Instance


@dataclass
class Parts:
    inventory: Inventory
    drivers: Mapping[str, Driver]
    classic: ClassicShim
    domains: HeldDomains
    instance: Instance
    config_rejected: bool = False  # at the last reload
