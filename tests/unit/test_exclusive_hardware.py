"""Exclusive hardware has one holder, whatever the entry, kind or route that leads to it."""

import json
import os

import grpc
import pytest

from dra_driver.agent.kubelet.wire import classic_pb2
from dra_driver.model.errors import ClaimError
from dra_driver.sdk.hardware import sysfs_identities
from dra_driver.testing.host import (
    SerialAdapter,
    add_pci_function,
    add_vm_devices,
    set_nitro_pool,
)
from dra_driver.testing.kind_demos import VendorPlugin
from dra_driver.testing.node import wait_for
from dra_driver.testing.runtime import resolve
from tests.support.nvml.driver import FakeDriver
from tests.support.nvml.hardware import Gpu
from tests.support.pci import Bus
from tests.support.rig import ALONE, uid

PORT = "/dev/ttyUSB0"
OLD, NEW = "example.com/old", "example.com/new"
WAITING = "may still be held as"


def entry(name, *paths, **keys):
    return {"name": name, "paths": list(paths or [PORT]), **keys}


def only(*entries):
    return ALONE | {"hostDevices": list(entries)}


def offered(harness, *entries):
    """The entry of each device that a new pod can have."""
    devices = harness.start("hostDevices", list(entries)) if entries else harness.scan()
    free = (one for one in devices.values() if one.name not in harness.offer.withheld)
    return [one.kind for one in free if not one.problem]


def behind(host, path, directory, stand_in):
    """Make a node whose hardware is this directory of sysfs."""
    numbers = os.stat(stand_in).st_rdev
    host.write(f"{directory}/uevent", "")
    host.link(f"/sys/dev/char/{os.major(numbers)}:{os.minor(numbers)}", directory)
    host.add_node(path, stand_in)


def add_disk(host):
    drive = add_pci_function(host, "0000:00:17.0", "pci0000:00") + "/ata1/host0/target0:0:0/0:0:0:0"
    behind(host, "/dev/sda", f"{drive}/block/sda", "/dev/zero")
    behind(host, "/dev/sda1", f"{drive}/block/sda/sda1", "/dev/full")
    behind(host, "/dev/sda2", f"{drive}/block/sda/sda2", "/dev/random")
    behind(host, "/dev/sg0", f"{drive}/scsi_generic/sg0", "/dev/urandom")
    return drive


# Two ways to one piece of hardware


@pytest.mark.parametrize(
    "second",
    [
        entry("b"),
        entry("b", "/dev/ttyUSB*"),
        entry("b", "/dev/serial/by-id/probe"),
        entry("b", "/dev/all/ttyUSB0"),
        entry("b", "/dev/bus/usb/001/002", "/dev/ttyUSB0"),
        entry("b", "/dev/ttyS1", PORT),
        entry("b", count=3),
        entry("b", classicName=NEW),
        {"name": "b", "usb": [{"vendor": "0403", "serial": "A"}]},
    ],
    ids=["path", "glob", "link", "linked-directory", "pair", "part", "shared", "classic", "usb"],
)
def test_of_two_entries_for_one_port_only_the_first_is_offered(harness, second):
    SerialAdapter(harness.host, 0, port=1, serial="A").plug()
    harness.host.add_node("/dev/ttyS1")
    harness.host.link("/dev/serial/by-id/probe", PORT)
    harness.host.link("/dev/all", "/dev")

    assert offered(harness, entry("a"), second) == ["a"]
    [reason] = harness.offer.withheld.values()
    assert reason.startswith("kinds.hostDevices.a offers ")
    assert offered(harness, second, entry("a")) == ["b"]


def test_the_scheduler_and_the_kubelet_are_not_offered_what_would_be_refused(rig):
    SerialAdapter(rig.host, 0, port=1).plug()
    rig.run(kinds=only(entry("a"), entry("b"), entry("c", classicName=NEW)))

    rig.wait_for_devices(["a"])
    assert rig.classic(NEW).healthy == []
    assert "b is withheld: kinds.hostDevices.a offers" in rig.report()
    assert list(rig.run_claim(rig.claim({"port": "a"})).nodes) == [PORT]
    with pytest.raises(ClaimError, match=f"b is withheld: kinds.hostDevices.a offers {PORT} too"):
        rig.prepare(rig.claim({"port": "b"}))
    with pytest.raises(grpc.RpcError, match="c is withheld"):
        rig.classic(NEW).allocate(["c"])
    assert rig.run_claim(rig.claim({"port": [{"device": "b", "adminAccess": True}]})).nodes


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("sda", "sda1", ["a"]),
        ("sda1", "sda", ["a"]),
        ("sda2", "sg0", ["a"]),
        ("sda1", "sda2", ["a", "b"]),
    ],
)
def test_a_disk_covers_its_partitions_which_do_not_cover_each_other(
    harness, first, second, expected
):
    add_disk(harness.host)

    assert offered(harness, entry("a", f"/dev/{first}"), entry("b", f"/dev/{second}")) == expected


def test_one_entry_does_not_offer_a_disk_beside_its_partitions(harness):
    add_disk(harness.host)

    devices = harness.start("hostDevices", [entry("disk", "/dev/sda*")])

    withheld = sorted(devices[name].attributes["path"] for name in harness.offer.withheld)
    assert withheld in (["/dev/sda"], ["/dev/sda1", "/dev/sda2"])


def test_logical_volumes_share_a_disk_with_each_other_but_not_with_its_own_entry(harness):
    drive = add_disk(harness.host)
    for number, stand_in in enumerate(["/dev/random", "/dev/urandom"]):
        volume = f"/sys/devices/virtual/block/dm-{number}"
        behind(harness.host, f"/dev/dm-{number}", volume, stand_in)
        harness.host.link(f"{volume}/slaves/sda1", f"{drive}/block/sda/sda1")

    assert offered(harness, entry("lv", "/dev/dm-*"), entry("disk", "/dev/sda")) == ["lv", "lv"]


def test_a_copy_of_a_node_is_the_same_device(harness):
    for name in ("one", "copy"):  # the same numbers, of which sysfs says nothing
        harness.host.add_node(f"/dev/{name}", "/dev/tty")

    assert offered(harness, entry("a", "/dev/one"), entry("b", "/dev/copy")) == ["a"]


def test_nodes_with_nothing_behind_them_are_told_apart_by_their_paths(harness):
    for name in ("one", "other"):
        behind(harness.host, f"/dev/{name}", "/sys/devices/virtual/mem/null", "/dev/null")

    assert offered(harness, entry("a", "/dev/one"), entry("b", "/dev/other")) == ["a", "b"]


def test_a_hub_does_not_cover_what_is_plugged_into_it(tmp_path):
    hub = tmp_path / "sys/devices/pci0000:00/0000:00:14.0/usb1/1-1"

    [own], [plugged], [interface] = map(sysfs_identities, (hub, hub / "1-1.2", hub / "1-1:1.0"))

    assert not plugged.startswith(f"{own}/")
    assert interface.startswith(f"{own}/")


def test_an_nvme_controller_covers_its_disks_though_multipath_makes_them_virtual(harness):
    host, subsystem = harness.host, "/sys/devices/virtual/nvme-subsystem/nvme-subsys0"
    controller = add_pci_function(host, "0000:3b:00.0", "pci0000:00") + "/nvme/nvme0"
    behind(host, "/dev/nvme0", controller, "/dev/zero")
    behind(host, "/dev/nvme0n1", f"{subsystem}/nvme0n1", "/dev/full")
    behind(host, "/dev/nvme0n2", f"{subsystem}/nvme0n2", "/dev/random")
    host.link(f"{subsystem}/nvme0", controller)

    assert offered(harness, entry("a", "/dev/nvme0"), entry("b", "/dev/nvme0n*")) == ["a"]
    assert offered(harness, entry("b", "/dev/nvme0n*")) == ["b", "b"]


@pytest.mark.parametrize(
    "entries",
    [
        [entry("a", "/dev/acc0", "/dev/accctl"), entry("b", "/dev/acc1", "/dev/accctl")],
        [entry("a", "/dev/accctl", "/dev/acc0"), entry("b", "/dev/accctl", "/dev/acc1")],
        [entry("a", "/dev/acc0", "/dev/accctl"), entry("b", "/dev/accctl", count=2)],
        [entry("a", "/dev/acc0", count=2), entry("b", "/dev/acc0", count=2)],
        [entry("a", "/dev/acc[01]", "/dev/bus0")],
        [entry("a", "/dev/acc[01]", {"path": "/dev/bus*", "limit": 2}, pairing="order")],
        [entry(f"a{n}", f"/dev/acc{n}", {"path": "/dev/bus0", "shared": True}) for n in (0, 1)],
    ],
)
def test_nodes_that_are_meant_to_be_shared_still_are(harness, entries):
    for name in ("acc0", "acc1", "accctl", "bus0"):
        harness.host.add_node(f"/dev/{name}")

    assert len(offered(harness, *entries)) == 2


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("hypervisor", "/dev/kvm"),
        ("vm", "/dev/net/tun"),
        ("nitroEnclave", "/dev/nitro_enclaves"),
        ("nvidiaGpu", "/dev/nvidia0"),
        ("nvidiaGpu", "/dev/nvidiactl"),
        ("nvidiaGpu", "/dev/dri/renderD128"),
    ],
)
def test_an_entry_yields_to_the_kind_that_was_made_for_the_hardware(rig, kind, path):
    add_vm_devices(rig.host)
    set_nitro_pool(rig.host, [])
    FakeDriver(rig.host, [Gpu(0)])
    card = f"/sys/devices/pci0000:00/{Gpu(0).bus[-12:].lower()}"
    behind(rig.host, "/dev/dri/renderD128", f"{card}/drm/renderD128", "/dev/zero")
    others = {key: off for key, off in ALONE.items() if key != kind}

    rig.run(kinds=others | {"hostDevices": [entry("mine", path)], kind: {"serve": "dra"}})

    rig.agent.wait_for_log(f"mine is withheld: kinds.{kind} offers")
    wait_for("that kind's devices alone", lambda: (now := rig.published()) and "mine" not in now)


def test_an_entry_does_not_offer_a_node_of_a_dpus_function(rig):
    function = add_pci_function(rig.host, "0000:3b:00.2", "pci0000:00")
    behind(rig.host, "/dev/uverbs0", f"{function}/infiniband_verbs/uverbs0", "/dev/zero")
    vendor = VendorPlugin(rig.host.path("/run/vendor/dpu.sock"))
    vendor.offer("0000:3b:00.2")
    vendor.start()
    dpu = {"serve": "dra", "socket": "/run/vendor/dpu.sock"}
    try:
        rig.run(kinds=only(entry("rdma", "/dev/uverbs0")) | {"dpu": dpu})

        rig.agent.wait_for_log("rdma is withheld: kinds.dpu offers")
        rig.wait_for_devices(["dpu-0000-3b-00-2"])
    finally:
        vendor.stop()


# A change of config while a pod holds the hardware

ROUTES = {
    "claim": {},
    "shared claim": {"count": 2},
    "classic": {"classicName": OLD},
    "shared classic": {"classicName": OLD, "count": 2, "serve": "classic"},
}


def hold(rig, keys):
    """Give the device of the entry `old` to a pod. Return what ends that pod."""
    name = "old-0" if "count" in keys else "old"
    if "classicName" in keys:
        rig.classic(OLD).allocate([name])
        rig.kubelet.admit("holder", OLD, [name])
        return lambda: rig.kubelet.end("holder")  # which leaves it in the checkpoint
    wait_for("the device", lambda: name in rig.published())
    claim = rig.claim({"port": name})
    rig.prepare(claim)
    return lambda: rig.unprepare(claim)


def is_on_offer(rig, wanted):
    if resource := wanted.get("classicName"):
        return bool(rig.classic(resource).healthy)
    return any(name.startswith(wanted["name"]) for name in rig.published())


@pytest.mark.parametrize(
    ("route", "after", "how"),
    [
        ("claim", entry("new"), "reload"),
        pytest.param("claim", entry("new"), "crash", marks=pytest.mark.apart),
        ("claim", entry("new", classicName=NEW), "reload"),
        ("claim", entry("old", count=2), "reload"),
        pytest.param("shared claim", entry("old"), "crash", marks=pytest.mark.apart),
        pytest.param("classic", entry("new"), "crash", marks=pytest.mark.apart),
        ("classic", entry("new", classicName=OLD), "reload"),
        pytest.param("classic", entry("new", classicName=NEW), "crash", marks=pytest.mark.apart),
        ("shared classic", entry("new"), "reload"),
        ("claim", entry("new"), "removed first"),
        ("classic", entry("new", classicName=NEW), "removed first"),
        ("claim", entry("new"), "upgrade"),
        ("classic", entry("new"), "upgrade"),
        ("shared classic", entry("new"), "upgrade"),
    ],
)
def test_hardware_waits_for_the_pod_that_got_it_under_an_earlier_config(rig, route, after, how):
    SerialAdapter(rig.host, 0, port=1).plug()
    rig.run(kinds=only(entry("old", **ROUTES[route])))
    end = hold(rig, ROUTES[route])
    if how == "removed first":
        rig.reload(kinds=ALONE)
        wait_for("the withdrawal", lambda: not rig.published())
    if how == "reload":
        rig.reload(kinds=only(after))
    else:
        if how == "crash":
            rig.crash()
        else:
            rig.stop()
        if how == "upgrade":
            forget_identities(rig)
        rig.run(kinds=only(after))

    rig.agent.wait_for_log("waiting for old, held by")
    wait_for("the withdrawal", lambda: not rig.published() and not is_on_offer(rig, after))
    if "classicName" not in after:
        with pytest.raises(ClaimError, match=f"{WAITING} old of kinds.hostDevices.old"):
            rig.prepare(rig.claim({"port": after["name"] + "-1" * ("count" in after)}))

    end()
    wait_for("its release", lambda: is_on_offer(rig, after))


def forget_identities(rig):
    """Leave the state as release 0.1.0 wrote it."""
    (rig.state / "ledger.json").unlink()
    for path in (rig.state / "rosters").iterdir():
        roster = json.loads(path.read_text())
        for seen in roster.values():
            del seen["hardware"], seen["shares"]
        path.write_text(json.dumps(roster))


def test_a_rename_costs_only_the_held_device_and_prepare_sees_a_release_at_once(harness):
    for number in (0, 1):
        SerialAdapter(harness.host, number, port=number + 1).plug()
    first, _ = harness.start("hostDevices", [entry("old", "/dev/ttyUSB*")])
    claim = harness.claim(first)
    harness.prepare(claim)

    assert offered(harness, entry("new", "/dev/ttyUSB*")) == ["new"]

    [waiting] = harness.offer.withheld
    harness.unprepare(claim)
    assert harness.prepare(harness.claim(waiting)).nodes


def test_an_entry_that_is_pointed_elsewhere_keeps_what_its_holder_has_open(harness):
    for number in (0, 1):
        SerialAdapter(harness.host, number, port=number + 1).plug()
    harness.host.write("/proc/sys/kernel/random/boot_id", "first")
    offered(harness, entry("a"))
    harness.prepare(harness.claim("a"))
    swapped = entry("a", "/dev/ttyUSB1"), entry("b")

    assert offered(harness, *swapped) == ["a"]

    harness.host.write("/proc/sys/kernel/random/boot_id", "second")
    assert offered(harness, *swapped) == ["a", "b"]


def test_a_node_stays_with_its_holder_though_the_device_comes_back_at_another(harness):
    held = SerialAdapter(harness.host, 0, port=1, serial="A").plug()
    [name] = harness.start("hostDevices", [entry("serial", "/dev/ttyUSB*")])
    claim = harness.claim(name)
    harness.prepare(claim)

    held.unplug()
    SerialAdapter(harness.host, 1, port=1, serial="A").plug()
    SerialAdapter(harness.host, 0, port=2, serial="B").plug()

    assert offered(harness) == ["serial"]
    assert name not in harness.offer.withheld
    harness.unprepare(claim)
    assert offered(harness) == ["serial", "serial"]


def test_the_holder_of_an_entry_that_now_yields_keeps_its_device_even_across_a_reboot(harness):
    SerialAdapter(harness.host, 0, port=1).plug()
    offered(harness, entry("b"))
    claim = harness.claim("b")
    before = harness.prepare(claim)

    harness.host.write("/proc/sys/kernel/random/boot_id", "second")
    assert offered(harness, entry("a"), entry("b")) == []
    assert harness.container(claim) == harness.prepare(claim) == before

    harness.unprepare(claim)
    assert offered(harness) == ["a"]


def test_a_classic_holder_of_an_entry_that_now_yields_keeps_its_cdi_name(rig):
    for number in (0, 1):
        SerialAdapter(rig.host, number, port=number + 1).plug()
    both = entry("b", "/dev/ttyUSB*", classicName=OLD)
    rig.run(kinds=only(both))
    plugin = rig.classic(OLD)
    replies = {one: plugin.allocate([one])[0] for one in plugin.healthy}
    [held] = (one for one, reply in replies.items() if reply.devices[0].host_path == PORT)
    rig.kubelet.admit("holder", OLD, [held])

    rig.reload(kinds=only(entry("a"), both))

    rig.agent.wait_for_log("held by pod default/holder")
    wait_for("the withdrawal", lambda: held not in plugin.healthy)
    plugin.allocate(plugin.healthy)  # which writes the spec
    assert list(resolve(rig.cdi_dir, [one.name for one in replies[held].cdi_devices]).nodes) == [
        PORT
    ]
    assert rig.published() == {}


def test_a_claim_whose_record_is_damaged_still_holds_its_hardware(rig):
    SerialAdapter(rig.host, 0, port=1).plug()
    rig.run(kinds=only(entry("old")))
    claim = rig.claim({"port": "old"})
    rig.prepare(claim)
    rig.stop()
    (rig.state / "claims" / f"{uid(claim)}.json").write_text("{")
    (rig.state / "ledger.json").write_text("{")

    rig.run(kinds=only(entry("new")))

    rig.agent.wait_for_log("waiting for old, held by claim")
    with pytest.raises(ClaimError, match=WAITING):
        rig.prepare(rig.claim({"port": "new"}))


def test_a_second_agent_does_not_give_out_what_the_leader_offers_under_another_name(rig):
    SerialAdapter(rig.host, 0, port=1).plug()
    first = rig.run(kinds=only(entry("old")))
    rig.wait_for_devices(["old"])
    rig.run(kinds=only(entry("new", count=2)))
    wait_for("both agents", lambda: len(rig.kubelet.plugins()) == 2)
    rig.wait_until_ready()
    leader, follower = rig.kubelet.plugins()
    old, new = rig.claim({"port": "old"}), rig.claim({"port": "new-0"})

    assert WAITING in follower.prepare(new)[uid(new)].error
    assert not leader.prepare(old)[uid(old)].error
    first.stop()
    rig.agent.wait_for_log("waiting for old, held by claim")
    assert WAITING in follower.prepare(new)[uid(new)].error

    rig.unprepare(old)
    rig.wait_for_devices(["new-0", "new-1"])


def test_a_prepare_that_was_planned_before_a_withdrawal_is_refused(harness):
    SerialAdapter(harness.host, 0, port=1).plug()
    adapter = SerialAdapter(harness.host, 1, port=2).plug()
    offered(harness, entry("a", "/dev/ttyUSB1", count=2))
    store, claim = harness._agent.claims.store, harness.claim("a-0")
    save = store.records.save

    def withdraw_and_save(record):
        adapter.unplug()
        harness._run(harness._agent.inventory.scan_once())
        save(record)

    store.records.save = withdraw_and_save

    with pytest.raises(ClaimError, match="no longer offered"):
        harness.prepare(claim)
    assert not harness.has_traces_of(claim)


def test_vfio_waits_for_a_pod_that_has_the_functions_node_from_a_removed_entry(rig):
    Bus(rig.host).create().add("0000:3b:00.0", 7)
    rig.run(kinds=only(entry("old", "/dev/vfio/7", "/dev/vfio/vfio")))
    end = hold(rig, {})
    card = {"name": "card", "vendor": "8086", "device": "10d3"}

    rig.reload(kinds=ALONE | {"vfio": {"serve": "dra", "devices": [card]}})

    rig.agent.wait_for_log("vfio: waiting for old")
    rig.wait_for_devices([])
    end()
    rig.wait_for_devices(["vfio-0000-3b-00-0"])


def test_a_node_that_the_replaced_plugin_gave_out_under_its_own_id_waits_for_that_pod(rig):
    for number in (0, 1):
        SerialAdapter(rig.host, number, port=number + 1).plug()
    reply = classic_pb2.ContainerAllocateResponse(devices=[{"host_path": PORT}])
    rig.kubelet.admit("holder", OLD, ["9c2f6a"], reply=reply.SerializeToString())

    rig.run(kinds=only(entry("serial", "/dev/ttyUSB*", classicName=OLD)))

    plugin = rig.classic(OLD)
    [free] = plugin.healthy
    assert plugin.allocate([free])[0].devices[0].host_path == "/dev/ttyUSB1"
    rig.kubelet.end("holder")
    wait_for("its release", lambda: len(plugin.healthy) == 2)


def test_a_classic_name_that_changes_with_the_upgrade_waits_too(rig, cards):
    cards(classic=OLD)
    rig.run(kinds=ALONE | {"scripted": {}})
    rig.classic(OLD)
    rig.kubelet.admit("holder", OLD, ["card-0"])
    rig.stop()
    (rig.state / "ledger.json").unlink()

    cards(classic=NEW)
    rig.run()

    assert rig.classic(NEW).healthy == ["card-1"]
