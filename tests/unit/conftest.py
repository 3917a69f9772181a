import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from dra_driver.testing import KindHarness
from dra_driver.testing.api_server import ApiServer
from tests.support.fixtures import cards, make_rig, rig  # noqa: F401

EXAMPLES = int(os.environ.get("EXAMPLES", "100"))  # raise it for a longer hunt
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=EXAMPLES
)
settings.load_profile("seeded")


@pytest.fixture
def server():
    """The stand-in API server. A test that names this fixture is left out of the contract tier."""
    with ApiServer() as server:
        yield server


@pytest.fixture
def api(server):
    return server.client


@pytest.fixture
def make_harness():
    with ExitStack() as stack:
        yield lambda: stack.enter_context(KindHarness())


@pytest.fixture
def harness(make_harness):
    return make_harness()
