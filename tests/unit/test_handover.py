"""One agent hands its node to the next."""

import asyncio
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra_driver.agent.kubelet.rpc import Calls
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.rig import HYPERLIGHT, uid

CARDS = {"scripted": {"serve": "dra"}}
ENDLESS_BATCH = """
from dra_driver.cli import main
from dra_driver.agent.classic import plugin as classic
classic._BATCH_ENDED = classic._MAX_BATCH_SECONDS = 3600
main()
"""


@pytest.mark.apart
def test_a_stopping_agent_stays_registered_until_it_has_answered(rig, cards):
    cards(prepare="wait")
    old = rig.run(kinds=CARDS)
    rig.wait_until_ready()
    plugin, claim = rig.plugin(), rig.claim({"card": "card-0"})
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(plugin.prepare, claim)
        wait_for("the intent", lambda: rig.traces(claim))

        old.process.send_signal(signal.SIGTERM)

        old.wait_for_log("stopping")
        assert rig.prepare(rig.claim({"vm": "kvm-0"}))
        assert rig.kubelet.plugins() == [plugin]
        cards()
        assert answer.result()[uid(claim)].error == ""
    assert old.process.wait(30) == 0


@pytest.mark.apart
def test_the_classic_route_stops_last_and_not_within_a_batch_of_pods(rig):
    rig.program = [sys.executable, "-c", ENDLESS_BATCH]
    old = rig.run()
    rig.wait_until_ready()
    classic = rig.classic(HYPERLIGHT)
    classic.allocate(["kvm-0"])

    old.process.send_signal(signal.SIGTERM)

    wait_for("DRA to stop", lambda: not list(rig.state.glob("*.sock")))
    for number in range(1, 20):
        assert classic.allocate([f"kvm-{number}"])


@pytest.mark.apart
def test_the_next_agent_takes_over_from_one_that_is_killed(rig):
    old = rig.run()
    rig.wait_until_ready()
    slices = rig.api.slices(rig.name)
    rig.run()
    assert "another agent publishes" in rig.wait_until_ready()

    old.stop(signal.SIGKILL)

    wait_for("the classic route", lambda: rig.kubelet.registrations == [HYPERLIGHT] * 2)
    wait_for("the handover", lambda: "registered and published" in rig.http("/readyz")[1])
    assert rig.api.slices(rig.name) == slices


def test_an_agent_that_stands_by_can_stop_and_leaves_the_leader_alone(rig):
    rig.run()
    rig.wait_until_ready()
    leader, classic = rig.plugin(), rig.classic(HYPERLIGHT)
    rig.run()
    rig.wait_until_ready()

    rig.stop()

    assert rig.kubelet.plugins() == [leader]
    assert classic.allocate(["kvm-0"])
    assert rig.kubelet.registrations == [HYPERLIGHT]


def test_an_agent_that_stands_by_is_not_ready_while_its_slices_would_be_refused(rig, server):
    rig.run()
    rig.wait_until_ready()
    slices = rig.api.slices(rig.name)
    refusal = Reply(422, {"message": "kvm-8 is invalid"})
    server.intercept = lambda request: refusal if "kvm-8" in str(request.body) else None

    rig.run(kinds={"hypervisor": {"slots": 9}})

    wait_for("the reason", lambda: "kvm-8 is invalid" in rig.http("/readyz")[1])
    assert rig.http("/readyz")[0] == 503
    server.intercept = lambda request: None
    assert "another agent publishes" in rig.wait_until_ready()
    assert rig.api.slices(rig.name) == slices


def test_a_pause_waits_out_a_batch_of_calls_but_not_for_ever():
    async def paused_within(calls, seconds):
        pause = asyncio.create_task(calls.pause(at_most=3600))
        done, _ = await asyncio.wait([pause], timeout=seconds)
        pause.cancel()
        return bool(done)

    async def check():
        calls = Calls(lull=3600)
        assert await paused_within(calls, 30)
        with calls.answering():
            assert not await paused_within(calls, 0.01)
        assert not await paused_within(calls, 0.01)
        await calls.pause(at_most=0.01)

    asyncio.run(check())
