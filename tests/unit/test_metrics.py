"""/metrics follows what the agent does and holds."""

import pytest

from dra_driver.infra import metrics
from dra_driver.kube.resources import CLAIMS, DOMAINS
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import DRIVER
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.file_server import file_server
from tests.support.rig import ALONE, HYPERLIGHT, parameters
from tests.support.scraping import samples


def value(rig, metric, /, **labels):
    found = samples(rig.http("/metrics")[1])
    wanted = f"dra_driver_{metric}", labels
    return next((one.value for one in found if (one.name, one.labels) == wanted), None)


def reaches(rig, expected, metric, /, **labels):
    wait_for(f"{metric} {labels} = {expected}", lambda: value(rig, metric, **labels) == expected)


def test_prepares_and_their_errors_are_counted_by_kind_and_route(rig):
    rig.run()
    rig.domain()
    rig.wait_until_ready()
    assert value(rig, "prepare_errors_total", kind="domain", route="dra") == 0

    rig.prepare(
        rig.claim({"vm": "kvm-0", "slot": "domain-0"}, parameters("DomainConfig", domain="lab"))
    )
    rig.classic(HYPERLIGHT).allocate(["kvm-0"])
    for refused in (rig.domain_claim("missing"), rig.claim({"vm": "absent"})):
        with pytest.raises(ClaimError):
            rig.prepare(refused)

    for kind, route, prepares, errors in [
        ("hypervisor", "dra", 1, 0),
        ("hypervisor", "classic", 1, 0),
        ("domain", "dra", 2, 1),
        ("unknown", "dra", 1, 1),
    ]:
        assert value(rig, "prepare_duration_seconds_count", kind=kind, route=route) == prepares
        assert value(rig, "prepare_errors_total", kind=kind, route=route) == errors


def counted(rig, metric):
    found = samples(rig.http("/metrics")[1])
    return {s.labels["kind"]: s.value for s in found if s.name.endswith(metric) and s.value}


def errors_and_faults(rig):
    return counted(rig, "prepare_errors_total"), counted(rig, "prepare_faults_total")


def test_a_typo_counts_for_its_own_kind_and_is_no_fault(rig):
    rig.host.add_node("/dev/net/tun")
    rig.run(kinds={"tap": {}})
    wait_for("the tap", lambda: "tap-0" in rig.published())
    claim = rig.claim({"vm": "kvm-0", "net": "tap-0"}, parameters("TapConfig", subnot="x"))

    with pytest.raises(ClaimError, match="subnot"):
        rig.prepare(claim)

    assert errors_and_faults(rig) == ({"tap": 1}, {})


@pytest.mark.parametrize(
    ("script", "count"), [({"prepare": "wait"}, 0), ({"apply": "hang"}, 1), ({"apply": "fail"}, 1)]
)
def test_a_kind_that_fails_or_hangs_is_at_fault_and_one_that_waits_is_not(
    rig, cards, script, count
):
    rig.host.write("/bus/card-0", "host")
    cards(**script)
    rig.run(kinds={"binding": {"serve": "dra"}})
    wait_for("the card", lambda: "card-0" in rig.published())

    with pytest.raises(ClaimError):
        rig.prepare(rig.claim({"vm": "kvm-0", "card": "card-0"}), seconds=4)

    assert errors_and_faults(rig) == ({"binding": 1} if count else {},) * 2


@pytest.mark.parametrize(
    ("served", "written", "source", "errors", "faults"),
    [
        ({"pause_at": 1}, {}, {}, {}, {}),
        ({"status": 404}, {}, {}, {"domain": 2}, {}),
        ({}, {"sha256": "0" * 64}, {}, {"domain": 2}, {}),
        ({}, {"size": 2**40}, {}, {"domain": 2}, {}),
        ({}, {}, {"namespaces": ["other"]}, {"domain": 2}, {}),
        ({}, {}, {"headersFile": "/absent", "namespaces": ["*"]}, {"domain": 2}, {"domain": 2}),
    ],
)
def test_an_artifact_is_a_fault_only_if_its_domain_is_not_to_blame(
    rig, served, written, source, errors, faults
):
    with file_server() as images:
        artifacts = {"sources": [{"prefix": images.url} | source], "minFreePercent": 0}
        rig.run(kinds={"domain": {"artifacts": artifacts}})
        rig.domain(artifacts=[images.add("/disk", b"ab", **served) | written])
        claim = rig.claim(
            {"vm": "kvm-0", "slot": "domain-0"}, parameters("DomainConfig", domain="lab")
        )

        for _ in range(2):  # the second is refused from the record of the first
            with pytest.raises(ClaimError, match="artifact"):
                rig.prepare(claim, seconds=40 if errors else 4)

        assert errors_and_faults(rig) == (errors, faults)


@pytest.mark.parametrize(
    ("status", "method", "path", "faults"),
    [
        (403, "POST", "/apis/resource.k8s.io/v1/namespaces/a/resourceclaimtemplates", 0),
        (422, "PATCH", "/api/v1/namespaces/a/pods/b/status", 0),
        (409, "PUT", "/apis/resource.k8s.io/v1/resourceslices/a", 0),
        (403, "GET", "/apis/dra.hypervisor/v1alpha1/namespaces/a/domains/b", 1),
        (403, "POST", "/apis/resource.k8s.io/v1/resourceslices", 1),
        (500, "POST", "/apis/resource.k8s.io/v1/namespaces/a/resourceclaimtemplates", 1),
    ],
)
def test_a_refused_write_to_a_tenants_object_is_no_fault(status, method, path, faults):
    def total():
        labels = {"code": str(status)}
        return metrics.REGISTRY.get_sample_value("dra_driver_api_faults_total", labels) or 0

    before = total()
    metrics.count_api_error(status, method, path)

    assert total() - before == faults


def test_claims_and_domains_are_counted_until_cleanup_removes_them(rig):
    rig.run(cleanupInterval="200ms")
    domain, claim = rig.domain(), rig.domain_claim()
    rig.prepare(claim)
    reaches(rig, 1, "claims", driver=DRIVER)
    reaches(rig, 1, "domains")

    rig.api.delete(CLAIMS, claim)
    rig.api.delete(DOMAINS, domain)

    reaches(rig, 1, "cleanup_removals_total", object="claim")
    reaches(rig, 1, "cleanup_removals_total", object="domain")
    reaches(rig, 0, "claims", driver=DRIVER)
    reaches(rig, 0, "domains")
    wait_for("a cleanup", lambda: value(rig, "cleanups_total", result="complete"))


def test_devices_are_counted_by_health(rig):
    rig.run()
    reaches(rig, 1, "devices", kind="hypervisor", health="healthy")

    rig.host.remove("/sys/class/misc/kvm")

    reaches(rig, 1, "devices", kind="hypervisor", health="unhealthy")
    reaches(rig, 0, "devices", kind="hypervisor", health="healthy")


def test_a_rejected_config_shows_until_a_good_one_is_read(rig):
    rig.run()
    reaches(rig, 0, "config_rejected")

    rig.configure(kinds={"hypervizor": {}})
    rig.agent.reload()
    reaches(rig, 1, "config_rejected")

    rig.reload()
    assert value(rig, "config_rejected") == 0


def test_registration_shows_for_each_route(rig):
    rig.kubelet.stop()
    rig.run()
    names = [{"route": "dra", "name": DRIVER}, {"route": "classic", "name": HYPERLIGHT}]
    for labels in names:
        reaches(rig, 0, "registered", **labels)

    rig.kubelet.start()

    for labels in names:
        reaches(rig, 1, "registered", **labels)
    reaches(rig, 1, "slices_published", driver=DRIVER)


def test_a_cluster_without_dra_has_no_registration_to_miss(rig, server):
    server.dra_versions = []
    rig.run()
    assert "the cluster has no DRA" in rig.wait_until_ready()

    assert value(rig, "registered", route="dra", name=DRIVER) is None


def test_api_errors_are_counted_by_status_and_postpone_cleanup(rig, server):
    rig.run(cleanupInterval="200ms")
    rig.prepare(rig.claim({"vm": "kvm-0"}))

    server.intercept = lambda request: Reply(429, {})
    wait_for("a 429", lambda: value(rig, "api_errors_total", code="429"))
    wait_for("doubt", lambda: value(rig, "cleanups_total", result="postponed"))

    server.stop()
    wait_for("silence", lambda: value(rig, "api_errors_total", code="0"))


ON_DRA = {"kind": "hypervisor", "route": "dra", "resource": "hypervisor"}
ON_CLASSIC = {"kind": "hypervisor", "route": "classic", "resource": HYPERLIGHT}


@pytest.mark.parametrize("shares", [False, True])
def test_free_slots_follow_claims_in_either_form_and_not_admin_access(rig, server, shares):
    server.shares = shares
    rig.run()
    reaches(rig, 4, "free_slots", **ON_DRA)
    share = {"device": "kvm", "shareID": "0c8a2d0e-57a3-4b7c-9d3a-6e1f5b2c4a90"}
    claims = [
        rig.claim({"vm": devices})
        for devices in (["kvm-0", "kvm-1"], [share], [{"device": "kvm-2", "adminAccess": True}])
    ]

    for claim in claims:
        rig.prepare(claim)

    assert value(rig, "free_slots", **ON_DRA) == 1
    assert value(rig, "free_slots", kind="domain", route="dra", resource="domain") == 4
    rig.stop()
    rig.run()
    reaches(rig, 1, "free_slots", **ON_DRA)
    rig.unprepare(claims[0])
    assert value(rig, "free_slots", **ON_DRA) == 3


def test_free_slots_follow_classic_pods_and_health(rig):
    rig.run(kinds={"hypervisor": {"classicCount": 5}})
    reaches(rig, 5, "free_slots", **ON_CLASSIC)

    rig.kubelet.admit("first", HYPERLIGHT, ["kvm-0", "kvm-1"])
    rig.kubelet.admit("from-a-higher-count", HYPERLIGHT, ["kvm-9"])
    reaches(rig, 3, "free_slots", **ON_CLASSIC)
    reaches(rig, 4, "free_slots", **ON_DRA)

    rig.kubelet.end("first")
    reaches(rig, 5, "free_slots", **ON_CLASSIC)

    rig.host.remove("/sys/class/misc/kvm")
    reaches(rig, 0, "free_slots", **ON_CLASSIC)
    reaches(rig, 0, "free_slots", **ON_DRA)


def test_an_exclusive_device_has_one_slot_on_its_one_route(rig):
    for number, like in enumerate(["/dev/null", "/dev/zero"]):
        rig.host.add_node(f"/dev/ttyUSB{number}", like)
    entry = {"name": "serial", "paths": ["/dev/ttyUSB*"], "serve": "dra"}
    rig.run(kinds=ALONE | {"hostDevices": [entry]})
    labels = {"kind": "hostDevices.serial", "route": "dra", "resource": "serial"}
    reaches(rig, 2, "free_slots", **labels)

    rig.prepare(rig.claim({"port": min(rig.published())}))

    found = [one for one in samples(rig.http("/metrics")[1]) if one.name.endswith("free_slots")]
    assert [(one.labels, one.value) for one in found] == [(labels, 1)]


def test_classic_slots_are_unknown_while_the_kubelet_does_not_say_who_holds_them(rig):
    rig.run()
    reaches(rig, 2000, "free_slots", **ON_CLASSIC)
    socket = rig.kubelet.root / "pod-resources/kubelet.sock"

    socket.with_name("dead").touch()
    socket.with_name("dead").replace(socket)

    reaches(rig, None, "free_slots", **ON_CLASSIC)
    reaches(rig, 4, "free_slots", **ON_DRA)
