"""What a release stored opens whole in every later one. The files in stored/ never change."""

import json
from pathlib import Path

import pytest

from dra_driver.testing.node import wait_for
from tests.support.pci import PROGRAM, Bus
from tests.support.releases import released_program
from tests.support.rig import ALONE, parameters
from tests.unit.artifacts.conftest import images  # noqa: F401
from tests.unit.test_tap import listening_helper


def unpack(files, root):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        match content:
            case None:
                path.mkdir()
            case {"link": target}:
                path.symlink_to(target)
            case text:
                path.write_text(text)


@pytest.mark.parametrize("release", ["0.1.0"])
def test_claims_of_an_earlier_release_resolve_as_before_and_unprepare(rig, server, release):
    stored = json.loads((Path(__file__).parent / "stored" / f"{release}.json").read_text())
    unpack(stored["files"], rig.state)
    for path in ("/dev/vhost-vsock", "/dev/fuse"):
        rig.host.add_node(path)
    server.stop()  # so that all of it must come from the disk

    rig.run(f"--node-name={stored['node']}", kinds=stored["kinds"])

    wait_for("the specs", lambda: len(list(rig.cdi_dir.glob("*-claim-*.json"))) == 2)
    for uid, before in stored["claims"].items():
        container = rig.container(before["ids"])
        assert container.env.items() >= before["env"].items()  # Later releases add variables.
        assert container.nodes == before["nodes"]
        assert list(container.mounts) == before["mounts"]
        for directory in map(container.mounted, container.mounts):
            assert (directory / "hosts").read_text() == "192.0.2.1 web-0 member-0.lab\n"
            assert json.loads((directory / "identity.json").read_text())["index"] == 0
        claim = {"metadata": {"namespace": "ci", "name": "any", "uid": uid}}
        rig.unprepare(claim)
        assert rig.traces(claim) == []


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_the_last_releases_domain_artifact_and_tap_outlast_the_upgrade(rig, images, tmp_path):  # noqa: F811
    today, rig.program = rig.program, released_program(tmp_path)
    artifacts = {"sources": [{"prefix": f"{images.url}/ci/"}], "minFreePercent": 0}
    rig.configure(kinds={"domain": {"artifacts": artifacts}, "tap": {}})
    rig.host.add_node("/dev/net/tun")
    rig.domain(settings={"a": "b"}, artifacts=[images.add("/ci/disk", b"a disk")])
    rig.domain("idle", artifacts=[images.add("/ci/spare", b"a file that no claim holds")])
    configs = parameters("DomainConfig", domain="lab"), parameters("TapConfig", multiQueue=True)
    claim = rig.claim({"slot": "domain-0", "net": "tap-0"}, *configs)
    with listening_helper(rig.kubelet.root):
        rig.run()
        ids = rig.prepare(claim)
        before = rig.container(ids)
        files = {mount: contents(before.mounted(mount)) for mount in before.mounts}
        rig.prepare(idle := rig.domain_claim("idle"))
        rig.unprepare(idle)
        rig.stop()
        downloads = len(images.requests)
        for spec in rig.cdi_dir.glob("*-claim-*.json"):
            spec.unlink()  # as a reboot does

        rig.program = today
        rig.run()

        wait_for("the spec", lambda: list(rig.cdi_dir.glob("*-claim-*.json")))
        after = rig.container(ids)
        assert after.env.items() >= before.env.items()
        typed = {path: mount | {"type": "bind"} for path, mount in before.mounts.items()}
        assert (after.nodes, after.mounts) == (before.nodes, typed)
        for mount, earlier in files.items():
            assert contents(after.mounted(mount)).items() >= earlier.items()
        assert (after.mounted("/run/domains/lab") / "artifacts/disk").read_bytes() == b"a disk"
        spare = rig.run_claim(rig.domain_claim("idle")).mounted("/run/domains/idle")
        assert (spare / "artifacts/spare").read_bytes() == b"a file that no claim holds"
        assert len(images.requests) == downloads
        rig.unprepare(claim)
    assert rig.traces(claim) == []


@pytest.mark.parametrize("driver", ["nouveau", "nvgrace_gpu_vfio_pci"])
def test_a_change_to_the_host_that_the_last_release_made_is_undone(rig, tmp_path, driver):
    address, bus = "0000:3b:00.0", Bus(rig.host).create()
    bus.add(address, 7, driver)
    before = bus.state(address)
    card = {"name": "card", "vendor": "8086", "device": "10d3", "bind": True}
    rig.program = released_program(tmp_path, "tests.support.pci")
    rig.run(kinds=ALONE | {"vfio": {"serve": "dra", "devices": [card]}})
    rig.prepare(claim := rig.claim({"gpu": "vfio-0000-3b-00-0"}))
    rig.stop()
    assert bus.state(address) == ("vfio-pci", "vfio-pci")

    rig.program = PROGRAM
    rig.run()
    rig.unprepare(claim)

    assert bus.state(address) == before
    assert rig.traces(claim) == []
