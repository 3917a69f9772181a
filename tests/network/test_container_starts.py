"""A container starts with its whole tap, or not at all."""

import fcntl
import json
import os
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dra_driver.kube.resources import NODES
from dra_driver.testing.node import wait_for
from tests.network.hosts import NODE_ADDRESS, SERVER, Pod, reaches
from tests.network.members import MemberPod, Segment, wait_for_each_other
from tests.network.node import HookError
from tests.support.commands import command
from tests.support.members import start_controller_with_its_config_map

TUNSETPERSIST = 0x400454CB


@pytest.mark.parametrize(
    ("config", "pod_options", "message"),
    [
        (
            {"subnet": "198.18.0.0/16"},
            {},
            r"subnet 198.18.0.0/16 overlaps 198.18.\S+, which the pod's own network uses: choose",
        ),
        ({"subnet": "192.0.2.52/30"}, {}, "overlaps 192.0.2.53/32"),
        ({}, {"mtu": 1200}, "MTU 1280 is above the pod's MTU 1200: have kinds.tap.mtu set to at"),
        ({"name": "eth0"}, {}, "already has an interface named eth0: choose another name"),
    ],
)
def test_what_prepare_could_not_know_fails_the_start_and_leaves_nothing(
    node, config, pod_options, message
):
    pod, container = node.pod(**pod_options), node.rig.run_claim(node.claim(**config))

    with pytest.raises(HookError, match=f"^dra.hypervisor can't make tap .*{message}"):
        node.start_container(pod, container)

    assert (sorted(pod.links()), pod.rules()) == (["eth0", "lo"], "")


def test_the_mtu_of_the_pods_route_counts_too(node):
    pod = node.pod()
    pod.ip(f"route replace default via {NODE_ADDRESS} mtu 1250")

    with pytest.raises(HookError, match="MTU 1280 is above the pod's MTU 1250"):
        node.start_container(pod, node.rig.run_claim(node.claim()))


def test_a_tap_is_not_made_where_the_helper_could_not_keep_it_up_to_date(node, tmp_path):
    with closing(Pod(tmp_path, node.network)) as pod:
        with pytest.raises(HookError, match=r"not in kinds\.tap\.netnsDir"):
            node.start_container(pod, node.rig.run_claim(node.claim()))

        assert (sorted(pod.links()), pod.rules()) == (["eth0", "lo"], "")


def test_the_nodes_own_network_is_never_touched(node):
    container, before = node.rig.run_claim(node.claim()), node.network.links().keys()

    with pytest.raises(HookError, match=r"the pod has hostNetwork.*remove hostNetwork"):
        node.start_container(node.network, container)

    # The link of an earlier test's pod may go away meanwhile.
    assert (node.network.links().keys() - before, node.network.rules()) == (set(), "")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({}, "two taps are named tap0"),
        ({"name": "tap1"}, "203.0.113.0/24 of tap1 overlaps 203.0.113.0/24 of tap0"),
        ({"name": "tap1", "subnet": "10.1.0.0/24", "ports": [{"port": 80}]}, "port 80/TCP leads"),
    ],
)
def test_the_taps_of_two_claims_must_fit_beside_each_other(node, second, message):
    pod, _ = node.vm(ports=[{"port": 80}])

    with pytest.raises(HookError, match=message):
        node.start_container(pod, node.rig.run_claim(node.claim(**second)))


def test_a_claim_that_is_no_longer_prepared_gets_no_tap(node):
    claim = node.claim()
    container = node.rig.run_claim(claim)
    node.rig.unprepare(claim)

    with pytest.raises(HookError, match="has no prepared tap"):
        node.start_container(node.pod(), container)
    assert node.rig.traces(claim) == []


def test_a_tap_that_the_tenant_removed_comes_back_with_the_next_container(node):
    pod, container = node.pod(), node.rig.run_claim(node.claim())
    node.start_container(pod, container)
    guest, rules = node.boot(pod, container), pod.rules()
    fcntl.ioctl(guest.tap, TUNSETPERSIST, 0)
    guest.close()
    assert "tap0" not in pod.links()

    node.start_container(pod, container)

    assert len(pod.rules().splitlines()) == len(rules.splitlines())
    assert reaches(node.boot(pod, container).udp(), node.network.udp(SERVER))


def test_only_root_can_talk_to_the_helper(node):
    path = node.rig.state / "tap/helper.sock"
    assert path.stat().st_mode & 0o777 == 0o600

    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(str(path))
        stranger.sendall(b"dra.hypervisor/../../etc/net")
        assert b"can't read the hook's request" in stranger.recv(1000)


def test_later_containers_start_without_the_helper_and_a_new_sandbox_waits_for_it(own_node):
    node = own_node
    pod, container = node.pod(), node.rig.run_claim(node.claim())
    node.start_container(pod, container)
    guest, before = node.boot(pod, container), (pod.links()["tap0"]["ifindex"], pod.rules())
    node.helper.stop(signal.SIGKILL)

    node.start_container(pod, container)

    assert (pod.links()["tap0"]["ifindex"], pod.rules()) == before
    assert reaches(guest.udp(), node.network.udp(SERVER))
    new_sandbox = node.pod()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(node.start_container, new_sandbox, container)
        node.start_helper()
        starting.result()
    assert reaches(node.boot(new_sandbox, container).udp(), node.network.udp(SERVER))


def test_a_helper_that_is_killed_halfway_leaves_the_tap_to_its_successor(own_node, tmp_path):
    node, network = own_node, Segment(own_node)
    pod, container = node.pod(MemberPod), network.prepare(0)
    # With this in the place of nft, the helper stops when it has made the tap and its rules.
    stopping = f'"{shutil.which("nft")}" "$@" && if [ -e "$0.stop" ]; then kill -STOP $PPID; fi'
    (tmp_path / "nft").write_text(f"#!/bin/sh\n{stopping}\n")
    (tmp_path / "nft").chmod(0o700)
    node.helper.stop()
    first = node.start_helper(environ={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    first.wait_for_log("ready to make taps")
    (tmp_path / "nft.stop").touch()
    node.start_helper().wait_for_log("ready to take over")

    with ThreadPoolExecutor() as pool:
        starting = pool.submit(network.start, 0, container, pod)
        wait_for("the tap's rules", lambda: "masquerade" in pod.rules())
        assert not starting.done()
        first.stop(signal.SIGKILL)
        _, guest = starting.result()

    assert reaches(guest.udp(), node.network.udp(SERVER)) == pod.address
    assert pod.rules().count("masquerade") == 1
    wait_for_each_other((pod, guest), other := network.join(1))
    assert reaches(other[1].udp(), guest.udp(guest.address))


def test_doctor_sees_the_helper_and_a_hook_that_cannot_run_and_clear_node_removes_it(own_node):
    node, rig = own_node, own_node.rig
    start_controller_with_its_config_map(rig)
    rig.api.patch(NODES, rig.node_object, {"spec": {"podCIDRs": ["198.18.0.0/24"]}})

    def taps():
        checks = json.loads(command(rig, "doctor", "-o", "json", cluster=False).stdout)["checks"]
        [found] = [check for check in checks if check["check"] == "taps"]
        return found["status"], f"{found['message']}: {found['fix']}"

    wait_for("the cluster's addresses", lambda: taps()[0] == "ok")
    assert node.helper.stop() == 0
    assert taps()[0] == "broken"
    assert "the tap helper does not run" in taps()[1]

    hook_dir = rig.host.path("/hooks")
    hook_dir.mkdir()
    node.network.run("mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", hook_dir)
    try:
        helper = node.start_helper("--hook-dir=/hooks", f"--host-root={rig.host.root}")
        helper.wait_for_log("ready to make taps")
        assert "mounted noexec, set kinds.tap.hookDir" in taps()[1]

        rig.stop()
        assert "an agent runs" in command(rig, "clear-node").stderr
        helper.stop()
        assert command(rig, "clear-node").returncode == 0
        assert (os.listdir(hook_dir), rig.state.exists()) == ([], False)
    finally:
        node.network.run("umount", hook_dir)
