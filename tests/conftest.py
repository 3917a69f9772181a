import os
import sys

import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    config.addinivalue_line("markers", "apart: the test's agents and controllers are processes")
    # A scan that outlives its threaded agent may still ask that agent's closed loop for holders.
    config.addinivalue_line("filterwarnings", "ignore:coroutine 'ClassicHolders.* never awaited")
    # The stand-ins for NVIDIA's programs ask for `python3`, which may otherwise be a slow shim.
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
