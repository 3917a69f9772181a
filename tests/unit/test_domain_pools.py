"""What a long-lived pool needs of its Domain: a template that can change, and readiness."""

import json

import pytest

from dra_driver.controller.templates import DIGEST_ANNOTATION, MemberClaim
from dra_driver.domains.spec import selector_for
from dra_driver.kube.objects.domain import Domain
from dra_driver.kube.objects.meta import decode
from dra_driver.kube.resources import CLAIM_TEMPLATES, CLAIMS, DOMAINS, PODS
from dra_driver.model.errors import TenantError
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.members import condition, give_address, member, start_controller, status
from tests.support.rig import parameters, uid
from tests.unit.test_controller import read, template_of

SELECTOR = {"cel": {"expression": 'device.attributes["dra.hypervisor"].type == "kvm"'}}
REQUEST = {"name": "vm", "exactly": {"deviceClassName": "dra.hypervisor", "selectors": [SELECTOR]}}
CONFIG = {"opaque": {"driver": "dra.hypervisor", "parameters": parameters("TapConfig")}}
CONSTRAINT = {"requests": ["vm"], "matchAttribute": "dra.hypervisor/type"}
ARTIFACT = {"name": "disk", "url": "https://example.com/disk", "sha256": "a" * 64, "size": 1}
IN_REGISTRY = {"name": "disk", "url": f"OCI://example.com/vm@sha256:{'a' * 64}"}


def member_claim(template, **spec):
    metadata = {"namespace": "ci", "name": "lab", "uid": "1"}
    domain = {"metadata": metadata, "spec": {"claimTemplate": template, **spec}}
    return MemberClaim(decode(json.dumps(domain).encode(), Domain))


def devices_of(template):
    return template["spec"]["spec"]["devices"]


def replacement_of(rig, domain, template):
    wait_for("another template", lambda: uid(template_of(rig, domain)) != uid(template))
    return template_of(rig, domain)


def edit(rig, domain, **fields):
    rig.api.patch(DOMAINS, domain, {"spec": {"claimTemplate": fields}})


def refusal_of(rig, domain):
    def refusal():
        found = condition(rig, domain, "TemplateReady")  # The template is made before this is set.
        return found.get("reason") == "Refused" and found["message"]

    return wait_for("a refusal", refusal)


def test_an_edit_replaces_the_template_once_and_members_keep_their_claims(rig):
    controller = start_controller(rig)
    domain = rig.domain(claimTemplate={"name": "lab"})
    first = template_of(rig, domain)
    _, claim = member(rig, domain, "a")

    edit(rig, domain, requests=[REQUEST], constraints=[CONSTRAINT], config=[CONFIG])

    second = replacement_of(rig, domain, first)
    devices = devices_of(second)
    assert [request["name"] for request in devices["requests"]] == ["domain", "vm"]
    assert devices["requests"][1]["exactly"]["selectors"] == [SELECTOR]
    assert (devices["constraints"], devices["config"][1]) == ([CONSTRAINT], CONFIG)
    assert rig.api.get(CLAIMS, claim) == claim

    controller.stop()
    start_controller(rig)
    member(rig, domain, "b")
    wait_for("the next controller", lambda: status(rig, domain).get("memberCount") == 2)
    assert uid(template_of(rig, domain)) == uid(second)


def test_an_edit_that_the_api_server_refuses_keeps_the_earlier_template(rig, server):
    start_controller(rig)
    domain = rig.domain(claimTemplate={"name": "lab"})
    first = template_of(rig, domain)
    invalid = Reply(422, {"message": "compilation failed"})
    server.intercept = lambda r: invalid if r.method == "POST" and "templates" in r.path else None

    edit(rig, domain, requests=[REQUEST])

    assert "still get the earlier template" in refusal_of(rig, domain)
    assert "compilation failed" in refusal_of(rig, domain)
    assert rig.api.get(CLAIM_TEMPLATES, first) == first


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"requests": [REQUEST | {"name": "domain"}]}, "is the Domain slot"),
        ({"requests": [{"name": "a", "exactly": {"adminAccess": True}}]}, "adminAccess"),
        ({"requests": [{"name": "a", "adminAccess": True}]}, "adminAccess"),
        (
            {"config": [{"opaque": CONFIG["opaque"] | {"parameters": parameters("DomainConfig")}}]},
            "DomainConfig",
        ),
    ],
)
def test_the_controller_lends_a_tenant_none_of_its_rights(fields, words):
    with pytest.raises(TenantError, match=words):
        member_claim(fields)


def test_requests_are_converted_for_an_older_cluster(rig, server):
    server.dra_versions = ["v1beta1"]
    start_controller(rig)

    template = template_of(rig, rig.domain(claimTemplate={"name": "lab", "requests": [REQUEST]}))

    assert devices_of(template)["requests"][1] == {"name": "vm", **REQUEST["exactly"]}


def test_a_template_gets_fields_that_only_a_newer_kubernetes_knows():
    request = {"name": "vm", "exactly": {"deviceClassName": "a", "newer": {"a": [None, 1.5]}}}
    constraint = CONSTRAINT | {"newer": True}

    claim = member_claim({"requests": [request], "constraints": [constraint]})

    devices = devices_of(claim.template("lab", "v1"))
    assert (devices["requests"][1], devices["constraints"]) == (request, [constraint])


def test_the_digest_is_the_one_that_stored_templates_have():
    """With another, an upgrade would replace every template."""
    asked = {"deviceClasses": ["dra.hypervisor"], "requests": [REQUEST], "config": [CONFIG]}

    assert member_claim(asked, artifacts=[ARTIFACT]).digest == "a679f44b49955526a1ac29064503f3bd"


def test_a_template_without_a_digest_is_replaced(rig):
    start_controller(rig)
    domain = rig.domain(claimTemplate={"name": "lab"})
    first = template_of(rig, domain)

    rig.api.patch(CLAIM_TEMPLATES, first, {"metadata": {"annotations": None}})

    assert DIGEST_ANNOTATION in replacement_of(rig, domain, first)["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("field", "value", "attributes"),
    [
        ("artifacts", [ARTIFACT], ["artifacts"]),
        ("artifacts", [ARTIFACT | {"decompress": "zstd"}], ["artifacts", "decompress"]),
        ("artifacts", [IN_REGISTRY], ["artifacts", "registries"]),
        ("egress", {}, ["egress"]),
        ("cloudInit", {}, ["cloudInit"]),
    ],
)
def test_new_members_are_kept_off_agents_that_cannot_serve_a_field(rig, field, value, attributes):
    def selectors(template):
        listed = devices_of(template)["requests"][0]["exactly"].get("selectors", [])
        return [selector["cel"]["expression"] for selector in listed]

    start_controller(rig)
    domain = rig.domain(claimTemplate={"name": "lab"}, network={"subnet": "198.19.0.0/24"})
    first = template_of(rig, domain)
    _, claim = member(rig, domain, "a")
    assert selectors(first) == []

    rig.api.patch(DOMAINS, domain, {"spec": {field: value}})

    assert selectors(replacement_of(rig, domain, first)) == [
        f'"{attribute}" in device.attributes["dra.hypervisor"]' for attribute in attributes
    ]
    assert rig.api.get(CLAIMS, claim) == claim


@pytest.mark.parametrize("spec", [{}, {"network": {"subnet": "198.19.0.0/24"}}])
def test_only_the_taps_of_a_network_are_kept_to_nodes_that_can_encrypt(spec):
    tap = {"deviceClassName": "tap.dra.hypervisor"}
    either = [{"name": "tap", **tap}, {"name": "nic", "deviceClassName": "nic.example.com"}]
    requests = [
        {"name": "own", "exactly": tap | {"selectors": [SELECTOR]}},
        {"name": "either", "firstAvailable": either},
    ]
    asked = {"deviceClasses": ["dra.hypervisor", "tap.dra.hypervisor"], "requests": requests}

    *plain, last = devices_of(member_claim(asked, **spec).template("lab", "v1"))["requests"]

    wishes = [*(request["exactly"] for request in plain), *last["firstAvailable"]]
    added = [selector_for("wireguard")] if spec else []
    selectors = [wish.get("selectors", []) for wish in wishes]
    assert selectors == [[], [], added, [SELECTOR, *added], added, []]


def test_formed_outlasts_a_member_and_each_peer_has_its_own_readiness(rig, make_rig):
    rig.run()
    start_controller(rig)
    domain = rig.domain(size=2)
    first, claim = member(rig, domain, "a")
    here = rig.run_claim(claim).mounted("/run/domains/lab")
    assert not (here / "formed").exists()

    second, _ = member(rig, domain, "b")
    give_address(rig, first, "198.18.0.1")
    give_address(rig, second, "198.18.0.2")
    rig.api.patch(PODS, second, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})

    def readiness():
        return [peer["ready"] for peer in json.loads(read(here, "peers.json"))]

    wait_for("b to be ready", lambda: readiness() == [False, True] and (here / "ready").exists())
    assert (status(rig, domain)["readyMembers"], status(rig, domain)["formed"]) == (1, True)

    rig.api.patch(PODS, second, {"status": {"phase": "Succeeded"}})

    wait_for("b to leave", lambda: not (here / "ready").exists())
    assert ((here / "formed").exists(), status(rig, domain)["formed"]) == (True, True)
    other = make_rig(rig.api, rig.namespace)
    other.run()
    there = other.run_claim(other.domain_claim()).mounted("/run/domains/lab")
    assert ((there / "formed").exists(), (there / "ready").exists()) == (True, False)
