"""After a reboot, the agent gets the kubelet to try again for the pods that it has records of."""

from dra_driver.agent.kubelet.wire.health_pb2 import HEALTHY, UNHEALTHY, UNKNOWN
from dra_driver.infra.cluster.resources import CLAIMS
from dra_driver.simulator.api_server import Reply
from dra_driver.simulator.node import wait_for
from tests.support.rig import uid


def running_claim(rig, device, *pods):
    claim = rig.claim({"vm": device})
    consumers = [{"resource": "pods", "name": p["metadata"]["name"], "uid": uid(p)} for p in pods]
    reserved = {"status": {"reservedFor": consumers}}
    rig.api.call("PATCH", f"{rig.api.path_of(CLAIMS, claim)}/status", reserved)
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


def test_ill_health_is_never_passed_off_as_unknown(rig):
    rig.run()
    running_claim(rig, "kvm-1", rig.pod("waiting"))
    rig.host.remove("/sys/class/misc/kvm")

    reboot(rig)

    assert health(next(rig.plugin().health()))["kvm-1"] == UNHEALTHY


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
