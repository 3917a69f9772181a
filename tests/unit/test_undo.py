"""What a kind did for a claim is undone, however the claim ends and whatever fails on the way."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from dra_driver.kube.resources import CLAIMS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.commands import command
from tests.support.rig import uid

SCRIPTED = {"scripted": {"serve": "dra"}}
BINDING = {"binding": {"serve": "dra"}}
CARDS = ["card-0", "card-1"]


@pytest.fixture
def driver(rig, cards):
    """Gives a function that names the driver which the first card is on."""
    rig.host.write("/bus/card-0", "host")
    return lambda: rig.host.read("/bus/card-0")


def unprepare_calls(rig):
    return (rig.host.read("/unprepared") or "").splitlines()


@pytest.mark.apart
def test_a_failed_unprepare_is_called_again_across_restarts_until_it_succeeds(rig, cards):
    cards(unprepare="fail")
    rig.run(kinds=SCRIPTED)
    claim = rig.claim({"card": "card-0"})
    rig.prepare(claim)

    for _ in range(2):
        with pytest.raises(ClaimError, match="scripted: the card is still warm"):
            rig.unprepare(claim)
        rig.crash()
        rig.run()
    assert rig.prepare(rig.claim({"card": "card-0"})), "its holds go first, as they always did"
    cards()

    wait_for("the agent's own retry", lambda: not rig.traces(claim))
    assert unprepare_calls(rig) == [uid(claim)]
    rig.unprepare(claim)


def test_a_change_is_made_by_prepare_and_undone_before_the_kinds_unprepare(rig, driver):
    rig.run(kinds=BINDING)
    claim = rig.claim({"card": "card-0"})

    rig.prepare(claim)
    assert driver() == "guest"
    rig.unprepare(claim)

    assert (driver(), unprepare_calls(rig), rig.traces(claim)) == ("host", [uid(claim)], [])


@pytest.mark.apart
def test_a_prepare_after_a_reboot_makes_the_recorded_change_again(rig, driver):
    rig.run(kinds=BINDING)
    claim = rig.claim({"card": "card-0"})
    rig.prepare(claim)
    rig.crash()
    rig.host.write("/bus/card-0", "whichever-loaded-first")
    rig.run()

    rig.prepare(claim)
    assert driver() == "guest"
    rig.unprepare(claim)
    assert driver() == "host"


def test_admin_access_leaves_the_holders_device_as_it_is(rig, driver):
    rig.run(kinds=BINDING)
    admin = rig.claim({"card": [{"device": "card-0", "adminAccess": True}]})

    rig.prepare(admin)

    assert driver() == "host"


def test_the_device_stays_held_until_the_undo_succeeds(rig, cards, driver):
    rig.run(kinds=BINDING)
    claim, following = rig.claim({"card": "card-0"}), rig.claim({"card": "card-0"})
    rig.prepare(claim)
    cards(undo="fail")

    with pytest.raises(ClaimError, match=r"keeps its devices .* refuses to undo"):
        rig.unprepare(claim)
    rig.api.delete(CLAIMS, claim)
    with pytest.raises(ClaimError, match=r"keeps its devices .* refuses to undo"):
        rig.prepare(following)
    assert not list(rig.cdi_dir.glob(f"*{uid(claim)}*"))

    cards()
    rig.prepare(following)
    rig.unprepare(following)
    assert (driver(), rig.traces(claim)) == ("host", [])


def test_a_claim_is_not_prepared_again_until_its_undo_has_succeeded(rig, cards, driver):
    rig.run(kinds=BINDING)
    claim = rig.claim({"card": "card-0"})
    rig.prepare(claim)
    cards(undo="fail")
    for call in (rig.unprepare, rig.prepare):
        with pytest.raises(ClaimError, match="refuses to undo"):
            call(claim)

    cards()
    rig.prepare(claim)
    assert driver() == "guest"
    rig.unprepare(claim)
    assert driver() == "host"


def test_a_failed_prepare_is_undone_at_once_or_as_soon_as_it_can_be(rig, cards, driver):
    cards(apply="fail")
    rig.run(kinds=BINDING)
    claim = rig.claim({"card": "card-0"})

    with pytest.raises(ClaimError, match=r"refuses to apply$"):
        rig.prepare(claim)
    assert (driver(), rig.traces(claim)) == ("host", [])

    cards(apply="fail", undo="fail")
    with pytest.raises(ClaimError, match=r"refuses to apply; .* refuses to undo"):
        rig.prepare(claim)
    cards()
    wait_for("the undo", lambda: not rig.traces(claim))
    assert driver() == "host"


def test_a_prepare_that_runs_out_of_time_is_undone_once_its_change_has_ended(rig, cards, driver):
    cards(apply="hang")
    rig.run(kinds=BINDING)
    rig.wait_for_devices([f"{n}-{i}" for n in ("kvm", "domain") for i in range(4)] + CARDS)
    claim = rig.claim({"card": "card-0"})

    with pytest.raises(ClaimError, match="for binding to change the host"):
        rig.prepare(claim, seconds=5)
    assert driver() == "none", "the undo must not run beside the change"
    assert rig.prepare(rig.claim({"vm": "kvm-0"}))

    cards()
    wait_for("the undo", lambda: not rig.traces(claim))
    assert driver() == "host"


@pytest.mark.apart
def test_an_undo_that_is_cut_short_is_finished_by_the_next_agent(rig, cards, driver):
    rig.run(kinds=BINDING)
    claim = rig.claim({"card": "card-0"})
    rig.prepare(claim)
    cards(undo="hang")
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(rig.unprepare, claim)
        wait_for("the undo to begin", lambda: driver() == "none")
        rig.crash()
        with pytest.raises(grpc.RpcError):
            outcome.result()
    cards()

    rig.run()

    wait_for("the undo", lambda: not rig.traces(claim))
    assert driver() == "host"


def test_cleanup_undoes_a_claim_that_the_kubelet_never_unprepared(rig, driver):
    rig.run(kinds=BINDING, cleanupInterval="200ms")
    claim = rig.claim({"card": "card-0"})
    rig.prepare(claim)

    rig.api.delete(CLAIMS, claim)

    wait_for("the cleanup", lambda: not rig.traces(claim))
    assert driver() == "host"


def test_an_undo_waits_for_a_kind_that_was_turned_off(rig, driver):
    rig.run(kinds=BINDING)
    claim = rig.claim({"card": "card-0"})
    rig.prepare(claim)
    rig.reload(kinds={})

    with pytest.raises(ClaimError, match="binding: the kind is off: turn it on again"):
        rig.unprepare(claim)
    assert driver() == "guest"

    rig.reload(kinds=BINDING)
    rig.unprepare(claim)
    assert driver() == "host"


def test_turning_a_kind_off_gives_up_its_failing_unprepare(rig, cards):
    cards(unprepare="fail")
    rig.run(kinds=SCRIPTED)
    claim = rig.claim({"card": "card-0"})
    rig.prepare(claim)
    with pytest.raises(ClaimError):
        rig.unprepare(claim)

    rig.reload(kinds={})
    rig.unprepare(claim)

    assert rig.traces(claim) == []


@pytest.fixture
def stuck(rig, cards, driver):
    """A deleted claim whose undo has failed, on a node whose agent has stopped."""
    rig.run(kinds=BINDING)
    claim = rig.claim({"card": "card-0"}, name="stuck")
    rig.prepare(claim)
    cards(undo="fail")
    with pytest.raises(ClaimError):
        rig.unprepare(claim)
    rig.api.delete(CLAIMS, claim)
    rig.stop()
    return claim


def test_claims_and_doctor_show_a_pending_undo_with_its_error(rig, stuck):
    error = "binding: the bus refuses to undo"

    [held] = json.loads(command(rig, "claims", "-o", "json").stdout)["claims"]
    table = command(rig, "claims")
    checks = json.loads(command(rig, "doctor", "-o", "json", cluster=False).stdout)

    assert (held["state"], held["error"], held["devices"]) == ("unpreparing", error, ["card-0"])
    assert "unpreparing" in table.stdout
    assert error in table.stderr
    [finding] = (found for found in checks["findings"] if found["check"] == "records")
    assert (finding["status"], error in finding["message"]) == ("broken", True)


def test_clear_node_runs_the_undo_and_keeps_the_record_while_it_cannot(rig, cards, driver, stuck):
    failed = command(rig, "clear-node")
    assert (failed.returncode, "refuses to undo" in failed.stderr) == (1, True)
    rig.configure()
    refused = command(rig, "clear-node")
    assert (refused.returncode, "while the kind is off" in refused.stderr) == (1, True)
    assert rig.traces(stuck)

    cards()
    rig.configure(kinds=BINDING)
    done = command(rig, "clear-node")

    assert (done.returncode, driver(), rig.state.exists()) == (0, "host", False), done.stderr


def test_clear_node_by_force_says_what_it_leaves(rig, driver, stuck):
    done = command(rig, "clear-node", "--force")

    left = f'what was done for claim {rig.namespace}/stuck (binding {{"card-0": "host"}})'
    assert f"not undone: {left}" in done.stderr
    assert (done.returncode, driver(), rig.state.exists()) == (0, "none", False)
