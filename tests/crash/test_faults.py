"""While the disk or the API server fails, running pods are unharmed. Afterwards all recovers."""

import threading
from contextlib import contextmanager, suppress
from functools import partial

import grpc
import pytest

from dra_driver.kube.resources import SLICES
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.crash import lives
from tests.crash.ledger import Ledger, eventually, version_in
from tests.support.rig import HYPERLIGHT, uid


class Scene:
    """A pod that runs with a card and a Domain, a Domain that none uses, and a pod yet to start."""

    def __init__(self, rig):
        lives.start(rig, kinds={"scripted": {"serve": "dra"}}, cleanupInterval="200ms")
        rig.wait_until_ready()
        self.rig, self.ledger, self.plugin = rig, Ledger(rig), rig.plugin()
        self.lab, self.idle = self.ledger.new_lab("lab"), self.ledger.new_lab("idle")
        self.running = self.ledger.new_pod("card-0", self.lab)
        self.ending = self.ledger.new_pod(None, self.lab)
        self.late = self.ledger.new_pod("card-1", self.lab)
        ended = self.ledger.new_pod(None, self.idle)
        for pod in (self.running, self.ending, ended):
            assert not self.ledger.prepare(pod, self.plugin)
        self.ledger.unprepare(ended, self.plugin)
        self.ledger.forget(ended)

    def check_unharmed(self):
        self.ledger.check_claims_resolve()
        self.ledger.check_files_are_whole()
        self.ledger.check_one_holder_each()
        assert version_in(self.rig.state / "domains" / uid(self.idle.api)) == 0

    def check_recovered(self):
        rig, ledger = self.rig, self.ledger
        assert not ledger.prepare(self.late, self.plugin)
        ledger.update(self.lab)
        eventually(ledger.check_domains_are_current)()
        [published] = rig.api.slices(rig.name)
        rig.api.delete(SLICES, published)
        wait_for("the slice", rig.published)
        for pod in [*ledger.pods]:
            ledger.delete(pod)
            ledger.forget(pod)
        for lab in ledger.labs:
            ledger.delete_lab(lab)
        eventually(ledger.check_nothing_leaked)()
        assert rig.agent.log.count("starting on node") == 1


@pytest.fixture
def scene(rig, cards):
    return Scene(rig)


@pytest.mark.parametrize(("fault", "words"), [("ENOSPC", "No space left"), ("EROFS", "Read-only")])
def test_a_disk_that_takes_no_writes(scene, rig, fault, words):
    order = lives.order(rig, fault)

    scene.ledger.update(scene.lab)
    assert words in scene.ledger.prepare(scene.late, scene.plugin)
    rig.agent.wait_for_log("can't update domain")
    scene.check_unharmed()

    order.unlink()
    eventually(scene.ledger.check_domains_are_current)()
    scene.check_recovered()


@contextmanager
def answering(status, server):
    server.stop()  # which ends the watches
    server.intercept = lambda request: Reply(status, {"message": "staged"})
    server.start()
    yield "staged"
    server.intercept = lambda request: None


@contextmanager
def down(server):
    server.stop()
    yield "no answer from the API server"
    server.start()


@contextmanager
def slow(server):
    """What is asked meanwhile is never answered, even once the server is well again."""
    server.intercept = lambda request: None if "watch" in request.query else never()
    yield "the API server"
    server.intercept = lambda request: None


def never():
    threading.Event().wait()


# The 200 is as from a proxy in the way.
OUTAGES = {str(code): partial(answering, code) for code in (200, 401, 409, 410, 429, 500)}
OUTAGES |= {"down": down, "slow": slow}


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_api_server_that_fails(scene, rig, server, outage):
    def refusal():
        with suppress(grpc.RpcError):  # on a busy machine, the answer may miss so short a deadline
            return scene.plugin.prepare(scene.late.claim, seconds=2)[uid(scene.late.claim)].error
        return ""

    def doubts():
        return sum(map(rig.agent.log.count, ("cleanup leaves claim", "cleanup will try again")))

    with OUTAGES[outage](server) as words:
        wait_for("a refusal that gives the cause", lambda: words in refusal(), seconds=60)
        assert not rig.traces(scene.late.claim)
        scene.ledger.unprepare(scene.ending, scene.plugin)
        assert rig.classic(HYPERLIGHT).allocate(["kvm-0"])[0].devices
        wait_for("cleanup to have its doubts", doubts)
        scene.check_unharmed()

    scene.check_recovered()


def test_a_kind_that_hangs(scene, rig, cards):
    cards(scan="hang")
    rig.agent.wait_for_log("no answer from the hardware")

    wait_for("the cards to be withdrawn", lambda: "card-1" not in (rig.published() or ["card-1"]))
    assert "no answer from the hardware" in scene.ledger.prepare(scene.late, scene.plugin)
    assert not scene.ledger.prepare(scene.ledger.new_pod(None, scene.lab), scene.plugin)
    scene.check_unharmed()

    cards()
    wait_for("the cards", lambda: "card-1" in rig.published())
    scene.check_recovered()
