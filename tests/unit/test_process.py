"""Start, reload, stop, logs, credentials, and two agents at once."""

import json
import signal
import subprocess

import pytest

from dra_driver.kube.resources import DOMAINS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.rig import HYPERLIGHT, uid


def sockets(rig):
    return {path.name for path in rig.kubelet.root.rglob("*") if path.is_socket()} - {
        "kubelet.sock"
    }


def test_registration_follows_the_kubelets_root(rig):
    """No simulated node has the default root."""
    rig.run()

    info = rig.plugin().info

    assert (info.type, info.name) == ("DRAPlugin", "dra.hypervisor")
    assert info.endpoint.startswith(f"{rig.kubelet.root}/plugins/dra.hypervisor/")
    assert info.supported_versions[:2] == ["v1.DRAPlugin", "v1beta1.DRAPlugin"]


def test_sigterm_removes_the_sockets_and_leaves_the_claims(rig):
    rig.run()
    rig.wait_until_ready()
    stream = rig.plugin().health()
    next(stream)
    ids = rig.prepare(rig.claim({"vm": "kvm-0"}))

    rig.stop()

    assert sockets(rig) == set()
    assert rig.container(ids).nodes


def test_sighup_applies_a_good_config_and_keeps_the_old_one_for_a_bad(rig):
    rig.run(kinds={"hypervisor": {"classicCount": 2, "slots": 1}, "domain": {"slots": 1}})
    classic = rig.classic(HYPERLIGHT)
    domain = rig.domain(settings={"v": "1"})
    directory = rig.run_claim(rig.domain_claim()).mounted("/run/domains/lab")

    rig.configure(kinds={"hypervisor": {"classicCount": 0}})
    rig.agent.reload()
    rig.agent.wait_for_log("keeping the old config")
    assert "kinds.hypervisor.classicCount" in rig.agent.log
    assert len(classic.healthy) == 2

    rig.reload(kinds={"hypervisor": {"classicCount": 3, "slots": 2}, "domain": {"enabled": False}})
    rig.wait_for_devices(["kvm-0", "kvm-1"])
    wait_for("three ids", lambda: len(classic.healthy) == 3)
    assert rig.kubelet.registrations == [HYPERLIGHT]
    rig.api.patch(DOMAINS, domain, {"spec": {"files": {"later": ""}}})
    wait_for("a running pod to keep getting edits", (directory / "files/later").exists)


def test_a_flag_beats_its_variable_which_beats_the_file(rig, server):
    environ = {"NODE_NAME": "from-variable", "DRA_LOG_FORMAT": "json"}
    rig.run(environ=environ, nodeName="from-file", logFormat="text").wait_for_log("starting")

    assert rig.name in json.loads(rig.agent.log.splitlines()[0])["message"]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_tenants_text_cannot_forge_a_log_line(rig, server, log_format):
    rig.run(f"--log-format={log_format}")
    claim = {"metadata": {"namespace": "ci", "name": "a\nFORGED \x1b[2J", "uid": "1"}}
    with pytest.raises(ClaimError):
        rig.prepare(claim)
    rig.stop()

    lines = rig.agent.log.splitlines()

    assert sum("FORGED" in line for line in lines) == 1
    assert "\x1b" not in rig.agent.log
    if log_format == "json":
        assert all(json.loads(line).keys() >= {"time", "level", "message"} for line in lines)


@pytest.mark.apart
def test_a_bad_config_stops_the_start_with_status_2_and_every_fault(rig, server):
    agent = rig.run("--log-level=loud", cleanupInterval=10, kinds={"hypervisor": {"slot": 1}})

    assert agent.process.wait(30) == 2
    for fault in ("--log-level", "cleanupInterval", "kinds.hypervisor.slot"):
        assert f"{fault}: " in agent.log
    assert not rig.state.exists()


@pytest.mark.apart
@pytest.mark.parametrize(
    ("flag", "reason"),
    [("--kubeconfig={}/absent", "no such file"), ("--kubelet-dir={}/" + "x" * 80, "107 bytes")],
)
def test_a_flag_that_cannot_work_stops_the_start_with_one_line(rig, server, flag, reason):
    agent = rig.run(flag.format(rig.root))

    assert agent.process.wait(30) == 2
    [line] = agent.log.splitlines()
    assert reason in line


def test_a_kind_that_is_off_is_never_imported(rig, server):
    rig.program.insert(1, "-v")
    rig.run(kinds={"hypervisor": {"enabled": False}})
    rig.wait_until_ready()

    assert "import 'dra_driver.kinds.domain'" in rig.agent.log
    assert "dra_driver.kinds.hypervisor" not in rig.agent.log


def test_a_replaced_token_is_picked_up_with_no_restart(rig, server):
    token_file = rig.root / "token"
    token_file.write_text(f"{server.token}\n")
    rig.api.write_kubeconfig(rig.kubeconfig, {"tokenFile": str(token_file)})
    rig.run()
    rig.wait_until_ready()
    claim = rig.claim({"vm": "kvm-0"})

    server.token = "the-next-token"
    token_file.write_text(server.token)

    assert rig.prepare(claim)


def test_two_agents_share_their_claims_and_one_hands_over_to_the_other(rig, cards):
    old = rig.run(kinds={"scripted": {"serve": "dra"}})
    rig.wait_until_ready()
    slices, old_sockets = rig.api.slices(rig.name), sockets(rig)
    rig.run()
    assert "another agent publishes" in rig.wait_until_ready()
    first, second = wait_for("both", lambda: len(both := rig.kubelet.plugins()) == 2 and both)
    holder, rival = rig.claim({"card": "card-0"}), rig.claim({"card": "card-0"})

    assert first.prepare(holder)[uid(holder)].error == ""
    assert "is held by" in second.prepare(rival)[uid(rival)].error
    second.unprepare(holder)
    assert first.prepare(rival)[uid(rival)].error == ""
    assert rig.kubelet.registrations == [HYPERLIGHT]
    new_sockets = sockets(rig) - old_sockets

    assert old.stop() == 0

    wait_for("the handover", lambda: "registered and published" in rig.http("/readyz")[1])
    wait_for("the classic route", lambda: rig.kubelet.registrations == [HYPERLIGHT] * 2)
    assert sockets(rig) == new_sockets | {"hyperlight.sock"}
    assert rig.api.slices(rig.name) == slices


@pytest.mark.apart
def test_the_sockets_of_a_crashed_agent_are_removed(rig, server):
    first = rig.run()
    rig.wait_until_ready()
    alone = sockets(rig)
    second = rig.run()
    rig.wait_until_ready()
    for agent in (second, first):  # or the second would begin to take over
        agent.stop(signal.SIGKILL)

    rig.run()

    rig.wait_until_ready()
    assert sockets(rig) == alone


def test_the_demo_shows_the_whole_job_and_ignores_the_callers_cluster(rig, server):
    server.requests.clear()
    environ = {"KUBECONFIG": str(rig.kubeconfig), "DRA_KUBELET_DIR": str(rig.kubelet.root)}

    shown = subprocess.run([*rig.program, "demo"], env=environ, capture_output=True, text=True)

    assert (shown.returncode, shown.stderr) == (0, "")
    for part in ("110 hypervisor slots", "cdiVersion", '"snapshot": "v8"', HYPERLIGHT, "left: 0"):
        assert part in shown.stdout
    assert (server.requests, rig.kubelet.registrations) == ([], [])
