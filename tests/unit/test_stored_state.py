"""What a release stored opens whole in every later one. The files in stored/ never change."""

import json
from pathlib import Path

import pytest

from dra_driver.testing.node import wait_for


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
