"""Test a kind in this process, with no kubelet and no cluster. See docs/dev/writing-a-kind.md."""

from dra_driver.testing.harness import KindHarness
from dra_driver.testing.host import SimulatedHost
from dra_driver.testing.runtime import Container

__all__ = ["Container", "KindHarness", "SimulatedHost"]
