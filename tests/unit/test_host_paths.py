"""No CDI spec or Allocate answer names a host path that the agent can see is missing."""

import json
import os
from pathlib import Path

import grpc
import pytest

from dra_driver.agent.host_paths import HostPathCheck
from dra_driver.model.edits import DeviceNode, Edits, Mount
from dra_driver.model.errors import ClaimError, DriverError
from dra_driver.model.host import Host
from dra_driver.testing.host import SimulatedHost

MISSING = [("nodes", "/dev/card"), ("mounts", "/run/card/lib"), ("hooks", "/run/card-hook")]


@pytest.mark.parametrize(("field", "path"), MISSING)
def test_prepare_names_the_missing_path_and_succeeds_once_it_is_there(rig, cards, field, path):
    cards(paths={"card-0": {field: [path]}})
    rig.run(kinds={"scripted": {"serve": "dra"}})
    claim = rig.claim({"card": "card-0"})

    with pytest.raises(ClaimError, match=f"device card-0 needs {path}, which this node does not"):
        rig.prepare(claim)
    assert rig.traces(claim) == []

    rig.host.add_node(path)
    assert rig.run_claim(claim).env == {"CARD_0": "1"}


@pytest.mark.parametrize("cdi", ["beside plain edits", "alone"])
def test_allocate_names_the_missing_path_and_the_spec_leaves_the_device_out(rig, cards, cdi):
    cards(classic="example.com/card", cdi=cdi, paths={"card-0": {"nodes": ["/dev/card"]}})
    rig.run(kinds={"scripted": {}})
    plugin = rig.classic("example.com/card")

    with pytest.raises(grpc.RpcError, match="device card-0 needs /dev/card"):
        plugin.allocate(["card-0"])
    assert plugin.allocate(["card-1"])
    spec = json.loads((rig.cdi_dir / "cards.json").read_text())
    assert [device["name"] for device in spec["devices"]] == ["card-1"]

    rig.host.add_node("/dev/card")
    [answer] = plugin.allocate(["card-0"])
    assert "/dev/card" in rig.container([device.name for device in answer.cdi_devices]).nodes


def test_the_stand_in_runtime_refuses_a_node_that_went_after_prepare(rig):
    rig.run()
    ids = rig.prepare(rig.claim({"vm": "kvm-0"}))
    rig.host.remove("/dev/kvm")

    with pytest.raises(DriverError, match="failed to stat CDI host device"):
        rig.container(ids)


@pytest.fixture
def host(tmp_path):
    host = SimulatedHost(tmp_path / "host")
    host.create()
    return host


def missing(check, *paths):
    return check.missing(Edits(mounts=tuple(Mount(path, "/inside") for path in paths)))


def test_a_node_given_by_number_and_a_path_out_of_sight_are_exempt(host, tmp_path):
    check = HostPathCheck(host, tmp_path / "state")

    assert check.missing(Edits(nodes=(DeviceNode("/dev/none", numbers=(240, 0)),))) == []
    assert missing(check, "/usr/share/card", "/dev/none") == ["/dev/none"]


def test_links_are_followed_inside_the_host(host, tmp_path):
    host.write("/opt/card/lib.so.1", "")
    targets = {"found": "/opt/card/lib.so.1", "gone": "../opt/card/old", "unseen": "/usr/lib/x"}
    for name, target in (targets | {"loop": "loop"}).items():
        host.path(f"/run/{name}").symlink_to(target)
    check = HostPathCheck(host, tmp_path / "state")

    paths = [f"/run/{name}" for name in ("found", "gone", "unseen", "loop")]
    assert missing(check, *paths) == ["/run/gone", "/run/loop"]


def test_the_agents_own_directory_is_looked_at_where_the_agent_has_it(host, tmp_path):
    (tmp_path / "state/here").mkdir(parents=True)
    here, gone = str(tmp_path / "state/here"), str(tmp_path / "state/gone")

    assert missing(HostPathCheck(host, tmp_path / "state"), here, gone) == [gone]


def test_the_empty_directories_above_the_charts_mounts_say_nothing(host, tmp_path, monkeypatch):
    """Only root can mount, so the test says which directories are mount points."""
    host.path("/var/run/dpu-daemon").mkdir(parents=True)
    mounts = {host.path("/sys"), host.path("/var/run/dpu-daemon")}
    monkeypatch.setattr(os.path, "ismount", lambda path: path in mounts)
    paths = "/var/lib/card", "/var/run/dpu-daemon/card", "/sys/class/card"

    assert missing(HostPathCheck(host, tmp_path / "state"), *paths) == list(paths[1:])


def test_on_the_host_everything_is_in_sight_and_in_a_pod_only_its_mounts(tmp_path):
    paths = ["/no-such-top/card", "/proc/no-such-card"]
    on_host = HostPathCheck(Host(Path("/")), tmp_path)
    in_pod = HostPathCheck(Host(Path("/")), tmp_path, in_pod=True)

    assert (missing(on_host, *paths), missing(in_pod, *paths)) == (paths, paths[1:])
