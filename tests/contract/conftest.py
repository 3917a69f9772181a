import inspect

import pytest

from dra_driver.kinds.nvidia.compute_domain.kind import COMPUTE_DOMAINS
from tests.contract.real_server import RealServer, install_crd, loose_crd
from tests.support.fixtures import cards, make_rig, rig  # noqa: F401


def pytest_pycollect_makeitem(collector, name, obj):
    """Of the unit tests that are imported to run again here, skip over those that can't:
    the ones that stage faults in the stand-in, and the ones that need no API server.
    """
    if inspect.isfunction(obj) and obj.__module__.startswith("tests.unit."):
        fixtures = inspect.signature(obj).parameters
        if "server" in fixtures or not {"rig", "api"} & fixtures.keys():
            return []
    return None


@pytest.fixture(scope="session")
def real_server(tmp_path_factory):
    """Kubernetes as it comes: no optional DRA feature is on."""
    with RealServer(tmp_path_factory.mktemp("api")) as server:
        install_crd(server.client, loose_crd(COMPUTE_DOMAINS, "ComputeDomain"), COMPUTE_DOMAINS)
        yield server


@pytest.fixture
def api(real_server):
    return real_server.client
