import pytest

from tests.support.pci import PROGRAM, Bus


@pytest.fixture
def bus(rig):
    rig.program = PROGRAM
    return Bus(rig.host).create()
