"""Whatever a kind does wrong, only that kind fails, and the reason is told."""

import pytest

from dra_driver.agent.inventory.scanner import checked
from dra_driver.model.errors import DriverError
from dra_driver.sdk import ClassicCdi, ClassicResource, Device, Offer, Shared, Version
from dra_driver.testing.node import wait_for
from tests.support.commands import command, report
from tests.support.installed_kind import install
from tests.support.rig import HYPERLIGHT

SOURCE = """
import sys
from pydantic import field_validator
from dra_driver.sdk import *

def fail():
    raise RuntimeError("out of cheese")

class Settings(KindSettings):
    mode: str = "good"

    @field_validator("mode")
    @classmethod
    def _check(cls, mode):
        {settings}
        return mode

class FpgaKind(Kind):
    settings_schema = Settings

    def __init__(self, settings, node):
        self.bad = settings.mode == "bad"
        if self.bad:
            {init}

    async def watch(self):
        {watch}

    def scan(self):
        card = Device("card", "card")
        if self.bad:
            return {scan}
        return Offer((card,))

    def edits(self, device, grant):
        return Edits(env={{"CARD": "1"}})

{module}
"""
MISTAKES = {
    "id": (
        {"scan": "Offer((card,), (ClassicResource('a.io/b', 'b.sock', {'x': 'absent'}),))"},
        'id "x" names the device "absent"',
    ),
    "name": (
        {"scan": "Offer((Device('card', 'card', {'serial-number': 'A'}),))"},
        'the name "serial-number"',
    ),
    "float": ({"scan": "Offer((Device('card', 'card', {'volts': 1.5}),))"}, "volts 1.5 should be"),
    "nothing": ({"scan": "None"}, "should return an Offer"),
    "exit": ({"scan": "sys.exit(3)"}, "sys.exit(3)"),
    "init": ({"init": "fail()"}, "can't start: RuntimeError: out of cheese"),
    "init-exit": ({"init": "sys.exit(3)"}, "sys.exit(3)"),
    "settings": ({"settings": "mode == 'bad' and fail()"}, "out of cheese"),
}
AT_LOAD = {
    "import": ({"module": "import absent"}, "No module named 'absent'"),
    "parameters": ({"module": "FpgaKind.parameter_schemas = (1,)"}, "its parameter_schemas"),
    "driver": ({"module": "FpgaKind.driver = '../up'"}, "its driver should be"),
}


def package(rig, **parts):
    usual = dict.fromkeys(["settings", "init", "watch", "module"], "pass") | {"scan": "Offer()"}
    return install(rig.root / "site", source=SOURCE.format(**usual | parts))


def check_that_the_others_serve(rig, reason):
    """A kind's bug is logged with its traceback, which the fixture takes for one of the agent's."""
    rig.agent.wait_for_log(reason)
    wait_for(
        "the others' devices", lambda: "kvm-0" in (now := rig.published()) and "card" not in now
    )
    assert rig.classic(HYPERLIGHT).allocate(["kvm-0"])
    assert rig.run_claim(rig.claim({"vm": "kvm-0"})).nodes
    rig.wait_until_ready()


def stop(rig):
    rig.stop()
    rig.processes.clear()


@pytest.mark.parametrize("mistake", MISTAKES | AT_LOAD)
def test_at_start_the_others_serve_and_devices_gives_the_reason(rig, mistake):
    parts, reason = (MISTAKES | AT_LOAD)[mistake]
    environ = package(rig, **parts)

    rig.run(environ=environ, kinds={"fpga": {"mode": "bad"}})

    check_that_the_others_serve(rig, reason)
    kinds = {one["name"]: one for one in report(rig, "devices", environ=environ)["kinds"]}
    assert reason in kinds["fpga"]["note"]
    assert (kinds["fpga"]["offered"], kinds["hypervisor"]["offered"]) == (0, 1)
    stop(rig)


@pytest.mark.parametrize("mistake", ["id", "init", "settings"])
def test_at_a_reload_the_rest_of_the_config_applies_and_the_kind_can_recover(rig, mistake):
    parts, reason = MISTAKES[mistake]
    rig.run(environ=package(rig, **parts), kinds={"fpga": {}})
    wait_for("the card", lambda: "card" in rig.published())
    held = rig.claim({"card": "card"})
    ids = rig.prepare(held)

    rig.reload(kinds={"fpga": {"mode": "bad"}, "hypervisor": {"classicCount": 3}})

    check_that_the_others_serve(rig, reason)
    wait_for("the new count", lambda: len(rig.classic(HYPERLIGHT).healthy) == 3)
    assert rig.prepare(held) == ids
    rig.reload(kinds={"fpga": {}})
    wait_for("its return", lambda: "card" in rig.published())
    stop(rig)


@pytest.mark.parametrize("watch", ["fail()", "sys.exit(3)"])
def test_a_watch_that_fails_is_logged_and_the_kind_is_still_scanned(rig, watch):
    rig.run(environ=package(rig, watch=watch), kinds={"fpga": {}})

    rig.agent.wait_for_log("can't watch for fpga's changes")
    wait_for("every kind", lambda: {"card", "kvm-0"} <= rig.published().keys())
    stop(rig)


def test_a_name_that_another_kind_has_is_left_out_with_the_reason(rig):
    environ = package(rig, scan="Offer((Device('kvm-1', 'card'), Device('own', 'card')))")
    rig.run(environ=environ, kinds={"fpga": {"mode": "bad"}})

    wait_for("every kind", lambda: {"own", "kvm-0"} <= rig.published().keys())
    found = report(rig, "devices", environ=environ)

    routes = {one["name"]: one["routes"] for one in found["devices"] if one["kind"] == "card"}
    assert routes == {"kvm-1": [], "own": ["dra"]}
    assert "hypervisor has the name kvm-1" in found["kinds"][-1]["note"]


def test_check_config_finds_a_kind_that_would_not_start(rig):
    environ = package(rig, init="fail()")
    rig.configure(kinds={"fpga": {"mode": "bad"}})

    done = command(rig, "check-config", environ=environ)

    assert done.returncode == 2
    assert "kinds.fpga: RuntimeError: out of cheese" in done.stderr


CARD = Device("card", "card")


def classic(name="a.io/b", socket="b.sock", ids=None, **rest):
    return ClassicResource(name, socket, {"card": "card"} if ids is None else ids, **rest)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Device(7, "card"), "not a DNS label"),
        (lambda: Device("card", None), "kind null"),
        (lambda: Device("card", "card", ["a"]), "should be mappings"),
        (lambda: Device("card", "card", {"a": None}), "a null should be"),
        (lambda: Device("card", "card", {"a": "\udc80"}), "in UTF-8"),
        (lambda: Device("card", "card", {"a": Version("1")}), "whole numbers"),
        (lambda: Device("card", "card", capacity={"memory": "1Gi"}), 'memory "1Gi"'),
        (lambda: Device("card", "card", shared=True), "should be a Shared"),
        (lambda: Device("card", "card", shared=Shared(2.5)), "slots 2.5"),
        (lambda: Device("card", "card", numa_node="0"), "numa_node"),
        (lambda: Device("card", "card", problem=OSError()), "problem"),
        (lambda: Device("card", "card", hardware="/dev/card"), "tuples of strings"),
        (lambda: Offer(CARD), "tuple of Device"),
        (lambda: Offer(one for one in [CARD]), "tuple of Device"),
        (lambda: Offer((CARD, CARD)), "2 devices have the name card"),
        (lambda: Offer(note=None), "Offer.note"),
        (lambda: Offer(withheld=["card"]), "Offer.withheld"),
        (lambda: Offer((CARD,), classic()), "tuple of ClassicResource"),
        (lambda: Offer((CARD,), (classic("card"),)), "classic name"),
        (lambda: Offer((CARD,), (classic("kubernetes.io/b"),)), "classic name"),
        (lambda: Offer((CARD,), (classic("requests.a.io/b"),)), "classic name"),
        (lambda: Offer((CARD,), (classic(socket="../b.sock"),)), "file name of its own"),
        (lambda: Offer((CARD,), (classic(socket="kubelet.sock"),)), "file name of its own"),
        (lambda: Offer((CARD,), (classic(ids={0: "card"}),)), "strings to strings"),
        (lambda: Offer((CARD,), (classic(), classic("a.io/c"))), "use the socket b.sock"),
        (lambda: Offer((CARD,), (classic(cdi=ClassicCdi("a.io/b", "/b.json")),)), "no directory"),
    ],
)
def test_a_bad_offer_is_refused_with_the_reason(make, reason):
    with pytest.raises(DriverError, match=reason):
        checked(make())
