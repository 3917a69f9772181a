"""A tenant's object may be a megabyte of anything, and what we don't need of it is never built."""

import json
import re
import resource
import tracemalloc
from pathlib import Path

import pytest

from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.kube.objects.meta import decode
from dra_driver.kube.resources import CLAIM_TEMPLATES, CLAIMS, DOMAINS, NODE_DOMAINS, PODS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.members import condition, member, start_controller, wait_for_indexes
from tests.support.rig import parameters

# The stand-in has no limit on an object's size. This takes 3 MB as text, and 55 MB if it is parsed.
BULK = [{}] * 750_000
BUDGET = 40 * 2**20


def limit_memory(process):
    """The kernel holds the process to what it has now and the budget, whatever the load."""
    pid = process.process.pid
    in_use = re.search(r"VmData:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    resource.prlimit(pid, resource.RLIMIT_DATA, (int(in_use[1]) * 1024 + BUDGET,) * 2)


@pytest.mark.apart
def test_the_controller_builds_none_of_the_bulk_in_any_object(rig, server):
    controller = start_controller(rig)
    controller.wait_for_log("watching")
    limit_memory(controller)
    bulky = {"metadata": {"managedFields": BULK}}

    domain = rig.domain(claimTemplate={"name": "lab", "constraints": [{"x": BULK}]})
    pod, claim = member(rig, domain, "a")
    rig.api.patch(PODS, pod, bulky)
    rig.api.patch(CLAIMS, claim, bulky)
    metadata = {"namespace": rig.namespace, "name": "theirs"}
    rig.api.create(CLAIM_TEMPLATES, {"metadata": metadata, "spec": {"spec": {"x": BULK}}})
    other = rig.domain("other", claimTemplate={"name": "theirs"})
    member(rig, other, "b")

    wait_for_indexes(rig, other, {"b": 0})
    assert condition(rig, other, "Ready")["reason"] == "NameTaken"
    wait_for_indexes(rig, domain, {"a": 0})
    assert "keep at most 262144" in condition(rig, domain, "Ready")["message"]
    assert "MemoryError" not in controller.log


@pytest.mark.apart
def test_the_controller_keeps_nothing_of_a_template_that_is_within_the_limits(rig, server):
    controller = start_controller(rig)
    controller.wait_for_log("watching")
    limit_memory(controller)
    config = [{"opaque": {"driver": "example.com", "parameters": {"x": BULK[:2400]}}}] * 25

    for number in range(12):  # Each would take 4 MB.
        domain = rig.domain(f"d{number}", claimTemplate={"name": f"d{number}", "config": config})
        made = wait_for("the template", lambda d=domain: condition(rig, d, "TemplateReady"))
        assert made["status"] == "True"
    assert "MemoryError" not in controller.log


@pytest.mark.apart
def test_the_agent_builds_none_of_the_bulk_in_a_domain_or_a_claim(rig, server):
    rig.run()
    rig.domain("first")
    rig.prepare(rig.domain_claim("first"))
    limit_memory(rig.agent)
    domain = rig.domain(claimTemplate={"name": "lab", "constraints": [{"x": BULK}]})

    directory = rig.run_claim(rig.domain_claim(managedFields=BULK)).mounted("/run/domains/lab")

    rig.api.patch(DOMAINS, domain, {"spec": {"files": {"new": ""}}})
    wait_for("the edit", (directory / "files/new").exists)
    assert "MemoryError" not in rig.agent.log


def test_a_claim_past_a_limit_is_refused(rig, server):
    rig.run()
    padded = parameters("HypervisorConfig", x="x" * 10_000)
    labels = {f"{MEMBER_LABEL}-{number}": "" for number in range(3000)}

    with pytest.raises(ClaimError, match=r"parameters for dra\.hypervisor .* at most 65536"):
        rig.prepare(rig.claim({"vm": "kvm-0"}, *[padded] * 7))
    with pytest.raises(ClaimError, match="bytes of labels: keep at most 65536"):
        rig.prepare(rig.claim({"vm": "kvm-0"}, labels=labels))


def test_a_list_has_short_pages_only_among_the_large_objects(rig, server):
    for number in range(4):
        rig.pod(f"a{number}", annotations={"x": "x" * 1_400_000})
    for number in range(100):
        rig.pod(f"b{number}")

    start_controller(rig).wait_for_log("watching")

    pages = [r.query for r in server.requests if r.path.endswith("/pods") and "limit" in r.query]
    limits = [int(query["limit"]) for query in pages]
    assert limits == [500, 125, 31, 7, 1, 1, 1, 1, 1, 2, 4, 8, 16, 32, 64]


@pytest.mark.parametrize(
    "odd", [rb'"\ud800"', b'"\xff"', b'{"\xff":1}', b"9" * 5000, b"[" * 5000 + b"]" * 5000], ids=len
)
def test_parameters_that_python_cannot_parse_do_not_stop_the_list_of_claims(rig, server, odd):
    """The API server passes opaque parameters on as the text that it was given."""
    domain = rig.domain()
    claim = member(rig, domain, "a")[1]
    theirs = {"opaque": {"driver": "example.com", "parameters": {"domain": "ODD", "x": "ODD"}}}
    claim["spec"]["devices"]["config"].append(theirs)
    page = {"metadata": {"resourceVersion": claim["metadata"]["resourceVersion"]}, "items": [claim]}
    reply = Reply(200, [json.dumps(page).encode().replace(b'"ODD"', odd)])
    server.intercept = lambda r: reply if "claims" in r.path and "limit" in r.query else None

    start_controller(rig)

    wait_for_indexes(rig, domain, {"a": 0})


def test_decoding_keeps_surrogate_pairs_and_escaped_backslashes_beside_what_it_replaces():
    text = rb'["\ud83d\ude00", "\\ud800", "\ud800", "\udc00x", "ODD"]'.replace(b"ODD", b"\xff")

    assert decode(text, list[str]) == ["\U0001f600", r"\ud800", "\ufffd", "\ufffdx", "\ufffd"]


def test_a_node_keeps_none_of_the_text_whose_size_a_tenant_decides():
    metadata = {"name": "lab", "uid": "1", "labels": {"a": "b" * 100_000}}
    spec = {"size": 2, "claimTemplate": {"name": "lab", "x": "x" * 100_000}}

    NODE_DOMAINS.parse(b'{"metadata": {"name": "a", "uid": "a"}}')  # This builds the decoder.
    tracemalloc.start()
    domain = NODE_DOMAINS.parse(json.dumps({"metadata": metadata, "spec": spec}).encode())
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert (domain.spec.size, kept < 50_000) == (2, True)


@pytest.mark.parametrize("field", ["name", "uid"])
def test_no_owner_is_kept_whose_size_a_tenant_decides(field):
    """The API server sets no limit on either field, and both caches and records keep owners."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1"}
    owners = [owner | {field: "x" * 1_000_000}, owner]
    metadata = {"namespace": "ci", "name": "a", "uid": "2", "ownerReferences": owners}

    claim = CLAIMS.parse(json.dumps({"metadata": metadata}).encode())

    assert [len(one.name + one.uid) for one in claim.metadata.owners] == [2]
