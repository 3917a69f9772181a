"""The agent, killed after each write with which it binds or unbinds a card's functions."""
# ruff: noqa: F811

import grpc
import pytest

from tests.unit.vfio.conftest import bus  # noqa: F401
from tests.unit.vfio.test_agent import BEFORE, NAME, ON_VFIO, states  # noqa: F401


@pytest.mark.apart
@pytest.mark.parametrize("writes", range(1, 13))
def test_a_kill_after_any_write_to_sysfs_leaves_no_function_on_the_wrong_driver(
    rig, states, writes
):
    agent = rig.run(environ={"KILL_AFTER_WRITES": str(writes)})
    claim = rig.claim({"gpu": NAME})
    with pytest.raises(grpc.RpcError):  # noqa: PT012 - the kill comes during one or the other
        rig.prepare(claim)
        rig.unprepare(claim)
    agent.process.wait(10)
    rig.crash()

    rig.run()
    if writes in (2, 5):  # the kubelet asks again, and else the pod has been deleted
        rig.prepare(claim)
        assert states() == [ON_VFIO, ON_VFIO]
    rig.unprepare(claim)

    assert (states(), rig.traces(claim)) == (BEFORE, [])
