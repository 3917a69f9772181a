"""What the agent serves from the values that generic-device-plugin's devices become."""

import os

import pytest

from dra_driver.testing.host import SerialAdapter
from dra_driver.testing.node import wait_for
from tests.support.kinds import edits_for
from tests.support.migration import generic_plugin
from tests.support.rig import ALONE

from .test_plugins import Converted

RESOURCE = "example.com/thing"
BY_ID = "/dev/serial/by-id/usb-Example_Radio_R1-if00-port0"


def entries(*groups):
    plugin = generic_plugin({"name": "thing", "groups": groups}, flags=["--domain=example.com"])
    result = Converted(plugin)
    assert result.said("error") == ""
    return result.kinds["hostDevices"]


def group(*paths, **keys):
    return {"paths": [{"path": path} if isinstance(path, str) else path for path in paths], **keys}


def optional(path):
    return {"path": path, "optional": True}


def served(harness):
    """For each healthy classic id, the container paths that it gives."""
    assert not any(device.problem for device in harness.offer.devices)
    every = [edits_for(harness, device_id) for device_id in harness.offer.classic[0].ids]
    return sorted(
        sorted([*(node.path for node in edits.nodes), *(m.container_path for m in edits.mounts)])
        for edits in every
    )


def in_dev(text):
    return [[f"/dev/{name}" for name in device.split()] for device in text.split(",") if device]


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([group("/dev/a*", "/dev/b*")], "a0 b10, a1 b9"),
        ([group("/dev/a*", "/dev/c")], "a0 c"),
        ([group({"path": "/dev/c", "limit": 2}, "/dev/a*")], "a0 c, a1 c"),
        ([group("/dev/a*", {"path": "/dev/b*", "limit": 9})], "a0 b10, a1 b9, a2 b10"),
        ([group("/dev/a*", optional("/dev/c"))], "a0 c"),
        ([group("/dev/b*", optional("/dev/none"))], "b10, b9"),
        ([group("/dev/a*", "/dev/none")], ""),
        ([group(optional("/dev/none"))], ""),
        ([group("/dev/c", count=2), group("/dev/a0")], "a0, c, c"),
        ([group("/dev/c", count=3), group("/dev/c", count=2)], "c, c, c"),
        ([group("/dev/c", f"/dev/a{n}") for n in range(3)], "a0 c, a1 c, a2 c"),
        ([group("/dev/c", "/dev/a[0]"), group("/dev/a[0]", "/dev/c")], "a0 c, a0 c"),
        ([group("/dev/c"), group("/dev/link")], "c, link"),
        ([group("/dev/a[^1]")], "a0, a2"),
        ([group(r"/dev/\c")], "c"),
        ([group({"path": "/dev/b*", "mountPath": "/dev/in/"})], "in/b10, in/b9"),
        ([group({"path": "/dev/b*", "type": "Mount"})], "b10, b9"),
        ([group("/dev/c", {"path": "/dev/none", "type": "Mount"})], ""),
        ([group("/dev/c", {"path": "/dev/a0", "type": "Mount"}), group("/dev/b9")], "a0 c, b9"),
        ([group({"path": "/run/node*", "mountPath": "/dev/"})], "node0"),
        ([group("/dev/c", {"path": "/opt/none", "type": "Mount"})], ""),
    ],
)
def test_groups_make_the_devices_that_they_made_in_the_plugin(harness, groups, expected):
    for name in ("a0", "a1", "a2", "b9", "b10", "c"):
        harness.host.add_node(f"/dev/{name}")
    harness.host.link("/dev/link", "/dev/c")
    harness.host.add_node("/run/node0")

    names = harness.start("hostDevices", entries(*groups))

    assert served(harness) == in_dev(expected)
    assert list(harness.scan()) == list(names)


def test_all_the_usb_matches_of_a_group_are_one_device_that_keeps_its_name(harness):
    SerialAdapter(harness.host, 1, port=2, serial="B").plug()
    usb = {"vendor": "0403", "product": "6001"}
    groups = {"count": 2, "usb": [usb]}, {"usb": [usb | {"serial": "A"}]}
    [name] = harness.start("hostDevices", entries(*groups))

    SerialAdapter(harness.host, 0, port=1, serial="A").plug()

    assert name in harness.scan()
    both = "bus/usb/001/002 bus/usb/001/003"
    assert served(harness) == in_dev(f"bus/usb/001/002, {both}, {both}")


def test_a_count_may_be_higher_than_the_number_of_slots_for_claims(harness):
    harness.host.add_node("/dev/fuse")

    [device] = harness.start("hostDevices", entries(group("/dev/fuse", count=5000))).values()

    assert (len(harness.offer.classic[0].ids), device.shared.slots) == (5000, 2048)


def test_a_directory_gives_each_id_all_its_nodes_and_those_that_come_later(rig):
    nodes = ["/dev/dri/card0", "/dev/dri/renderD128", "/dev/dri/sub/node"]
    for path in nodes:
        rig.host.add_node(path)
    rig.host.link("/dev/dri/by-path/card", "/dev/dri/card0")
    kinds = ALONE | {"hostDevices": entries(group("/dev/dri", count=3))}
    rig.run(kinds=kinds, rescanInterval="1h")
    plugin = rig.classic(RESOURCE)

    assert plugin.healthy == ["thing-0", "thing-1", "thing-2"]
    for device_id in plugin.healthy:
        [reply] = plugin.allocate([device_id])
        names = [device.name for device in reply.cdi_devices]
        assert [device.host_path for device in reply.devices] == ["/dev/dri"]
        assert sorted(rig.container(names).nodes) == nodes
    rig.host.add_node("/dev/dri/card1")
    wait_for("the new node", lambda: "/dev/dri/card1" in rig.container(names).nodes)


def test_a_group_of_optional_paths_is_one_device_without_its_first(harness):
    harness.host.add_node("/dev/ttyUSB1")
    harness.host.add_node("/dev/ttyACM0")
    paths = [optional(f"/dev/{name}") for name in ("ttyUSB0", "ttyUSB1", "ttyACM0")]
    [entry] = entries(group(*paths))

    for pairing in ("order", "hardware"):
        harness.start("hostDevices", [entry | {"pairing": pairing}])
        assert served(harness) == in_dev("ttyACM0 ttyUSB1")


@pytest.mark.parametrize("route", ["classic", "dra"])
def test_a_link_leads_to_the_same_adapter_after_two_swap_their_numbers(rig, route):
    """Only the link moves here, so nothing that is published changes."""
    for number in (0, 1):
        rig.host.add_node(f"/dev/ttyUSB{number}")
    rig.host.link(BY_ID, "/dev/ttyUSB0")
    [entry] = entries(group({"path": BY_ID, "mountPath": "/dev/radio"}))
    rig.run(kinds=ALONE | {"hostDevices": [entry | {"serve": route}]}, rescanInterval="1h")
    if route == "classic":
        [reply] = rig.classic(RESOURCE).allocate(["thing"])
        assert [(d.host_path, d.container_path) for d in reply.devices] == [(BY_ID, "/dev/radio")]
        names = [device.name for device in reply.cdi_devices]
    else:
        rig.wait_for_devices(["thing"])
        names = rig.prepare(rig.claim({"it": "thing"}))

    def target():
        return rig.container(names).nodes.get("/dev/radio", {}).get("hostPath")

    assert target() == "/dev/ttyUSB0"
    rig.host.link("/dev/serial/by-id/new", "/dev/ttyUSB1")
    rig.host.path("/dev/serial/by-id/new").rename(rig.host.path(BY_ID))
    wait_for("the spec to follow the link", lambda: target() == "/dev/ttyUSB1")


def test_a_held_device_whose_link_has_gone_no_longer_names_the_old_target(harness):
    harness.host.add_node("/dev/ttyUSB0")
    harness.host.link(BY_ID, "/dev/ttyUSB0")
    harness.start("hostDevices", entries(group(BY_ID)))
    harness.held_ids = {"thing"}

    harness.host.remove(BY_ID)

    assert harness.scan()["thing"].problem
    assert edits_for(harness, "thing").nodes == ()


def test_a_node_has_the_mode_and_group_that_it_has_on_the_host(harness):
    harness.host.add_node("/dev/kvm", like="/dev/null")

    harness.start("hostDevices", entries(group("/dev/kvm", count=20)))

    [node] = edits_for(harness, "thing-0").nodes
    assert (node.mode, node.gid) == (0o666, os.stat("/dev/null").st_gid)


def test_a_mount_lets_the_nodes_in_it_be_opened(harness):
    harness.host.add_node("/dev/input/event0")

    harness.start("hostDevices", entries(group({"path": "/dev/input", "type": "Mount"})))

    [mount] = edits_for(harness, "thing").mounts
    assert (mount.host_path, mount.options) == ("/dev/input", ("rw", "rbind", "rprivate"))
