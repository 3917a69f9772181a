"""After a reboot or a wait, the agent gets the kubelet to try again for the pods that wait."""

import pytest

from dra_driver.agent.kubelet.wire.health_pb2 import HEALTHY, UNHEALTHY, UNKNOWN
from dra_driver.kube.resources import CLAIMS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.file_server import file_server
from tests.support.rig import parameters, uid


def reserved(rig, claim, *pods):
    consumers = [{"resource": "pods", "name": p["metadata"]["name"], "uid": uid(p)} for p in pods]
    status = {"status": {"reservedFor": consumers}}
    rig.api.call("PATCH", f"{rig.api.path_of(CLAIMS, claim)}/status", status)
    return claim


def running_claim(rig, device, *pods):
    claim = reserved(rig, rig.claim({"vm": device}), *pods)
    rig.prepare(claim)
    return claim


def reboot(rig, **config):
    rig.crash()
    rig.kubelet.stop()
    rig.kubelet.start()
    rig.run(**config)
    rig.wait_until_ready()


def health(message):
    return {entry.device.device_name: entry.health for entry in message.devices}


def pod_requests(server):
    return [request for request in server.requests if "/pods" in request.path]


@pytest.mark.apart
def test_the_health_of_a_device_changes_until_its_claim_is_prepared_again(rig, server):
    rig.run()
    claim = running_claim(rig, "kvm-1", rig.pod("waiting"))

    reboot(rig)

    stream = rig.plugin().health()
    first, second = health(next(stream)), health(next(stream))
    assert (first["kvm-0"], first["kvm-1"], second["kvm-1"]) == (HEALTHY, UNKNOWN, HEALTHY)
    rig.prepare(claim)
    assert health(next(rig.plugin().health()))["kvm-1"] == HEALTHY
    assert pod_requests(server)[1:] == []  # the test's own, and none from the agent by default


@pytest.mark.apart
def test_ill_health_is_never_passed_off_as_unknown(rig):
    rig.run()
    running_claim(rig, "kvm-1", rig.pod("waiting"))
    rig.host.remove("/sys/class/misc/kvm")

    reboot(rig)

    assert health(next(rig.plugin().health()))["kvm-1"] == UNHEALTHY


@pytest.mark.apart
def test_each_pod_is_annotated_once_whatever_becomes_of_the_others(rig, server):
    rig.run()
    gone, refused, one, two = map(rig.pod, ["gone", "refused", "one", "two"])
    running_claim(rig, "kvm-0", gone, refused, one, two)
    running_claim(rig, "kvm-1", one)
    rig.api.delete(CLAIMS, running_claim(rig, "kvm-2", rig.pod("unclaimed")))
    replies = {"gone": Reply(404, {"details": {"name": "gone"}}), "refused": Reply(403, {})}
    server.intercept = lambda request: replies.get(request.path.split("/")[-2])
    server.requests.clear()

    reboot(rig, wakePods=True)

    rig.agent.wait_for_log("woke pod", times=2)
    rig.agent.wait_for_log(f"can't wake pod {rig.namespace}/refused")
    rig.stop()
    sent = [r for r in pod_requests(server) if "/gone/" not in r.path]
    assert sorted(r.path.partition("/pods/")[2] for r in sent) == [
        "one/status",
        "refused/status",
        "two/status",
    ]
    assert {r.body["metadata"]["uid"] for r in sent} == {uid(one), uid(two), uid(refused)}
    assert all([*r.body["metadata"]["annotations"]] == ["dra.hypervisor/woken-at"] for r in sent)
    assert "/gone" not in rig.agent.log


def test_an_agent_that_overlaps_with_another_wakes_nothing(rig):
    rig.run()
    running_claim(rig, "kvm-1", rig.pod("running"))
    rig.kubelet.stop()
    rig.kubelet.start()
    old = rig.plugin()

    rig.run()
    rig.wait_until_ready()

    (new,) = wait_for("both", lambda: [p for p in rig.kubelet.plugins() if p is not old])
    assert health(next(new.health()))["kvm-1"] == HEALTHY


def test_a_claim_that_changes_the_host_is_woken_when_its_download_ends(rig, server, cards):
    rig.host.write("/bus/card-0", "host")
    with file_server() as images:
        artifacts = {"sources": [{"prefix": images.url}], "minFreePercent": 0}
        kinds = {"binding": {"serve": "dra"}, "domain": {"artifacts": artifacts}}
        rig.run(kinds=kinds, wakePods=True)
        rig.domain(artifacts=[images.add("/disk", b"ab", pause_at=1)])
        wait_for("the card", lambda: "card-0" in rig.published())
        config = parameters("DomainConfig", domain="lab")
        claim = rig.claim({"card": "card-0", "slot": "domain-0"}, config)
        reserved(rig, claim, rig.pod("waiting"))

        with pytest.raises(ClaimError, match="for the download"):
            rig.prepare(claim, seconds=4)
        assert rig.prepare(rig.claim({"vm": "kvm-0"}))
        assert any("holds" in str(path) for path in rig.traces(claim))
        assert pod_requests(server)[1:] == []
        images.resume()

        rig.agent.wait_for_log(f"woke pod {rig.namespace}/waiting")
    assert rig.prepare(claim)


@pytest.mark.parametrize("script", [{"prepare": "wait"}, {"apply": "hang"}])
def test_a_pod_whose_prepare_ran_out_of_time_is_woken_for_the_next(rig, cards, script):
    rig.host.write("/bus/card-0", "host")
    cards(**script)
    rig.run(kinds={"binding": {"serve": "dra"}}, wakePods=True)
    wait_for("the card", lambda: "card-0" in rig.published())
    claim = reserved(rig, rig.claim({"card": "card-0"}), rig.pod("waiting"))

    with pytest.raises(ClaimError, match="still waiting"):
        rig.prepare(claim, seconds=2)

    rig.agent.wait_for_log(f"woke pod {rig.namespace}/waiting")


def test_a_pod_that_waits_for_a_held_device_is_woken_and_one_with_a_mistake_is_not(rig, cards):
    rig.run(kinds={"scripted": {"serve": "dra"}}, wakePods=True)
    wait_for("the card", lambda: "card-0" in rig.published())
    rig.prepare(rig.claim({"card": "card-0"}))
    wrong = reserved(rig, rig.claim({"card": "card-1"}, parameters("Typo")), rig.pod("wrong"))
    second = reserved(rig, rig.claim({"card": "card-0"}), rig.pod("second"))

    for claim in (wrong, second):
        with pytest.raises(ClaimError):
            rig.prepare(claim)

    rig.agent.wait_for_log(f"woke pod {rig.namespace}/second")
    assert f"woke pod {rig.namespace}/wrong" not in rig.agent.log


def test_the_pods_of_a_group_that_has_the_claim_are_woken_and_no_pod_is_read(rig, server, cards):
    rig.run(kinds={"scripted": {"serve": "dra"}}, wakePods=True)
    wait_for("the card", lambda: "card-0" in rig.published())
    held, wanted = rig.claim({"card": "card-0"}), rig.claim({"card": "card-0"})
    rig.prepare(held)
    for name in ("ring", "holder", "one", "two"):
        rig.pod(name)
    rig.give_to_group(held, "holder")
    rig.give_to_group(wanted, "one", "two")
    server.requests.clear()

    with pytest.raises(ClaimError):
        rig.prepare(wanted)

    rig.agent.wait_for_log("woke pod", times=2)
    sent = {(r.method, r.path.partition("/pods")[2]) for r in pod_requests(server)}
    assert sent == {("PATCH", "/one/status"), ("PATCH", "/two/status")}
