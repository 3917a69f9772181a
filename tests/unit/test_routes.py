"""The one-route rule: no exclusive device is ever in two pods, however the route changes."""

import socket
from contextlib import closing

import pytest

from dra_driver.agent.classic.holders import CHECKPOINT
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.rig import ALONE, uid

CARD = "example.com/card"
BOTH_CARDS = ["card-0", "card-1"]


def on(route):
    return ALONE | {"scripted": {"serve": route}}


@pytest.fixture(autouse=True)
def _cards_have_a_classic_name(cards):
    cards(classic=CARD)


def classic_ids(rig):
    plugin = rig.kubelet.classic.get(CARD)
    return plugin.healthy if plugin else []


def wait_until_withheld(rig, reason):
    """Also checks that the agent stays ready, and that neither route offers anything."""
    wait_for(reason, lambda: reason in rig.report())
    assert reason in rig.agent.log
    rig.wait_until_ready()
    wait_for("the withdrawal", lambda: not rig.published() and not classic_ids(rig))


def test_claims_wait_until_the_last_classic_pod_has_ended(rig):
    rig.run(kinds=on("classic"))
    assert rig.classic(CARD).healthy == BOTH_CARDS
    assert rig.published() == {}
    rig.kubelet.admit("old", CARD, ["card-0"])

    rig.reload(kinds=on("dra"))

    wait_until_withheld(rig, f"withheld from the dra route: held as {CARD} by pod default/old")
    with pytest.raises(ClaimError, match="no longer offered to claims"):
        rig.prepare(rig.claim({"card": "card-0"}))

    rig.kubelet.end("old")  # which leaves it in the checkpoint

    rig.wait_for_devices(BOTH_CARDS)
    assert rig.run_claim(rig.claim({"card": "card-0"})).env == {"CARD_0": "1"}
    assert not (rig.kubelet.root / "device-plugins" / "cards.sock").exists()


def test_an_init_container_holds_its_device_though_only_the_checkpoint_says_so(rig):
    rig.kubelet.admit("slow", CARD, ["card-1"], init=True)
    rig.run(kinds=on("dra"))

    wait_until_withheld(rig, "by pod uid-of-slow")
    assert rig.classic(CARD).devices == []

    rig.kubelet.end("slow")
    rig.wait_for_devices(BOTH_CARDS)


def test_a_classic_name_that_was_dropped_with_the_route_still_counts(rig, cards):
    rig.run(kinds=on("classic"))
    rig.classic(CARD)
    rig.kubelet.admit("old", CARD, ["card-0"])
    rig.stop()

    cards()
    rig.run(kinds=on("dra"))

    wait_until_withheld(rig, "by pod default/old")


@pytest.mark.parametrize(("shared", "device"), [(False, "card-0"), (True, "card-0-1")])
def test_classic_pods_wait_until_the_last_claim_is_unprepared(rig, cards, shared, device):
    cards(classic=CARD, shared=shared)
    rig.run(kinds=on("dra"))
    held, late = rig.claim({"card": device}, name="held"), rig.claim({"card": "card-1"})
    ids = rig.prepare(held)
    rig.stop()

    rig.run(kinds=on("classic"))

    wait_until_withheld(rig, f"held through DRA by claim {rig.namespace}/held")
    assert CARD not in rig.kubelet.registrations
    assert rig.prepare(held) == ids
    with pytest.raises(ClaimError, match="no longer offered to claims"):
        rig.prepare(late)

    rig.unprepare(held)
    assert rig.classic(CARD).healthy == BOTH_CARDS


def test_a_claim_whose_record_is_damaged_still_keeps_classic_pods_out(rig):
    rig.run(kinds=on("dra"))
    claim = rig.claim({"card": "card-0"})
    rig.prepare(claim)
    rig.stop()
    (rig.state / "claims" / f"{uid(claim)}.json").write_text("{")

    rig.run(kinds=on("classic"))

    wait_until_withheld(rig, "held through DRA")


def test_a_prepare_that_is_under_way_keeps_classic_pods_out(rig, cards):
    cards(classic=CARD, prepare="wait")
    rig.run(kinds=on("dra"))
    rig.wait_for_devices(BOTH_CARDS)
    with pytest.raises(ClaimError, match="still waiting"):
        rig.prepare(rig.claim({"card": "card-0"}), seconds=1)

    rig.reload(kinds=on("classic"))

    wait_until_withheld(rig, "held through DRA")


def test_an_admin_access_claim_keeps_no_one_out(rig):
    rig.run(kinds=on("dra"))
    rig.prepare(rig.claim({"card": [{"device": "card-0", "adminAccess": True}]}))

    rig.reload(kinds=on("classic"))

    assert rig.classic(CARD).healthy == BOTH_CARDS


def test_prepare_obeys_the_route_on_disk_whatever_its_own_agent_last_saw(rig):
    rig.run(kinds=on("dra"), rescanInterval="1h")
    rig.wait_for_devices(BOTH_CARDS)
    claim = rig.claim({"card": "card-0"})
    # As if another agent had closed it. The directory keeps this one from opening it again.
    (rig.state / "routes" / "scripted.json").unlink()
    (rig.state / "routes" / "scripted.json.tmp").mkdir()

    with pytest.raises(ClaimError, match="no longer offered to claims"):
        rig.prepare(claim)
    assert rig.traces(claim) == []


def test_a_second_agent_with_the_new_route_waits_for_the_first_and_its_pods(rig):
    first = rig.run(kinds=on("classic"))
    rig.classic(CARD)
    rig.run(kinds=on("dra")).wait_for_log("another agent leads on this node", times=2)
    wait_for("both agents", lambda: len(rig.kubelet.plugins()) == 2)
    claim = rig.claim({"card": "card-0"})

    for plugin in rig.kubelet.plugins():
        assert "no longer offered" in plugin.prepare(claim)[uid(claim)].error
    rig.kubelet.admit("old", CARD, ["card-0"])
    first.stop()

    wait_until_withheld(rig, "by pod default/old")
    rig.kubelet.end("old")
    rig.wait_for_devices(BOTH_CARDS)


def test_claims_wait_while_the_replaced_plugin_answers_and_when_it_comes_back(rig):
    path = rig.kubelet.root / "device-plugins" / "cards.sock"
    for start in (lambda: rig.run(kinds=on("dra")), lambda: None):
        path.unlink(missing_ok=True)
        with closing(socket.socket(socket.AF_UNIX)) as plugin:
            plugin.bind(str(path))
            plugin.listen()
            start()
            wait_until_withheld(rig, f"a plugin for {CARD} still answers")
        rig.wait_for_devices(BOTH_CARDS)


def test_doubt_withholds_a_kind_but_does_not_withdraw_one_that_was_proved_free(rig, cards):
    checkpoint = rig.kubelet.root / "device-plugins" / CHECKPOINT
    checkpoint.write_text('{"Data": {"PodDeviceEn')
    rig.run(kinds=on("dra"))
    wait_until_withheld(rig, "can't tell who holds it")

    checkpoint.unlink()
    rig.wait_for_devices(BOTH_CARDS)
    checkpoint.write_text("")
    cards(3, classic=CARD)

    rig.wait_for_devices([*BOTH_CARDS, "card-2"])


def test_a_kubelet_that_does_not_answer_is_doubt_and_one_with_no_such_api_is_not(rig):
    path = rig.kubelet.root / "pod-resources" / "kubelet.sock"
    path.unlink()
    path.touch()
    rig.run(kinds=on("dra"))
    wait_until_withheld(rig, "nothing answers there")

    path.unlink()
    rig.wait_for_devices(BOTH_CARDS)


def test_the_classic_route_needs_neither_the_api_server_nor_the_pod_list(rig, server):
    server.stop()
    (rig.kubelet.root / "device-plugins" / CHECKPOINT).write_text("")

    rig.run(kinds=on("classic"))

    assert rig.classic(CARD).healthy == BOTH_CARDS


def test_a_device_that_is_held_under_its_old_classic_name_waits_under_the_new_one(rig, cards):
    rig.run(kinds=on("classic"))
    rig.classic(CARD)
    rig.kubelet.admit("old", CARD, ["card-0"])
    rig.stop()

    cards(classic="example.com/board")
    rig.run()

    plugin = rig.classic("example.com/board")
    assert plugin.healthy == ["card-1"]
    rig.kubelet.end("old")
    wait_for("its release", lambda: plugin.healthy == BOTH_CARDS)


def test_a_kind_that_scans_late_withholds_no_free_device_under_its_new_name(rig, cards):
    rig.run(kinds=on("classic"))
    rig.classic(CARD)
    rig.kubelet.admit("old", CARD, ["card-0"])
    rig.stop()

    cards(classic="example.com/board", scan="hang")
    rig.run().wait_for_log("the kubelet registered")
    cards(classic="example.com/board")

    assert rig.classic("example.com/board").healthy == ["card-1"]
    assert "card-1 is withheld" not in rig.agent.log
