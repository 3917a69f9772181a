"""Nodes that can't encrypt a Domain's network, and members that have no key."""

import pytest

from dra_driver.kube.resources import CLAIMS
from dra_driver.testing.node import wait_for
from tests.support.members import member, start, start_controller, wait_for_indexes
from tests.unit.test_member_keys import NETWORK, TAP, new_key, publish, wait_for_keys
from tests.unit.test_tap import listening_helper


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [("no tunnel: load it", "warning", "module wireguard"), (None, "ok", "can encrypt")],
)
def test_a_node_without_wireguard_is_a_warning(clinic, rig, fault, status, words):
    clinic.install(kinds={"tap": {}})
    rig.host.add_node("/dev/net/tun")
    with listening_helper(rig.kubelet.root, tunnel_fault=fault):
        rig.run(kinds={"tap": {}})
        wait_for("a tap", lambda: "tap-0" in rig.published())

        clinic.expect_from_afar("tap-tunnels", status, words)


def test_running_members_with_a_tap_and_no_key_are_named_with_their_fix(clinic, rig):
    clinic.install(kinds={"tap": {}})
    start_controller(rig)
    domain, plain = rig.domain(network=NETWORK), rig.domain("plain")
    members = {name: member(rig, domain, name, TAP) for name in ("keyed", "old", "unpublished")}
    others = member(rig, domain, "no-tap"), member(rig, plain, "no-network", TAP)
    member(rig, domain, "starting", TAP)
    for number, (pod, _) in enumerate([*members.values(), *others], 1):
        start(rig, pod, f"192.0.2.{number}")
    publish(rig, members["keyed"][1], key := new_key())
    entry = {"driver": "dra.hypervisor", "pool": rig.name, "device": "tap-0"}
    rig.api.patch(CLAIMS, members["old"][1], {"status": {"devices": [entry]}})
    keyless = dict.fromkeys(["old", "unpublished", "no-tap", "starting"])
    wait_for_keys(rig, domain, keyed=key, **keyless)
    wait_for_indexes(rig, plain, {"no-network": 0})

    old, unpublished = clinic.results("tap-tunnels", "--cluster", flags=False)

    assert old["status"] == unpublished["status"] == "warning"
    assert old["message"].endswith(": old")
    assert old["fix"].startswith("restart the Domain's members")
    assert unpublished["message"].endswith(": unpublished")
    assert "feature gate DRAResourceClaimDeviceStatus" in unpublished["fix"]
