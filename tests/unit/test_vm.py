"""tun, vhost-net and vsock."""

import shutil

import pytest

from dra_driver.infra.state import DriverState
from dra_driver.kinds.host_devices.vm import take_cid
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError
from dra_driver.testing.host import add_vm_devices
from dra_driver.testing.node import wait_for
from tests.support.rig import ALONE


def test_one_claim_gets_the_hypervisor_and_the_devices_around_it(rig):
    add_vm_devices(rig.host)
    rig.run(kinds={"vm": {"vsock": True}})

    claim = rig.claim({"kvm": "kvm-0", "tun": "tun-3", "net": "vhost-net-0", "vsock": "vsock-0"})

    assert sorted(rig.run_claim(claim).nodes) == [
        "/dev/kvm",
        "/dev/net/tun",
        "/dev/vhost-net",
        "/dev/vhost-vsock",
    ]
    rig.wait_until_ready()
    assert not any("kubevirt" in name for name in rig.kubelet.registrations)


def test_each_holder_of_vsock_has_its_own_cid_and_a_claim_keeps_it_across_a_reboot(rig):
    add_vm_devices(rig.host)
    rig.run(kinds={"vm": {"vsock": True}})
    claims = [rig.claim({"it": f"vsock-{number}"}) for number in range(3)]
    replies = rig.classic("dra.hypervisor/vsock").allocate(["vsock-0"], ["vsock-1"])

    cids = [rig.run_claim(claim).env["VSOCK_GUEST_CID"] for claim in claims]

    every = {*cids, *(reply.envs["VSOCK_GUEST_CID"] for reply in replies)}
    assert len(every) == 5
    assert all(3 <= int(cid) < 2**32 - 1 for cid in every)

    rig.stop()
    shutil.rmtree(rig.cdi_dir)
    rig.run()
    assert [rig.run_claim(claim).env["VSOCK_GUEST_CID"] for claim in claims] == cids

    one, other = rig.prepare(claims[0]), rig.prepare(claims[1])
    for ids in (one + other, other + one):
        assert set(rig.container(ids).env.values()) == set(cids[:2])
    rig.unprepare(claims[0])
    assert rig.traces(claims[0]) == []


def test_vsock_is_offered_on_no_route_and_under_no_name_by_default(harness):
    add_vm_devices(harness.host)

    assert "vsock" not in harness.start("vm", {"kubevirt": True})
    assert [each.name for each in harness.offer.classic if "vsock" in each.name] == []
    assert harness.offer.note == ""


def test_a_claim_keeps_vsock_across_a_reboot_once_it_is_off_and_no_other_gets_it(rig):
    add_vm_devices(rig.host)
    rig.run(kinds=ALONE | {"vm": {"vsock": True, "count": 2}})
    claim = rig.claim({"it": "vsock-0"})
    before = rig.run_claim(claim)
    rig.stop()
    shutil.rmtree(rig.cdi_dir)

    rig.run(kinds=ALONE | {"vm": {"count": 1}})

    rig.wait_for_devices(["tun-0", "vhost-net-0"])
    after = rig.run_claim(claim)
    assert (after.env, after.nodes) == (before.env, before.nodes)
    with pytest.raises(ClaimError, match="no longer offered"):
        rig.prepare(rig.claim({"it": "vsock-1"}))
    rig.unprepare(claim)
    assert rig.traces(claim) == []


def test_claims_that_start_at_the_same_cid_get_different_ones_and_keep_them(tmp_path):
    holds = DriverState(tmp_path).holds
    first, second = (ObjectRef("ci", "vm", uid) for uid in ("plumless", "buckeroo"))  # one CRC-32

    cid = take_cid(holds, first)

    assert take_cid(holds, second) == cid + 1
    holds.release(first.uid)
    assert take_cid(holds, second) == cid + 1


def test_kubevirts_names_are_served_on_request_and_add_no_device_for_claims(rig):
    add_vm_devices(rig.host)
    rig.run(kinds={"hypervisor": {"enabled": False}, "vm": {"kubevirt": True, "count": 1}})

    for name, path in {"kvm": "kvm", "tun": "net/tun", "vhost-net": "vhost-net"}.items():
        plugin = rig.classic(f"devices.kubevirt.io/{name}")
        [reply] = plugin.allocate([f"{name}999"])
        assert (len(plugin.healthy), plugin.path.name) == (1000, f"kubevirt-{name}.sock")
        assert [device.host_path for device in reply.devices] == [f"/dev/{path}"]
    rig.wait_for_devices(["tun-0", "vhost-net-0", *(f"domain-{n}" for n in range(4))])

    rig.host.remove("/dev/net/tun")
    wait_for("the withdrawal", lambda: not rig.classic("devices.kubevirt.io/tun").healthy)


def test_a_missing_node_names_its_module_and_leaves_the_others_offered(harness):
    add_vm_devices(harness.host)
    harness.host.remove("/dev/vhost-vsock")

    assert list(harness.start("vm", {"vsock": True})) == ["tun", "vhost-net"]
    assert harness.offer.note == "no /dev/vhost-vsock: load the vhost_vsock module"


def test_kubevirts_vsock_and_mshv_are_served_where_the_host_has_them(rig):
    add_vm_devices(rig.host)
    rig.run(kinds={"vm": {"kubevirt": True, "kubevirtCount": 3, "vsock": True}})

    vsock = rig.classic("devices.kubevirt.io/vhost-vsock")
    [reply] = vsock.allocate(["vhost-vsock2"])

    assert (len(vsock.healthy), vsock.path.name) == (3, "kubevirt-vhost-vsock.sock")
    nodes = [(node.host_path, node.permissions) for node in reply.devices]
    assert (nodes, reply.envs) == ([("/dev/vhost-vsock", "rwm")], {})
    rig.wait_until_ready()
    assert "devices.kubevirt.io/mshv" not in rig.kubelet.registrations

    rig.host.add_hypervisor("mshv")

    [reply] = rig.classic("devices.kubevirt.io/mshv").allocate(["mshv0"])
    assert [node.host_path for node in reply.devices] == ["/dev/mshv"]
