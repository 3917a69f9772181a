"""Fixtures that need only an `api`, whichever server is behind it."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import scripted_kind
from tests.support.rig import Rig
from tests.support.threaded import ThreadedRig

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def make_rig(request):
    """Unit tests get their agents and controllers in threads, and the other tiers as processes."""
    is_unit_test = request.path.is_relative_to(REPOSITORY / "tests/unit")
    threaded = is_unit_test and not request.node.get_closest_marker("apart")

    def close(rig):
        logs = [process.log for process in rig.processes]
        rig.close()
        print(*logs, sep="\n")  # shown when the test fails
        assert not any("Traceback" in log for log in logs), "the agent met a bug of its own"

    with ExitStack() as stack:

        def make(api, namespace=None):
            rig = (ThreadedRig if threaded else Rig)(api, namespace)
            stack.callback(close, rig)
            return rig

        yield make


@pytest.fixture
def rig(api, make_rig):
    """A node with a simulated /dev/kvm that takes 4 pods. Its agent is not started yet."""
    return make_rig(api)


@pytest.fixture
def cards(rig):
    """Gives `rig` the scripted kind, with two cards. Call it to change the script."""

    def script(cards=2, **rest):
        rig.host.write("/script.json", json.dumps({"cards": cards, **rest}))

    script()
    rig.program = list(scripted_kind.PROGRAM)
    return script
