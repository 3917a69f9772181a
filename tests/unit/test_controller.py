"""The controller, and members as their pods see them."""

import json
import signal
import sys
import time

import pytest

from dra_driver.controller.process import LEASE_NAME
from dra_driver.domains.members import MEMBER_LABEL, mac_address
from dra_driver.kube.resources import CLAIM_TEMPLATES, CLASSES, DOMAINS, LEASES, PODS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.members import (
    condition,
    give_address,
    indexes,
    member,
    start,
    start_controller,
    status,
    wait_for_indexes,
)
from tests.support.rig import owned_by, parameters, uid

TEMPLATE = {
    "name": "lab",
    "deviceClasses": ["dra.hypervisor", "tun.example.com", "tun.example.com"],
}
ENDLESS_PAUSE = """
from dra_driver.cli import main
from dra_driver.controller import reconciler
reconciler._PAUSE_PER_MEMBER = 3600
reconciler.log.setLevel('DEBUG')
main()
"""


def template_of(rig, domain):
    def find():
        templates = rig.api.items(CLAIM_TEMPLATES, rig.namespace)
        owned = (t for t in templates if t["metadata"].get("ownerReferences"))
        return next(
            (t for t in owned if t["metadata"]["ownerReferences"][0]["uid"] == uid(domain)), None
        )

    return wait_for("the template", find)


def read(directory, name):
    try:
        return (directory / name).read_text()
    except FileNotFoundError:
        return ""


def test_a_domain_gets_its_template_again_and_its_successor_gets_a_new_one(rig):
    start_controller(rig)
    domain = rig.domain(claimTemplate=TEMPLATE)

    template = template_of(rig, domain)

    assert template["spec"]["metadata"]["labels"] == {MEMBER_LABEL: "lab"}
    devices = template["spec"]["spec"]["devices"]
    classes = {r["name"]: r["exactly"]["deviceClassName"] for r in devices["requests"]}
    assert list(classes) == ["domain", "hypervisor", "tun", "tun-3"]
    assert list(classes.values()) == ["domain.dra.hypervisor", *TEMPLATE["deviceClasses"]]
    [config] = devices["config"]
    assert config["opaque"]["parameters"] == parameters(
        "DomainConfig", domain="lab", uid=uid(domain)
    )

    rig.api.delete(CLAIM_TEMPLATES, template)
    assert uid(template_of(rig, domain)) != uid(template)
    rig.api.delete(DOMAINS, domain)
    assert template_of(rig, rig.domain(claimTemplate=TEMPLATE))


def test_the_template_has_the_shape_of_the_clusters_version(rig, server):
    server.dra_versions = ["v1beta1"]
    start_controller(rig)

    template = template_of(rig, rig.domain(claimTemplate={"name": "lab"}))

    [request] = template["spec"]["spec"]["devices"]["requests"]
    assert request == {"name": "domain", "deviceClassName": "domain.dra.hypervisor"}


def test_someone_elses_template_is_never_taken_over(rig):
    metadata = {"namespace": rig.namespace, "name": "lab"}
    theirs = rig.api.create(CLAIM_TEMPLATES, {"metadata": metadata, "spec": {"spec": {}}})
    start_controller(rig)
    domain = rig.domain(claimTemplate={"name": "lab"})

    found = wait_for("the condition", lambda: condition(rig, domain, "TemplateReady"))

    assert (found["status"], found["reason"]) == ("False", "NameTaken")
    assert rig.api.get(CLAIM_TEMPLATES, theirs) == theirs
    rig.api.delete(CLAIM_TEMPLATES, theirs)
    wait_for("ours", lambda: condition(rig, domain, "TemplateReady")["status"] == "True")


def test_a_domain_is_not_ready_while_a_class_that_it_names_is_missing(rig):
    start_controller(rig)
    name = f"{rig.namespace}.example.com"
    domain = rig.domain(claimTemplate={"name": "lab", "deviceClasses": [name]})

    found = wait_for("the condition", lambda: condition(rig, domain, "Ready"))

    assert (found["status"], found["reason"]) == ("False", "MissingDeviceClass")
    assert name in found["message"]
    rig.api.create(CLASSES, {"metadata": {"name": name}, "spec": {}})
    wait_for("readiness", lambda: condition(rig, domain, "Ready")["status"] == "True")


def test_a_refused_template_is_reported_and_members_do_not_wait_for_it(rig, server):
    refusal = Reply(403, {"message": "exceeded quota"})
    server.intercept = lambda r: refusal if r.method == "POST" and "templates" in r.path else None
    start_controller(rig)
    domain = rig.domain(claimTemplate=TEMPLATE)
    member(rig, domain, "a")

    wait_for_indexes(rig, domain, {"a": 0})

    assert "exceeded quota" in condition(rig, domain, "TemplateReady")["message"]
    server.intercept = lambda request: None
    assert template_of(rig, domain)


def test_members_on_two_nodes_find_each_other_and_a_replacement_takes_its_place(rig, make_rig):
    other = make_rig(rig.api, rig.namespace)
    for node in (rig, other):
        node.run()
    start_controller(rig)
    domain = rig.domain(size=2)
    a, a_claim = member(rig, domain, "a")
    first = rig.run_claim(a_claim)  # with no peer yet
    b, b_claim = member(other, domain, "b")
    second = other.run_claim(b_claim)
    here, there = (container.mounted("/run/domains/lab") for container in (first, second))
    mac = mac_address(uid(domain), 1)

    assert (second.env["DRA_DOMAIN_INDEX"], second.env["DRA_DOMAIN_MAC"]) == ("1", mac)
    assert json.loads(read(there, "identity.json")).items() >= {"index": 1, "mac": mac}.items()
    assert not (here / "ready").exists()
    assert condition(rig, domain, "Ready")["status"] == "False"

    start(rig, a, "192.0.2.1")
    give_address(rig, b, "2001:db8::2")

    for directory in (here, there):
        wait_for("ready", (directory / "ready").exists)
        assert read(directory, "hosts") == "192.0.2.1 a member-0.lab\n2001:db8::2 b member-1.lab\n"
    peer = {"index": 1, "pod": "b", "podUID": uid(b), "node": other.name, "mac": mac}
    assert json.loads(read(here, "peers.json"))[1] == peer | {
        "address": "2001:db8::2",
        "ready": False,
    }
    assert (status(rig, domain)["memberCount"], condition(rig, domain, "Ready")["status"]) == (
        2,
        "True",
    )

    rig.api.delete(PODS, b)  # its claim lingers
    wait_for("ready to go", lambda: not (here / "ready").is_symlink())
    b, b_claim = member(rig, domain, "b")
    assert rig.run_claim(b_claim).env["DRA_DOMAIN_MAC"] == mac
    give_address(rig, b, "192.0.2.9")
    wait_for("the new address", lambda: "192.0.2.9 b " in read(here, "hosts"))


def test_ordinals_come_from_statefulsets_and_jobs_and_a_finished_pod_leaves(rig):
    start_controller(rig)
    domain = rig.domain()
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "old", "uid": "1"}
    member(rig, domain, "web-5", labels={"apps.kubernetes.io/pod-index": "5"})
    member(rig, domain, "old-7", ownerReferences=[owner])
    member(rig, domain, "plain-9")
    job, _ = member(
        rig, domain, "job", annotations={"batch.kubernetes.io/job-completion-index": "3"}
    )
    rig.domain_claim(ownerReferences=owned_by(rig.pod("reader")))

    wait_for_indexes(rig, domain, {"web-5": 5, "old-7": 7, "plain-9": 0, "job": 3})

    rig.api.patch(PODS, job, {"status": {"phase": "Succeeded"}})
    wait_for_indexes(rig, domain, {"web-5": 5, "old-7": 7, "plain-9": 0})


def test_a_namesake_domain_does_not_inherit_the_old_ones_members(rig):
    old = rig.domain()
    member(rig, old, "pinned")
    running, waiting = rig.pod("running"), rig.pod("waiting", {"hostNetwork": True})
    for pod in (running, waiting):
        rig.domain_claim(labels={MEMBER_LABEL: "lab"}, ownerReferences=owned_by(pod))
        give_address(rig, pod, "192.0.2.1")
    rig.api.delete(DOMAINS, old)
    time.sleep(1)  # creation times are in whole seconds
    new = rig.domain()

    start_controller(rig)

    wait_for_indexes(rig, new, {"waiting": 0})


def test_with_no_controller_a_member_is_told_what_it_waits_for(rig, server):
    rig.run()
    _, claim = member(rig, rig.domain(), "a")

    with pytest.raises(ClaimError, match="dra-driver controller"):
        rig.prepare(claim, seconds=4)


@pytest.mark.parametrize(
    "how", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.apart)]
)
def test_one_controller_leads_and_indexes_survive_a_failover(rig, how):
    # A clean stop must hand over at once, so there the lease outlasts the test's patience.
    first = start_controller(rig, f"--lease-duration={'90s' if how == signal.SIGTERM else '5s'}")
    first.wait_for_log("leading as")
    second = start_controller(rig, "--lease-duration=5s")
    domain, pods = rig.domain(), {}
    for index, name in enumerate("cba"):
        pods[name], _ = member(rig, domain, name)
        wait_for(f"{name}'s index", lambda n=name, i=index: indexes(rig, domain).get(n) == i)
    for name in "cb":
        rig.api.delete(PODS, pods[name])
    wait_for_indexes(rig, domain, {"a": 2})
    assert "leading as" not in second.log

    first.stop(how)
    member(rig, domain, "b")

    wait_for_indexes(rig, domain, {"b": 1, "a": 2})
    [lease] = rig.api.items(LEASES, rig.namespace)
    assert lease["spec"]["holderIdentity"] in second.log


def test_what_a_newer_release_wrote_in_the_lease_and_in_a_status_is_kept(rig, server):
    metadata = {"namespace": rig.namespace, "name": LEASE_NAME, "labels": {"a": "b"}}
    lease = rig.api.create(LEASES, {"metadata": metadata, "spec": {"newer": 1}})
    domain = rig.domain()
    pod, _ = member(rig, domain, "a")
    entry = {"index": 5, "pod": "a", "podUID": uid(pod), "newer": 1}
    rig.api.patch(DOMAINS, domain, {"status": {"newer": 1, "members": [entry]}})

    controller = start_controller(rig)
    wait_for("a status", lambda: condition(rig, domain, "Ready"))
    controller.stop()

    assert (status(rig, domain)["newer"], indexes(rig, domain)) == (1, {"a": 5})
    released = rig.api.get(LEASES, lease)
    assert released["spec"].items() >= {"newer": 1, "holderIdentity": ""}.items()
    assert released["metadata"]["labels"] == {"a": "b"}


def test_a_leader_that_cannot_renew_stops_working_until_it_can(rig, server):
    controller = start_controller(rig, "--lease-duration=3s")
    controller.wait_for_log("leading as")
    server.intercept = lambda request: Reply(500, {}) if "leases" in request.path else None
    controller.wait_for_log("no longer leading")
    domain = rig.domain()
    asked = len(server.requests)
    wait_for("more attempts", lambda: len(server.requests) >= asked + 3)
    assert status(rig, domain) == {}

    server.intercept = lambda request: None

    wait_for_indexes(rig, domain, {})


def test_a_crowd_costs_few_status_writes_and_only_labelled_claims_are_watched(rig, server):
    domain = rig.domain(size=100)
    for number in range(100):
        start(rig, member(rig, domain, f"p{number}")[0], f"192.0.2.{number}")
    server.requests.clear()

    start_controller(rig)

    wait_for("readiness", lambda: condition(rig, domain, "Ready").get("status") == "True")
    assert sum(request.method == "PATCH" for request in server.requests) == 1
    claim_reads = [r for r in server.requests if r.path.endswith("/resourceclaims")]
    assert {request.query["labelSelector"] for request in claim_reads} == {MEMBER_LABEL}


def test_changes_that_come_during_a_status_write_share_the_next_one(rig, server):
    domain, writes = rig.domain(), []

    def join_during_the_first_write(request):
        if request.path.endswith("/lab/status"):
            writes.append(request)
            for number in range(20 if len(writes) == 1 else 0):
                member(rig, domain, f"p{number}")

    server.intercept = join_during_the_first_write
    start_controller(rig)

    wait_for("every member", lambda: len(indexes(rig, domain)) == 20)
    assert len(writes) <= 4


def test_a_claim_that_several_pods_could_share_cannot_be_a_member(rig):
    rig.run()
    domain, claim = rig.domain(), rig.domain_claim(labels={MEMBER_LABEL: "lab"})

    with pytest.raises(ClaimError, match="must be owned by one pod"):
        rig.prepare(claim)

    assert rig.traces(claim) == rig.traces(domain) == []


def test_only_the_last_index_and_the_last_address_cut_the_pause_after_a_write_short(rig):
    domain = rig.domain(size=3)
    pods = [member(rig, domain, "a")[0]]
    rig.program = [sys.executable, "-c", ENDLESS_PAUSE]
    controller = start_controller(rig)
    wait_for_indexes(rig, domain, {"a": 0})

    pods.append(member(rig, domain, "b")[0])
    controller.wait_for_log("lab, with 2 members, waits")
    assert indexes(rig, domain) == {"a": 0}
    pods.append(member(rig, domain, "c")[0])
    wait_for_indexes(rig, domain, {"a": 0, "b": 1, "c": 2})

    for number, pod in enumerate(pods):
        start(rig, pod, f"10.0.0.{number + 1}")
    wait_for("Ready", lambda: condition(rig, domain, "Ready")["status"] == "True")
