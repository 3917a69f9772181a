import pytest

from tests.unit.explain.world import World


@pytest.fixture
def world(server, tmp_path, monkeypatch):
    """A cluster with the shipped classes, and no nodes yet."""
    return World(server, tmp_path, monkeypatch)
