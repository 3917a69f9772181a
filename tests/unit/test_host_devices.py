"""Devices that the config defines."""

import os
from fnmatch import fnmatchcase

import pytest

from dra_driver.infra.schema import validate
from dra_driver.kinds.host_devices.settings import HostDeviceSettings
from dra_driver.kinds.registry import load_kind
from dra_driver.model.edits import DeviceNode
from dra_driver.model.errors import ClaimError, InputError
from dra_driver.testing.host import SerialAdapter, add_pci_function
from dra_driver.testing.node import wait_for
from dra_driver.testing.runtime import resolve
from tests.support.kinds import edits_for, kinds_that_are_on
from tests.support.rig import ALONE, uid

SERIAL = {"name": "serial", "paths": ["/dev/ttyUSB*"], "classicName": "example.com/serial"}
FUSE = {"name": "fuse", "paths": ["/dev/fuse"]}


def paths(devices):
    return {name: device.attributes["path"] for name, device in devices.items()}


def nodes(harness):
    """Each device's nodes."""
    return sorted(
        [node.host_path or node.path for node in edits_for(harness, one).nodes]
        for one in harness.offer.classic[0].ids
    )


def test_a_shared_entry_gives_its_nodes_mounts_and_variables_on_both_routes(rig):
    rig.host.add_node("/dev/fuse")
    rig.host.add_node("/dev/cuse")
    rig.host.write("/etc/fuse.conf", "")
    entry = FUSE | {
        "paths": [
            "/dev/fuse",
            {"path": "/dev/cuse", "containerPath": "/dev/c", "permissions": "r"},
            {"path": "/dev/absent", "optional": True},
        ],
        "mounts": [{"path": "/etc/fuse.conf"}],
        "env": {"FUSE": "yes"},
        "count": 3,
        "classicName": "example.com/fuse",
    }
    rig.run(kinds=ALONE | {"hostDevices": [entry]})

    published = rig.wait_for_devices(["fuse-0", "fuse-1", "fuse-2"])
    plugin = rig.classic("example.com/fuse")
    [reply] = plugin.allocate(["fuse-2"])

    assert published["fuse-0"]["attributes"]["kind"] == {"string": "fuse"}
    assert plugin.healthy == ["fuse-0", "fuse-1", "fuse-2"]
    assert [(one.host_path, one.container_path, one.permissions) for one in reply.devices] == [
        ("/dev/fuse", "/dev/fuse", "rw"),
        ("/dev/cuse", "/dev/c", "r"),
    ]
    assert [(one.host_path, one.read_only) for one in reply.mounts] == [("/etc/fuse.conf", True)]
    classic = rig.container([one.name for one in reply.cdi_devices])
    assert classic == rig.run_claim(rig.claim({"it": "fuse-1"}))
    assert classic.env == reply.envs == {"FUSE": "yes", "DRA_DEVICE_FUSE": "/dev/fuse,/dev/c"}
    assert classic.nodes["/dev/c"]["hostPath"] == "/dev/cuse"
    assert "ro" in classic.mounts["/etc/fuse.conf"]["options"]


def test_an_exclusive_device_has_one_claim_at_a_time_admin_access_aside(rig):
    rig.host.add_node("/dev/fuse")
    rig.run(kinds=ALONE | {"hostDevices": [FUSE]})
    first, second = rig.claim({"it": "fuse"}, name="first"), rig.claim({"it": "fuse"})
    rig.prepare(first)

    with pytest.raises(ClaimError, match=f"held by claim {rig.namespace}/first .UID {uid(first)}"):
        rig.prepare(second)
    assert rig.run_claim(rig.claim({"it": [{"device": "fuse", "adminAccess": True}]})).nodes

    rig.unprepare(first)
    assert list(rig.run_claim(second).nodes) == ["/dev/fuse"]


def test_devices_are_published_as_they_are_plugged_and_two_claims_tell_of_both(rig):
    """No rescan comes to help."""
    rig.run(kinds=ALONE | {"hostDevices": [SERIAL | {"serve": "dra"}]}, rescanInterval="1h")
    assert "no device matches /dev/ttyUSB*" in rig.wait_until_ready()

    SerialAdapter(rig.host, 0, port=1).plug()
    second = SerialAdapter(rig.host, 1, port=2).plug()
    wait_for("both adapters", lambda: len(rig.published()) == 2)
    one, other = (rig.prepare(rig.claim({"it": name})) for name in rig.published())

    for ids in (one + other, other + one):
        assert sorted(rig.container(ids).env.values()) == ["/dev/ttyUSB0", "/dev/ttyUSB1"]
    second.unplug()
    wait_for("the withdrawal", lambda: len(rig.published()) == 1)


def test_a_classic_pods_cdi_name_outlasts_its_device_a_restart_and_a_change_of_route(rig):
    adapter = SerialAdapter(rig.host, 0, port=1).plug()
    SerialAdapter(rig.host, 1, port=2).plug()
    rig.run(kinds=ALONE | {"hostDevices": [SERIAL]})
    plugin = rig.classic("example.com/serial")
    replies = {one: plugin.allocate([one])[0] for one in plugin.healthy}
    [held] = (one for one, reply in replies.items() if reply.devices[0].host_path.endswith("0"))
    names = [one.name for one in replies[held].cdi_devices]
    rig.kubelet.admit("old", "example.com/serial", [held])
    rig.stop()

    adapter.unplug()
    rig.run()
    wait_for("the new list", lambda: len(rig.classic("example.com/serial").healthy) == 1)
    assert held in [device.ID for device in rig.classic("example.com/serial").devices]
    assert list(resolve(rig.cdi_dir, names).nodes) == ["/dev/ttyUSB0"]

    rig.reload(kinds=ALONE | {"hostDevices": [{"name": "serial", "paths": SERIAL["paths"]}]})
    rig.agent.wait_for_log("withheld from the dra route: held as example.com/serial")
    assert list(resolve(rig.cdi_dir, names).nodes) == ["/dev/ttyUSB0"]


def test_names_follow_the_hardware_when_a_reboot_numbers_it_anew(make_harness):
    before, after = make_harness(), make_harness()  # and no state survives
    SerialAdapter(before.host, 0, port=1, serial="A50285BI").plug()
    SerialAdapter(before.host, 1, port=2).plug()
    SerialAdapter(after.host, 1, port=4, serial="A50285BI", bus=3).plug()
    SerialAdapter(after.host, 0, port=2, bus=3).plug()

    old, new = (paths(harness.start("hostDevices", [SERIAL])) for harness in (before, after))

    assert {old[name]: new[name] for name in old} == {
        "/dev/ttyUSB0": "/dev/ttyUSB1",
        "/dev/ttyUSB1": "/dev/ttyUSB0",
    }


def test_a_second_adapter_with_the_same_serial_number_takes_no_ones_name(harness):
    SerialAdapter(harness.host, 1, port=2, serial="0001").plug()
    first = paths(harness.start("hostDevices", [SERIAL]))

    SerialAdapter(harness.host, 0, port=1, serial="0001").plug()
    both = paths(harness.start("hostDevices", [SERIAL]))

    assert len(both) == 2
    assert first.items() < both.items()


def test_a_device_that_goes_stays_unhealthy_only_while_it_is_held(harness):
    adapters = [SerialAdapter(harness.host, number, port=number + 1).plug() for number in (0, 1)]
    (held, path), _ = paths(harness.start("hostDevices", [SERIAL])).items()
    harness.held_ids = {held}

    for adapter in adapters:
        adapter.unplug()

    assert {name: one.problem for name, one in harness.scan().items()} == {held: f"{path} is gone"}
    harness.held_ids = set()
    assert harness.scan() == {}


@pytest.mark.parametrize(
    ("usb", "expected"),
    [
        ({"vendor": "0403"}, [2, 3]),
        ({"vendor": "0x0403", "product": "6001", "serial": "B"}, [3]),
        ({"vendor": "0403", "product": "6002"}, []),
    ],
)
def test_usb_ids_give_each_matching_devices_node_with_its_own_tty(harness, usb, expected):
    SerialAdapter(harness.host, 0, port=1, serial="A").plug()
    SerialAdapter(harness.host, 1, port=2, serial="B").plug()

    harness.start("hostDevices", [SERIAL | {"usb": [usb]}])

    assert nodes(harness) == [[f"/dev/bus/usb/001/00{n}", f"/dev/ttyUSB{n - 2}"] for n in expected]


def test_the_globs_of_a_group_pair_up_and_a_device_that_lacks_a_part_is_unhealthy(harness):
    for name in ("controlC0", "pcmC0D0c", "controlC1", "controlC2", "pcmC2D0c", "timer"):
        harness.host.add_node(f"/dev/snd/{name}")
    group = ["/dev/snd/timer", "/dev/snd/controlC*", "/dev/snd/pcmC*D0c"]

    devices = harness.start("hostDevices", [SERIAL | {"paths": group}])

    assert nodes(harness) == [
        ["/dev/snd/controlC0", "/dev/snd/timer", "/dev/snd/pcmC0D0c"],
        ["/dev/snd/controlC1", "/dev/snd/timer"],
        ["/dev/snd/controlC2", "/dev/snd/timer", "/dev/snd/pcmC2D0c"],
    ]
    assert [one.problem for one in devices.values() if one.problem] == [
        "/dev/snd/controlC1 has no /dev/snd/pcmC*D0c"
    ]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, ["ttyACM0", "ttyUSB0", "ttyUSB1"]),
        ({"include": ["*USB*"], "exclude": ["/dev/ttyUSB0"]}, ["ttyUSB1"]),
        ({"exclude": ["CONSOLE*"]}, ["ttyACM0", "ttyUSB0"]),
    ],
)
def test_groups_add_up_and_filters_go_by_path_or_serial_number(harness, filters, expected):
    SerialAdapter(harness.host, 0, port=1).plug()
    SerialAdapter(harness.host, 1, port=2, serial="CONSOLE7").plug()
    harness.host.add_node("/dev/ttyACM0")
    harness.host.write("/dev/ttyACM1", "a file, and no device")

    harness.start("hostDevices", [SERIAL | {"groups": [{"paths": ["/dev/ttyACM*"]}], **filters}])

    assert nodes(harness) == [[f"/dev/{name}"] for name in expected]


def test_links_to_one_node_are_one_device_and_the_runtime_gets_the_node(harness):
    SerialAdapter(harness.host, 0, port=1).plug()
    harness.host.link("/dev/serial/a", "/dev/ttyUSB0")
    harness.host.path("/dev/serial/b").symlink_to("/dev/ttyUSB0")
    path = {"path": "/dev/serial/*", "containerPath": "/dev/ports/"}

    [name] = harness.start("hostDevices", [SERIAL | {"paths": [path]}])

    assert edits_for(harness, name).nodes == (DeviceNode("/dev/ports/a", "/dev/ttyUSB0"),)


@pytest.mark.parametrize(("keys", "mode"), [({}, 0o660), ({"mode": "0604"}, 0o604)])
def test_an_entry_can_set_the_mode(harness, keys, mode):
    harness.host.add_node("/dev/fuse")

    harness.start("hostDevices", [FUSE | {"classicName": "example.com/fuse", **keys}])

    assert edits_for(harness, "fuse").nodes == (DeviceNode("/dev/fuse", mode=mode),)


def test_a_plain_path_may_be_a_directory_and_a_glob_passes_over_directories(harness):
    for name in ("card0", "sub/card1"):
        harness.host.add_node(f"/dev/dri/{name}")

    harness.start(
        "hostDevices", [SERIAL | {"paths": [{"path": "/dev/dri/", "containerPath": "/d"}]}]
    )
    assert [node.path for node in edits_for(harness, "serial").nodes] == [
        "/d/card0",
        "/d/sub/card1",
    ]

    harness.start("hostDevices", [SERIAL | {"paths": ["/dev/dri/*"]}])
    assert nodes(harness) == [["/dev/dri/card0"]]


def test_two_devices_are_never_given_one_container_path(harness):
    for number in (0, 1):
        harness.host.add_node(f"/dev/video{number}")
    path = {"path": "/dev/video*", "containerPath": "/dev/camera"}
    names = harness.start("hostDevices", [SERIAL | {"paths": [path]}])

    with pytest.raises(ClaimError, match="2 serial devices would all be /dev/camera"):
        edits_for(harness, *names)


@pytest.mark.parametrize(
    ("keys", "serve", "exclusive"),
    [
        ({}, "dra", True),
        ({"count": 1, "classicName": "a.io/b"}, "classic", True),
        ({"count": 2}, "both", False),
        ({"exclusive": False}, "both", False),
        ({"count": 2, "groups": [{"count": 1, "paths": ["/dev/cuse"]}]}, "dra", True),
    ],
)
def test_an_entry_is_exclusive_unless_it_says_otherwise(keys, serve, exclusive):
    entry = validate(HostDeviceSettings, FUSE | keys)

    assert (entry.serve, entry.one_route) == (serve, exclusive)


@pytest.mark.parametrize(
    ("entries", "fault"),
    [
        (FUSE, ": should be a list"),
        ([{"name": "fuse"}], "[0]: names no device"),
        ([FUSE, FUSE], '[1].name: "fuse" is entry 0\'s too'),
        ([SERIAL, SERIAL | {"name": "b"}], "[1].classicName: "),
        ([FUSE | {"name": "hypervisor"}], "is the name of a built-in kind"),
        ([FUSE | {"name": "shared-gpu"}], "is the name of a built-in kind"),
        ([FUSE | {"name": "My_Fuse"}], '[0].name: "My_Fuse" should be up to 40'),
        ([FUSE | {"paths": ["/dev/../etc/x"]}], "[0].paths[0].path: "),
        ([FUSE | {"paths": [{"path": "/dev/x", "optinal": True}]}], "did you mean optional?"),
        ([FUSE | {"paths": [{"path": "/dev/x", "permissions": "rx"}]}], "some of r (read)"),
        ([FUSE | {"serve": "both"}], "choose dra or classic, or give it a count"),
        ([FUSE | {"serve": "classic"}], "needs a classicName"),
        ([FUSE | {"count": 2, "exclusive": True}], "count: 2 contradicts exclusive"),
        ([FUSE | {"classicName": "fuse"}], "should be like example.com/fuse"),
        ([FUSE | {"usb": [{"vendor": 259}]}], "four hex digits"),
        ([FUSE | {"mode": 432}], 'four octal digits in quotes: "0666"'),
        ([FUSE | {"paths": [{"path": "/dev/x", "limit": 2}]}], "limit needs pairing: order"),
        ([FUSE | {"groups": [{"count": 2}]}], "needs either paths or usb"),
        ([FUSE | {"env": {"A=B": "c"}}], "'A=B' should be letters"),
    ],
)
def test_a_bad_entry_is_refused_with_its_place_and_the_fix(entries, fault):
    with pytest.raises(InputError) as refusal:
        kinds_that_are_on(hostDevices=entries)

    [found] = refusal.value.faults
    assert "kinds.hostDevices" in found
    assert fault in found


@pytest.mark.parametrize("name", ["example.com/fuse", "devices.storage-team.example.com/fuse"])
def test_clear_node_knows_the_socket_of_any_classic_name(harness, name):
    harness.start("hostDevices", [FUSE | {"classicName": name}])

    [resource] = harness.offer.classic

    patterns = load_kind("hostDevices").description.classic_sockets
    assert any(fnmatchcase(resource.socket, pattern) for pattern in patterns)


def add_disk(host, name, partitions, wwid="naa.5000c500a1b2c3d4"):
    """A SCSI disk's partitions, by number. Character devices stand in for their nodes."""
    unit = add_pci_function(host, "0000:00:17.0", "pci0000:00") + "/ata1/host0/target0:0:0/0:0:0:0"
    host.write(f"{unit}/wwid", wwid)
    for number in partitions:
        stand_in = {1: "/dev/zero", 2: "/dev/full"}[number]
        numbers, directory = os.stat(stand_in).st_rdev, f"{unit}/block/{name}/{name}{number}"
        host.write(f"{directory}/partition", f"{number}\n")
        host.link(f"/sys/dev/char/{os.major(numbers)}:{os.minor(numbers)}", directory)
        host.add_node(f"/dev/{name}{number}", stand_in)


@pytest.mark.parametrize("wwid", ["naa.5000c500a1b2c3d4", ""])
@pytest.mark.parametrize(("disk", "partitions"), [("sdb", [1, 2]), ("sda", [2])])
def test_a_partition_keeps_its_name_under_another_letter_and_without_its_neighbour(
    make_harness, wwid, disk, partitions
):
    before, after = make_harness(), make_harness()
    add_disk(before.host, "sda", [1, 2], wwid)
    add_disk(after.host, disk, partitions, wwid)
    entry = {"name": "disk", "paths": ["/dev/sd?2"]}

    [old], [new] = (harness.start("hostDevices", [entry]) for harness in (before, after))

    assert old == new


def test_an_nvme_namespace_goes_by_its_wwid_though_multipath_makes_it_virtual(make_harness):
    names, numbers = [], os.stat("/dev/null").st_rdev
    for number in (0, 1):
        harness = make_harness()
        directory = f"/sys/devices/virtual/nvme-subsystem/nvme-subsys{number}/nvme{number}n1"
        harness.host.write(f"{directory}/wwid", "eui.0025388b91c2d3e4\n")
        harness.host.link(f"/sys/dev/char/{os.major(numbers)}:{os.minor(numbers)}", directory)
        harness.host.add_node(f"/dev/nvme{number}n1")
        names += harness.start("hostDevices", [{"name": "disk", "paths": ["/dev/nvme*n1"]}])

    assert names[0] == names[1]


def test_a_device_that_gets_the_node_of_a_held_one_waits_for_that_pod(rig):
    first = SerialAdapter(rig.host, 0, port=1, serial="A").plug()
    rig.run(kinds=ALONE | {"hostDevices": [SERIAL]})
    plugin = rig.classic("example.com/serial")
    rig.kubelet.admit("old", "example.com/serial", plugin.healthy)

    first.unplug()
    SerialAdapter(rig.host, 0, port=2, serial="B").plug()

    wait_for("the second adapter", lambda: len(plugin.devices) == 2)
    assert plugin.healthy == []
    rig.agent.wait_for_log("/dev/ttyUSB0 is still open to the pod that holds serial-a-")
    rig.kubelet.end("old")  # which leaves it in the checkpoint
    wait_for("its release", lambda: len(plugin.healthy) == len(plugin.devices) == 1)
