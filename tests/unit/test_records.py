"""What the agent makes of the records that it finds at start."""

import json
import shutil

import pytest

from dra_driver.kube.resources import CLAIMS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.rig import uid

CARDS = {"scripted": {"serve": "dra"}}


def record_of(rig, claim):
    return rig.state / "claims" / f"{uid(claim)}.json"


def edit(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def test_a_record_that_lacks_a_field_or_has_an_unknown_one_loads(rig):
    rig.run()
    older, newer = rig.claim({"vm": "kvm-0"}), rig.claim({"vm": "kvm-1"})
    ids = rig.prepare(older) + rig.prepare(newer)
    rig.stop()
    edit(record_of(rig, older), lambda r: [r.pop("states"), r["claim"].pop("labels")])
    edit(record_of(rig, newer), lambda r: [r.update(later=1), r["claim"].update(later=2)])
    shutil.rmtree(rig.cdi_dir)

    rig.run()

    wait_for("both specs", lambda: len(list(rig.cdi_dir.glob("*-claim-*.json"))) == 2)
    assert rig.container(ids).nodes
    assert "unreadable" not in rig.agent.log


def test_a_record_cut_in_half_is_named_and_its_device_stays_held(rig, cards):
    rig.run(kinds=CARDS, cleanupInterval="100ms")
    holder = rig.claim({"card": "card-0"})
    ids = rig.prepare(holder)
    rig.stop()
    record = record_of(rig, holder)
    record.write_bytes(record.read_bytes()[: record.stat().st_size // 2])

    rig.run().wait_for_log(f"record {record} is unreadable")

    rival = rig.claim({"card": "card-0"})
    with pytest.raises(ClaimError, match=holder["metadata"]["name"]):
        rig.prepare(rival)
    assert rig.prepare(rig.claim({"card": "card-1"}))
    assert rig.container(ids).env == {"CARD_0": "1"}
    rig.unprepare(holder)
    assert rig.traces(holder) == []
    assert rig.prepare(rival)


def test_what_an_unreadable_record_held_is_freed_once_its_claim_is_gone(rig, cards):
    rig.run(kinds=CARDS)
    holder = rig.claim({"card": "card-0"})
    rig.prepare(holder)
    record_of(rig, holder).write_text("")
    rig.api.delete(CLAIMS, holder)

    assert rig.prepare(rig.claim({"card": "card-0"}))
    assert rig.traces(holder) == []


def test_a_record_of_a_newer_format_is_reported_and_left_untouched(rig):
    rig.run()
    claim = rig.claim({"vm": "kvm-0"})
    rig.prepare(claim)
    rig.stop()
    edit(record_of(rig, claim), lambda record: record.update(format=2))
    before = record_of(rig, claim).read_bytes()

    rig.run().wait_for_log("has format 2")

    with pytest.raises(ClaimError, match="run the newer release again"):
        rig.prepare(claim)
    assert record_of(rig, claim).read_bytes() == before
