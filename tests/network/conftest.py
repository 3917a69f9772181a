import os
import shutil
from contextlib import closing

import pytest

from dra_driver.testing.api_server import ApiServer
from tests.network.members import Segment, wait_for_each_other
from tests.network.name_server import NameServer
from tests.network.node import TapNode, build_hook
from tests.support.needs import lacks


@pytest.fixture(scope="session")
def hook(tmp_path_factory):
    programs = ("busybox", "cc", "ip", "nft", "nsenter", "pgrep", "setpriv", "wg", "wireguard-go")
    if os.geteuid() != 0 or not all(map(shutil.which, programs)):
        lacks(f"needs root and {', '.join(programs)}")
    return build_hook(tmp_path_factory.mktemp("hook"))


@pytest.fixture(scope="session")
def api():
    server = ApiServer()
    server.start()
    yield server.client
    server.stop()


@pytest.fixture(scope="module")
def node(api, hook):
    """One for a whole file, whose tests leave its helper running."""
    node = TapNode(api, hook, allowLinkLocal=["169.254.20.10"])
    yield node
    node.close()


@pytest.fixture(scope="module")
def three(node):
    """The pods and the guests of a Domain's members."""
    network = Segment(node)
    members = [network.join(index) for index in range(3)]
    wait_for_each_other(*members)
    return members


@pytest.fixture
def zone(node):
    with closing(NameServer(node.network)) as server:
        yield server


@pytest.fixture
def own_node(api, hook):
    node = TapNode(api, hook)
    yield node
    node.close()
