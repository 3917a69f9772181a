"""Taps that the released agent and helper made, under today's."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dra_driver.testing.node import wait_for
from tests.network import wireguard_go
from tests.network.hosts import OTHER_SERVER, PRIVATE_SERVER, SERVER, arrives, reaches
from tests.network.members import Segment, wait_for_each_other
from tests.network.name_server import NameServer, resolve
from tests.network.node import TapNode, build_hook
from tests.network.test_egress import ANYWHERE, reachable
from tests.support.releases import LAST_RELEASE, check_out, released_program


@pytest.fixture
def released_node(api, hook, tmp_path):
    check_out(LAST_RELEASE, tmp_path, "hook")
    node = TapNode(api, build_hook(tmp_path, tmp_path), program=released_program(tmp_path))
    yield node
    node.close()


def upgrade(node, hook, **settings):
    node.rig.stop()
    node.helper.stop()
    node.rig.program, node.hook = wireguard_go.program(), hook
    node.rig.run(kinds={"tap": settings})
    node.start_helper().wait_for_log("ready to make taps")


@pytest.mark.parametrize("settings", [{}, {"egress": {"allow": ANYWHERE}}])
def test_a_tap_keeps_its_rules_and_gets_the_new_default_with_its_next_sandbox(
    released_node, hook, settings
):
    node, everything = released_node, {SERVER, OTHER_SERVER, PRIVATE_SERVER}
    plain, stated = (
        node.rig.run_claim(node.claim(**config)) for config in ({}, {"egress": {"deny": [SERVER]}})
    )

    def sandbox(container):
        pod = node.pod()
        node.start_container(pod, container)
        return pod, node.boot(pod, container)

    pod, guest = sandbox(plain)
    rules = pod.rules()

    upgrade(node, hook, **settings)

    expected = everything if settings else {SERVER, OTHER_SERVER}
    _, new_guest = sandbox(plain)
    wait_for("the new default", lambda: reachable(node, new_guest) == expected)
    assert reachable(node, sandbox(stated)[1]) == {OTHER_SERVER}
    assert (pod.rules(), reachable(node, guest)) == (rules, everything)


def wait_for_plain_peers(pod, *peers):
    def matches():
        entries = json.loads(pod.run("bridge", "-j", "fdb"))
        flooded = {entry["dst"] for entry in entries if entry["mac"] == "00:00:00:00:00:00"}
        return flooded == {peer.address for peer in peers}

    wait_for("the tunnel's peers", matches)


def test_a_plain_tunnel_drops_members_that_leave_and_takes_no_new_ones(released_node, hook):
    node = released_node
    network = Segment(node)
    containers = [network.prepare(index) for index in range(3)]
    pods = [node.pod() for _ in containers]
    for index, (pod, container) in enumerate(zip(pods, containers, strict=True)):
        node.start_container(pod, container)
        network.members[index]["address"] = pod.address
    network.publish()
    guest, staying, leaving = map(node.boot, pods, containers)
    for pod in pods:
        wait_for_plain_peers(pod, *set(pods) - {pod})

    upgrade(node, hook)
    new_pod, newcomer = network.join(3)
    assert reaches(leaving.udp(), guest.udp(guest.address))
    del network.members[2]
    network.publish()

    wait_for_plain_peers(pods[0], pods[1])
    assert reaches(staying.udp(), guest.udp(guest.address))
    for other in (leaving, newcomer):
        assert not arrives(other.udp(), guest.udp(guest.address))

    restarted = network.start(0, containers[0])
    network.publish()
    wait_for_each_other(restarted, (new_pod, newcomer))
    assert reaches(restarted[1].udp(), newcomer.udp(newcomer.address))


def test_a_container_that_waits_through_an_upgrade_or_a_rollback_gets_its_tap(released_node, hook):
    node = released_node
    container = node.rig.run_claim(node.claim())
    is_running = ["pgrep", "--full", f"^{container.hooks[0]['path']} "]

    for version in (wireguard_go.program(), hook), (node.rig.program, node.hook):
        pod = node.pod()
        node.helper.stop()
        node.rig.program, node.hook = version
        with ThreadPoolExecutor() as pool:
            starting = pool.submit(node.start_container, pod, container)
            wait_for("the hook", lambda: subprocess.run(is_running, capture_output=True).stdout)
            node.helper = node.start_helper()
            starting.result()

        guest = node.boot(pod, container)
        with closing(NameServer(node.network)) as zone:
            zone.records["db.example"] = [SERVER]
            assert resolve(guest, "db.example") == [SERVER]
