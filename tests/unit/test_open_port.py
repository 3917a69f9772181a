"""Any pod can reach the agent's HTTP port, so only an admin gets tenants' names from it."""

import pytest

from dra_driver.testing.node import wait_for
from tests.support.rig import uid
from tests.unit.diagnosis.clinic import Clinic

PAGES = ("/readyz", "/status", "/metrics", "/healthz", "/other")
KEYS = ("", "?key=", "?key=0f8fad5b-d9cb-469f-a165-70867728950e", "?key=%C3%A9%FF")


def open_pages(rig):
    answers = [rig.http(page + key) for page in PAGES for key in KEYS]
    assert {status for status, _ in answers} <= {200, 404, 503}
    return "".join(text for _, text in answers)


def fuse(route):
    entry = {"name": "fuse", "paths": ["/dev/fuse"], "classicName": "example.com/fuse"}
    return {"hostDevices": [entry | {"serve": route}]}


def test_a_change_of_route_names_the_holder_to_doctor_alone(rig, server):
    rig.host.add_node("/dev/fuse")
    rig.run(kinds=fuse("dra"))
    [device] = wait_for("fuse", lambda: [name for name in rig.published() if "fuse" in name])
    claim = rig.claim({"fuse": device}, name="payroll")
    rig.prepare(claim)

    rig.reload(kinds=fuse("classic"))
    wait_for("the holder", lambda: f"{rig.namespace}/payroll" in rig.report())

    text = open_pages(rig)
    assert "withheld from the classic route" in text
    assert [name for name in (rig.namespace, "payroll", uid(claim)) if name in text] == []
    clinic = Clinic(rig, server)
    clinic.install(kinds=fuse("classic"))
    clinic.agent_pod()
    clinic.expect_among("devices", "warning", "payroll", "--cluster", flags=False)


@pytest.mark.parametrize("where", ["error", "note", "problem", "withheld"])
def test_no_text_of_another_packages_kind_is_on_the_open_port(rig, cards, where):
    rig.program[-1] = "tests.support.telling_kind"
    rig.host.write("/where", where)
    rig.run(kinds={"telling": {"serve": "dra"}})

    wait_for("the text", lambda: "payroll" in rig.http(f"/status?key={rig.pod_uid}")[1])

    assert "payroll" not in open_pages(rig)


def test_an_agent_that_has_no_key_gives_the_full_text_to_no_one(rig, cards):
    cards(scan="fail", reason="busy with payroll")
    rig.run(kinds={"scripted": {"serve": "dra"}}, environ={"POD_UID": ""})

    wait_for("the failure", lambda: "scripted: failed" in rig.http("/readyz")[1])

    assert "payroll" not in open_pages(rig)
