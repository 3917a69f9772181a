import pytest

from tests.unit.diagnosis.clinic import Clinic


@pytest.fixture
def clinic(rig, server):
    return Clinic(rig, server)
