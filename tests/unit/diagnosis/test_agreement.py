"""The commands that look at a node say what its agent does."""

import socket
from contextlib import closing, contextmanager

import pytest

from dra_driver.agent.classic.holders import CHECKPOINT
from dra_driver.kinds.hypervisor import CLASSIC_SOCKET
from dra_driver.kinds.nitro import ENCLAVES, ENCLAVES_SOCKET
from dra_driver.testing.host import SerialAdapter, set_nitro_pool
from tests.support.commands import command, every_file, report
from tests.support.rig import ALONE

ENCLAVE = {"nitroEnclave": {"serve": "dra", "count": 1}}


@contextmanager
def rival(rig, name):
    with closing(socket.socket(socket.AF_UNIX)) as plugin:
        plugin.bind(str(rig.kubelet.root / "device-plugins" / name))
        plugin.listen()
        yield


def look(rig):
    found = report(rig, "devices")
    notes = [text for one in found["kinds"] for text in (one["note"], *one["withheld"].values())]
    return {one["name"]: one["routes"] for one in found["devices"]}, "\n".join(notes)


def port(name, **keys):
    return {"name": name, "paths": ["/dev/ttyUSB0"], **keys}


def test_a_kind_that_waits_for_a_rival_has_no_route(rig):
    set_nitro_pool(rig.host, [])
    with rival(rig, ENCLAVES_SOCKET):
        rig.run(kinds=ALONE | ENCLAVE).wait_for_log("still answers")

        routes, notes = look(rig)

        assert routes == {"nitro-enclave-0": []}
        assert f"a plugin for {ENCLAVES} still answers" in notes
    rig.wait_for_devices(["nitro-enclave-0"])
    assert look(rig)[0] == {"nitro-enclave-0": ["dra"]}


def test_a_classic_name_for_which_the_agent_stands_by_is_no_route(rig):
    with rival(rig, CLASSIC_SOCKET):
        rig.run().wait_for_log("standing by")

        routes, notes = look(rig)

    assert routes["kvm"] == ["dra"]
    assert "another plugin answers" in notes


@pytest.mark.parametrize("proved_free", [False, True])
def test_doubt_withholds_a_kind_only_if_it_does_so_in_the_agent(rig, proved_free):
    set_nitro_pool(rig.host, [])
    rig.configure(kinds=ALONE | ENCLAVE)
    if proved_free:
        rig.run()
        rig.wait_for_devices(["nitro-enclave-0"])
    (rig.kubelet.root / "device-plugins" / CHECKPOINT).write_text("{")

    assert look(rig)[0] == {"nitro-enclave-0": ["dra"] if proved_free else []}


def test_hardware_that_two_entries_match_has_one_route(rig):
    SerialAdapter(rig.host, 0, port=1).plug()
    rig.configure(kinds=ALONE | {"hostDevices": [port("a"), port("b", classicName="a.io/b")]})

    routes, notes = look(rig)

    assert routes == {"a": ["dra"], "b": []}
    assert "kinds.hostDevices.a offers /dev/ttyUSB0 too" in notes
    findings = report(rig, "doctor")["findings"]
    assert sum("b is withheld: kinds.hostDevices.a" in one["message"] for one in findings) == 1


def test_a_holder_from_a_removed_entry_is_shown_and_so_is_what_waits_for_it(rig):
    SerialAdapter(rig.host, 0, port=1).plug()
    rig.run(kinds=ALONE | {"hostDevices": [port("old", classicName="a.io/old")]})
    rig.kubelet.admit("holder", "a.io/old", rig.classic("a.io/old").healthy)
    rig.stop()
    rig.configure(kinds=ALONE | {"hostDevices": [port("new")]})
    before = every_file(rig.state)

    routes, notes = look(rig)

    assert routes == {"new": []}
    assert "may still be held as old" in notes
    assert [one["pods"] for one in report(rig, "claims")["claims"]] == [["default/holder"]]
    assert every_file(rig.state) == before


def test_check_config_reads_the_variables_that_the_agent_does(rig):
    rig.configure(kinds=ENCLAVE)
    environ = {"ENCLAVE_CPU_ADVERTISEMENT": "true", "MAX_ENCLAVES_PER_NODE": "3"}

    kinds = report(rig, "check-config", environ=environ)["kinds"]

    rig.run(environ=environ).wait_for_log(f" with {', '.join(kinds)}\n")
    assert "nitroCpu" in kinds
    assert kinds["nitroEnclave"]["count"] == 3


@pytest.mark.apart
def test_check_config_refuses_a_variable_that_would_stop_the_agent(rig):
    environ = {"DRA_LOG_LEVEL": "loud"}

    done = command(rig, "check-config", str(rig.config_file), flags=False, environ=environ)

    assert done.returncode == rig.run(environ=environ).process.wait(30) == 2
    assert "--log-level" in done.stderr
