"""`hyperlight.dev/hypervisor`, as Hyperlight's users expect it."""

import json
import socket

import grpc
import pytest

from dra_driver.testing.node import wait_for
from tests.support.rig import HYPERLIGHT

IDS = [f"kvm-{n}" for n in range(2000)]
VARIABLES = {"HYPERLIGHT_HYPERVISOR": "kvm", "HYPERLIGHT_DEVICE_PATH": "/dev/kvm"}


@pytest.fixture
def alone(make_rig):
    """A node with no API server at all."""
    return make_rig(None)


def test_each_container_gets_the_device_both_by_cdi_and_plainly(alone):
    alone.run()
    plugin = alone.classic(HYPERLIGHT)
    assert (plugin.request.version, plugin.request.endpoint) == ("v1beta1", "hyperlight.sock")
    assert plugin.healthy == IDS

    replies = plugin.allocate(["kvm-7"], ["kvm-8", "kvm-9"])

    assert len(replies) == 2
    for reply in replies:
        assert [device.name for device in reply.cdi_devices] == [f"{HYPERLIGHT}=kvm"]
        assert dict(reply.annotations) == {
            "cdi.k8s.io/hyperlight.dev_hypervisor": f"{HYPERLIGHT}=kvm"
        }
        nodes = [(d.host_path, d.container_path, d.permissions) for d in reply.devices]
        assert nodes == [("/dev/kvm", "/dev/kvm", "rw")]
        assert reply.envs == VARIABLES
    container = alone.container([f"{HYPERLIGHT}=kvm"])
    node = container.nodes["/dev/kvm"]
    assert (node["uid"], node["gid"], node["fileMode"]) == (65534, 65534, 0o666)
    assert container.env == VARIABLES
    assert alone.wait_until_ready()


def test_mshv_is_preferred(alone):
    alone.host.add_hypervisor("mshv")
    alone.run()

    [reply] = alone.classic(HYPERLIGHT).allocate(["mshv-0"])

    assert reply.envs == {"HYPERLIGHT_HYPERVISOR": "mshv", "HYPERLIGHT_DEVICE_PATH": "/dev/mshv"}


def test_hyperlights_variables_beat_the_file_and_a_bad_one_warns(alone):
    environ = {"DEVICE_COUNT": "3", "DEVICE_UID": "0", "DEVICE_GID": "nobody"}
    alone.run(environ=environ, kinds={"hypervisor": {"classicCount": 9}})

    assert alone.classic(HYPERLIGHT).healthy == IDS[:3]
    node = alone.container([f"{HYPERLIGHT}=kvm"]).nodes["/dev/kvm"]
    assert (node["uid"], node["gid"]) == (0, 65534)
    assert "ignoring DEVICE_GID and using 65534" in alone.agent.log


def test_an_unknown_id_is_refused(alone):
    alone.run()
    with pytest.raises(grpc.RpcError, match="has no device"):
        alone.classic(HYPERLIGHT).allocate(["kvm-2000"])


def test_the_spec_is_put_back_while_running_and_outlives_the_agent(alone):
    alone.run()
    alone.classic(HYPERLIGHT)
    spec = alone.cdi_dir / "hyperlight.json"
    spec.unlink()
    wait_for("the spec", spec.exists)

    alone.reload(kinds={"hypervisor": {"serve": "dra"}})
    wait_for(
        "the resource to be withdrawn", lambda: alone.kubelet.classic[HYPERLIGHT].devices is None
    )
    alone.stop()

    assert json.loads(spec.read_text())["kind"] == HYPERLIGHT


def test_it_registers_with_the_api_server_down_and_the_kubelet_late(rig, server):
    server.stop()
    rig.kubelet.stop()
    rig.run().wait_for_log(f"can't register {HYPERLIGHT}")

    rig.kubelet.start()

    assert rig.classic(HYPERLIGHT).healthy == IDS


def test_both_routes_come_back_after_kubelet_restarts_that_delete_every_socket(rig):
    rig.run()
    for _ in range(2):
        rig.wait_until_ready()
        rig.kubelet.stop()
        for path in list(rig.kubelet.root.rglob("*.sock")):
            path.unlink()
        rig.kubelet.start()

        assert rig.classic(HYPERLIGHT).healthy == IDS
        assert rig.prepare(rig.claim({"vm": "kvm-0"}))


def test_it_registers_again_when_its_stream_closes(alone):
    alone.run()
    first = alone.classic(HYPERLIGHT)

    first.close()

    wait_for("a second registration", lambda: alone.kubelet.classic[HYPERLIGHT] is not first)
    assert alone.classic(HYPERLIGHT).healthy == IDS


def test_it_stands_by_while_the_plugin_that_it_replaces_answers(alone):
    path = alone.kubelet.root / "device-plugins" / "hyperlight.sock"
    with socket.socket(socket.AF_UNIX) as theirs:
        theirs.bind(str(path))
        theirs.listen()
        inode = path.stat().st_ino
        alone.run()

        assert "standing by" in alone.wait_until_ready()
        assert (alone.kubelet.registrations, path.stat().st_ino) == ([], inode)
        assert not (alone.cdi_dir / "hyperlight.json").exists()

    assert alone.classic(HYPERLIGHT).healthy == IDS


def test_it_does_not_remove_a_socket_that_another_plugin_put_in_its_place(alone):
    alone.run()
    path = alone.classic(HYPERLIGHT).path
    with socket.socket(socket.AF_UNIX) as theirs:
        theirs.bind(str(path.with_name("theirs")))
        theirs.listen()
        path.with_name("theirs").rename(path)

        alone.agent.wait_for_log("standing by")
        alone.stop()

        assert path.exists()
