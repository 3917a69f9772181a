"""A slot count holds, whichever names the claims on the node were given."""

from hypothesis import given, settings
from hypothesis import strategies as st

from dra_driver.agent.dra.slices import SliceFeatures, within_limits
from dra_driver.model.claims import Result
from dra_driver.model.devices import Device, Shared, slot_names
from dra_driver.testing.node import wait_for


def hypervisor(slots):
    return {"hypervisor": {"slots": slots}}


def wait_for_slots(rig, count):
    def settled():
        published = rig.published()
        slots = {name for name in published if name.startswith("kvm")}
        return published and slots == set(slot_names("kvm", count))

    wait_for(f"{count} slots", settled)


def test_a_lowered_count_admits_no_claim_until_fewer_hold_the_device(rig):
    rig.run(kinds=hypervisor(250))
    claims = [rig.claim({"vm": f"kvm-{slot}"}) for slot in (1, 9, 20, 21, 22, 23, 24)]
    for claim in claims:
        rig.prepare(claim)
    rig.stop()

    rig.run(kinds=hypervisor(4))
    wait_for_slots(rig, 0)
    rig.agent.wait_for_log("fewer slots of kvm are published")
    assert "not probed; fewer slots of kvm are published" in rig.http("/status")[1]
    assert '"reason": "FewerSlots"' in rig.http("/status")[1]

    for _ in range(4):
        rig.unprepare(claims.pop())
    wait_for_slots(rig, 2)  # three hold it, and one of them has kvm-1
    for _ in range(2):
        rig.unprepare(claims.pop())
    wait_for_slots(rig, 4)
    assert "fewer slots" not in rig.http("/status")[1]


def test_claims_from_before_consumable_capacity_count_against_the_capacity(rig, server):
    rig.run(kinds={"hypervisor": {"slots": 4}})
    claim = rig.claim({"vm": "kvm-3"})
    rig.prepare(claim)
    rig.stop()
    server.shares = True

    def capacity():
        device = rig.published().get("kvm")
        return device and device["capacity"]["slots"]["value"]

    rig.run()
    assert wait_for("the shared device", capacity) == "3"
    rig.unprepare(claim)
    wait_for("the whole capacity", lambda: capacity() == "4")


def result(device, **fields):
    return Result(request="vm", pool="node", device=device, **fields)


def test_admin_access_takes_no_slot():
    devices = [Device("kvm", "hypervisor", shared=Shared(1))]

    assert within_limits(devices, SliceFeatures(), [result("kvm-5", admin_access=True)]) == devices


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1, 8), st.sets(st.integers(0, 12)), st.integers(0, 4), st.booleans())
def test_the_scheduler_can_fill_the_device_exactly_to_its_limit(limit, slots, shares, can_share):
    names = [f"kvm-{slot}" for slot in slots] + ["kvm"] * shares
    devices = [Device("kvm", "hypervisor", shared=Shared(limit))]

    limited = within_limits(devices, SliceFeatures(shares=can_share), map(result, names))

    published = limited[0].shared.slots if limited else 0
    counted = shares if can_share else len(slots & set(range(published)))
    assert max(published - counted, 0) == max(limit - len(names), 0)
