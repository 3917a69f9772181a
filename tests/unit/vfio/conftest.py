import pytest

from dra_driver.kinds.vfio import functions
from tests.support.pci import PROGRAM, Bus


@pytest.fixture
def bus(rig, request, monkeypatch):
    """The driver's writes to sysfs go to this bus, in this process or in the agent's own."""
    bus = Bus(rig.host).create()
    monkeypatch.setattr(functions, "write_attribute", bus.write)
    if request.node.get_closest_marker("apart"):
        rig.program = PROGRAM
    return bus
