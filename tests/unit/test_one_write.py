"""A claim that needs only edits is recorded in one write. The rules hold for it all the same."""

import json

import pytest

from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.rig import uid


def test_a_failure_after_the_write_leaves_no_prepared_record(rig):
    rig.run()
    claim = rig.claim({"vm": "kvm-0"})
    rig.wait_until_ready()
    (rig.state / "claims").mkdir(exist_ok=True)
    (rig.state / "claims" / uid(claim)).write_text("a file, where its directory should go")

    with pytest.raises(ClaimError, match="File exists"):
        rig.prepare(claim)

    assert rig.traces(claim) == []
    assert rig.container(rig.prepare(claim)).nodes


@pytest.mark.apart
def test_an_agent_that_dies_after_the_write_gets_its_spec_from_the_record(rig):
    rig.run()
    claim = rig.claim({"vm": "kvm-0"})
    ids = rig.prepare(claim)
    rig.crash()
    [spec] = rig.cdi_dir.glob(f"*{uid(claim)}*")
    spec.unlink()
    (rig.state / "claims" / uid(claim)).rmdir()
    assert json.loads((rig.state / "claims" / f"{uid(claim)}.json").read_text())["prepared"]

    rig.run()

    wait_for("the spec", spec.exists)
    assert rig.container(ids).nodes
    assert rig.prepare(claim) == ids
