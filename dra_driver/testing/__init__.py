"""Test a kind in this process, with no kubelet and no cluster. See docs/writing-a-kind.md."""

from dra_driver.simulator.host import SimulatedHost
from dra_driver.simulator.runtime import Container
from dra_driver.testing.harness import KindHarness

__all__ = ["Container", "KindHarness", "SimulatedHost"]
