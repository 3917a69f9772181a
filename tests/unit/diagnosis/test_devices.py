import json

import pytest

from dra_driver.infra.files import as_json
from dra_driver.testing.host import add_vm_devices, set_nitro_pool
from tests.support.commands import command, every_file, report
from tests.support.nvml.bench import sharing
from tests.support.nvml.driver import FakeDriver
from tests.support.nvml.hardware import Gpu
from tests.support.nvml.running import gpus_only
from tests.support.rig import HYPERLIGHT

ENCLAVES = "aws.ec2.nitro/nitro_enclaves"


def by_name(listed):
    return {one["name"]: one for one in listed}


def test_it_shows_each_device_with_its_routes_and_needs_no_agent_or_cluster(make_rig):
    rig = make_rig(None)

    done = command(rig, "devices", apart=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert [line.split() for line in done.stdout.splitlines()[:3]] == [
        ["DEVICE", "KIND", "HEALTH", "ROUTES", "CLASSIC"],
        ["kvm", "hypervisor", "healthy", "dra,classic", f"{HYPERLIGHT}=2000"],
        ["domain", "domain", "healthy", "dra", "-"],
    ]
    assert "hypervisor: /dev/kvm present, not probed" in done.stdout


def test_it_agrees_with_what_the_agent_publishes_and_registers(rig):
    add_vm_devices(rig.host)
    rig.run(
        kinds={
            "hypervisor": {"slots": 1, "classicCount": 3},
            "vm": {"serve": "classic", "vsock": True},
        }
    )
    published = rig.wait_for_devices(["kvm-0", *(f"domain-{n}" for n in range(4))])

    devices = by_name(report(rig, "devices")["devices"])

    assert {name for name, one in devices.items() if "dra" in one["routes"]} == {"kvm", "domain"}
    assert {"kind", *devices["kvm"]["attributes"]} == published["kvm-0"]["attributes"].keys()
    counts = {name: n for one in devices.values() for name, n in one["classic"].items()}
    assert len(counts) == 4
    assert counts == {name: len(rig.classic(name).healthy) for name in counts}


def test_it_says_why_a_kind_offers_nothing(rig):
    rig.host.remove("/dev/kvm")
    rig.configure(kinds={"hostDevices": [{"name": "fuse", "paths": ["/dev/fuse"]}]})

    done = command(rig, "devices")

    assert done.returncode == 0
    assert "hypervisor offers nothing: no hypervisor" in done.stdout
    assert "load the kvm_intel module" in done.stdout
    assert "hostDevices.fuse offers nothing: no device matches /dev/fuse" in done.stdout


def test_it_gives_the_reason_for_ill_health(rig):
    rig.host.remove("/sys/class/misc/kvm")

    found = report(rig, "devices")

    kvm = by_name(found["devices"])["kvm"]
    assert not kvm["healthy"]
    assert "has no driver behind it" in kvm["problem"]
    assert by_name(found["kinds"])["hypervisor"] | {"note": ""} == {
        "name": "hypervisor",
        "devices": 1,
        "offered": 0,
        "note": "",
        "withheld": {},
    }


def test_without_dra_only_the_classic_route_is_shown(rig, server):
    server.dra_versions = []

    found = report(rig, "devices")

    assert {one["name"]: one["routes"] for one in found["devices"]} == {
        "kvm": ["classic"],
        "domain": [],
    }
    assert "needs DRA" in by_name(found["kinds"])["domain"]["note"]


def test_a_cluster_that_is_down_costs_one_warning(rig, server):
    server.stop()

    done = command(rig, "devices")

    assert done.returncode == 0
    assert "kvm" in done.stdout
    [line] = done.stderr.splitlines()
    assert "no answer from the API server" in line


def test_a_kind_that_the_other_route_holds_is_shown_as_withheld(rig):
    set_nitro_pool(rig.host, [])
    rig.kubelet.admit("old", ENCLAVES, ["nitro_enclaves_0"])
    rig.configure(kinds={"nitroEnclave": {"serve": "dra", "count": 1}})

    found = report(rig, "devices")

    assert by_name(found["devices"])["nitro-enclave-0"]["routes"] == []
    assert "default/old" in by_name(found["kinds"])["nitroEnclave"]["note"]


@pytest.mark.parametrize("name", ["devices", "claims"])
def test_looking_changes_nothing_though_these_kinds_keep_notes(rig, name):
    add_vm_devices(rig.host)
    set_nitro_pool(rig.host, [3, 11])
    FakeDriver(rig.host, [Gpu(0)])
    rig.host.write("/etc/gpu/default", "version: v1")
    gpus = gpus_only(
        configDirectory=str(rig.host.path("/etc/gpu")), mpsRoot="/run/mps", sharing=sharing("mps")
    )
    rig.configure(kinds=gpus | {"vm": {}, "nitroCpu": {}, "nitroEnclave": {}})
    for path, content in {
        "nvidia-gpu/config-label": b"",
        f"nvidia-gpu/xids/{Gpu(0).uuid.lower()}": as_json({"xids": [79], "epoch": "long ago"}),
        "claims/cut.json": b"{",
    }.items():
        (rig.state / path).parent.mkdir(parents=True, exist_ok=True)
        (rig.state / path).write_bytes(content)
    before = every_file(rig.kubelet.root), sorted(rig.root.iterdir())

    done = command(rig, name, "-o", "json", apart=True)

    assert (every_file(rig.kubelet.root), sorted(rig.root.iterdir())) == before
    assert (done.returncode, done.stderr) == (0, "")
    if name == "devices":
        found = json.loads(done.stdout)
        assert all(kind["devices"] for kind in found["kinds"])
        assert "Xid" not in done.stdout  # the agent would clear one from an earlier boot


def test_a_bad_config_is_named_with_status_2(rig):
    rig.configure(kinds={"hypervsior": {}})

    done = command(rig, "devices")

    assert (done.returncode, done.stdout) == (2, "")
    assert "hypervsior" in done.stderr
