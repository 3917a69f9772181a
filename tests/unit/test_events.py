"""Ill health and refused slices show on the Node, once each."""

from dra_driver.kube.resources import EVENTS
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for

CARDS = {"scripted": {"serve": "dra"}}


def events(rig):
    found = rig.api.items(EVENTS, "default")
    return [one for one in found if one["involvedObject"]["name"] == rig.name]


def writes(server):
    return [one for one in server.requests if "/events" in one.path and one.method != "GET"]


def test_ill_health_is_one_event_across_relapses_and_restarts(rig):
    rig.run()
    rig.wait_until_ready()
    assert events(rig) == []

    for _ in range(3):
        rig.host.remove("/sys/class/misc/kvm")
        wait_for("withdrawal", lambda: "kvm-0" not in rig.published())
        (event,) = wait_for("an Event", lambda: events(rig))
        rig.host.add_hypervisor()
        wait_for("recovery", lambda: "kvm-0" in rig.published())

    assert (event["type"], event["reason"], event["count"]) == ("Warning", "DeviceUnhealthy", 1)
    assert event["message"].startswith("hypervisor kvm: ")
    assert event["metadata"]["annotations"] == {
        "dra.hypervisor/kind": "hypervisor",
        "dra.hypervisor/devices": "kvm",
    }
    assert "load the kvm_intel or kvm_amd module" in event["message"]
    assert event["involvedObject"]["uid"] == rig.node_object["metadata"]["uid"]

    rig.stop()
    rig.host.remove("/sys/class/misc/kvm")
    rig.run()

    wait_for("the count to rise", lambda: [one["count"] for one in events(rig)] == [2])


def test_one_cause_is_one_event_however_many_devices_it_reaches(rig, cards):
    cards(20)
    rig.run(kinds=CARDS)
    wait_for("the cards", lambda: "card-19" in rig.published())

    cards(scan="fail")

    (event,) = wait_for("an Event", lambda: events(rig))
    assert event["message"].endswith("and 12 more: scan failed: the bus is on fire")


def test_refused_slices_are_one_event_with_the_servers_reason(rig, server):
    def refuse(request):
        if request.method == "POST" and request.path.endswith("/resourceslices"):
            return Reply(403, {"message": "denied by policy"})
        return None

    def attempts():
        return sum(one.method == "POST" and "slices" in one.path for one in server.requests)

    server.intercept = refuse
    rig.run()

    (event,) = wait_for("an Event", lambda: events(rig))
    so_far = attempts()
    wait_for("another attempt", lambda: attempts() > so_far)
    assert event["reason"] == "ResourceSlicesRefused"
    assert "denied by policy (HTTP 403)" in event["message"]
    assert len(writes(server)) == 1


def test_a_cause_that_keeps_changing_makes_no_more_than_25_events(rig, cards):
    rig.run(kinds=CARDS, rescanInterval="20ms")
    rig.wait_until_ready()

    for number in range(30):
        cards(scan="fail", reason=f"fault {number}.")
        rig.agent.wait_for_log(f"fault {number}.")
        wait_for("its Event", lambda told=number + 1: len(events(rig)) >= min(told, 25))

    rig.stop()
    assert len(events(rig)) == 25


def test_without_the_right_to_write_events_the_agent_says_so_and_serves(rig, server):
    server.intercept = lambda request: Reply(403, {}) if "/events" in request.path else None
    rig.host.remove("/sys/class/misc/kvm")

    rig.run().wait_for_log("can't record the Event DeviceUnhealthy")

    rig.wait_until_ready()
    assert sum("/events" in one.path for one in server.requests) == 1
