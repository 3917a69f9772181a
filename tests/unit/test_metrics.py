"""/metrics follows what the agent does and holds."""

import pytest

from dra_driver.infra.cluster.resources import CLAIMS, DOMAINS
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import DRIVER
from dra_driver.simulator.api_server import Reply
from dra_driver.simulator.node import wait_for
from tests.support.rig import HYPERLIGHT, parameters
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
