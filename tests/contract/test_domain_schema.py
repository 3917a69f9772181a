"""What the API server lets into a Domain."""

import json
import secrets
import uuid

import pytest

from dra_driver.controller.status import status_entry
from dra_driver.domains.spec import checked_egress
from dra_driver.kube.objects.domain import Member, NodeDomain
from dra_driver.kube.objects.meta import decode
from dra_driver.kube.resources import DOMAINS
from dra_driver.kube.transport import ApiError
from tests.support.rig import uid

LIMIT = 256 * 1024
ARTIFACT = {"name": "rootfs", "url": "https://example.com/a?v=7", "sha256": "aB" * 32, "size": 9}
REQUEST = {"name": "tun", "exactly": {"deviceClassName": "tun.dra.hypervisor"}}
NETWORK = {"subnet": "198.19.0.0/24"}


def create(api, spec):
    metadata = {"namespace": "default", "name": f"lab-{secrets.token_hex(4)}"}
    domain = {"apiVersion": "dra.hypervisor/v1alpha1", "kind": "Domain", "metadata": metadata}
    return api.create(DOMAINS, domain | {"spec": spec})


def replace_spec(api, domain, spec):
    return api.call("PUT", api.path_of(DOMAINS, domain), domain | {"spec": spec})


def template(**fields):
    return {"claimTemplate": {"name": "a", **fields}}


def config(driver, kind):
    return {"opaque": {"driver": driver, "parameters": {"kind": kind, "ports": [{"port": 80}]}}}


def exactly(**fields):
    return template(requests=[{"name": "a", "exactly": {"deviceClassName": "a", **fields}}])


def allow(**rule):
    return {"egress": {"allow": [rule]}}


def longest_egress():
    name, ports = ".".join(["a" * 63] * 4)[2:], [{"port": 65535, "protocol": "UDP"}] * 8
    rules = [{"name": name, "ports": ports}] * 1024
    switches = {"enabled": True, "internet": False, "ownPod": True}
    return switches | {"allow": rules, "deny": ["255.255.255.255/32"] * 1024}


def keyed_members(name_length):
    address, key = "2001:db8f:ffff:ffff:ffff:ffff:ffff:ffff", f"{'A' * 43}="
    return tuple(
        Member(n, f"{n:0{name_length}}", str(uuid.uuid4()), "n" * name_length, address, False, key)
        for n in range(1024)
    )


@pytest.mark.parametrize(("egress", "name_length"), [(longest_egress(), 128), ({}, 253)])
def test_a_domain_at_every_limit_is_accepted(api, egress, name_length):
    """etcd has no room for both the longest egress and the longest names of pods and nodes."""
    settings = {f"{n:03}": "" for n in range(256)}
    files = {f".{n:0252}": "" for n in range(64)}
    settings["000"] = "x" * (LIMIT - 2 - sum(map(len, [*settings, *files])))
    artifacts = [ARTIFACT | {"name": f"{n:0253}", "size": 2**40} for n in range(32)]
    spec = {"settings": settings, "files": files, "size": 1024, "artifacts": artifacts}
    spec |= {"egress": egress, "cloudInit": {"userData": "é"}}

    created = create(api, spec)

    assert created["spec"] == spec
    members = [status_entry(member, uid(created)) for member in keyed_members(name_length)]
    print(
        len(json.dumps(members, separators=(",", ":"))),
        len(json.dumps(created, separators=(",", ":"))),
    )
    status = {"members": members}
    assert api.patch(DOMAINS, created, {"status": status})["status"] == status


@pytest.mark.parametrize(
    "spec",
    [
        {"egress": {}},
        {"egress": {"allow": [], "deny": ["10.0.0.1", " 0.0.0.0/0\n"]}},
        {"egress": longest_egress()},
        allow(name="*.PyPI.org.", ports=[{"port": 1}, {"port": 53, "protocol": "udp"}]),
        allow(name="_ldap._tcp.xn--bcher-kva.example "),
        allow(cidr="10.20.0.0/16", ports=[{"port": 1}] * 64),
    ],
)
def test_the_api_server_and_the_agent_take_the_same_egress(api, spec):
    created = create(api, spec)

    assert created["spec"] == spec
    assert checked_egress(decode(json.dumps(created).encode(), NodeDomain))


def test_a_claim_template_keeps_every_field_of_a_claim(api):
    selectors = [{"cel": {"expression": "true"}}]
    fields = {"deviceClassName": "a", "count": 2, "selectors": selectors}
    fields |= {"allocationMode": "ExactCount", "capacity": {"requests": {"memory": "1Gi"}}}
    fields |= {"tolerations": [{"key": "a", "operator": "Exists"}], "ofALaterVersion": [{"a": 1}]}
    spec = template(
        requests=[
            {"name": "one", "exactly": fields | {"adminAccess": False}},
            {"name": "two", "firstAvailable": [fields | {"name": "first"}]},
        ],
        constraints=[
            {"requests": ["one", "two"], "matchAttribute": "example.com/numa"},
            {"distinctAttribute": "example.com/port"},
        ],
        config=[config("dra.hypervisor", "TapConfig"), config("example.com", "DomainConfig")],
    )

    assert create(api, spec)["spec"] == spec


@pytest.mark.parametrize(
    ("spec", "rule"),
    [
        ({"files": {"a/b": ""}}, "a file name is"),
        ({"files": {".": ""}}, "a file name is"),
        ({"files": {"..data": ""}}, "a file name is"),
        ({"files": {"a\n": ""}}, "a file name is"),
        ({"files": {"a" * 254: ""}}, "a file name is"),
        ({"files": {str(n): "" for n in range(65)}}, "at most 64"),
        ({"settings": {str(n): "" for n in range(257)}}, "at most 256"),
        ({"settings": {"vcpus": 2}}, "must be of type string"),
        ({"settings": {"a": "x" * (LIMIT - 1)}, "files": {"b": ""}}, "256 KiB"),
        ({"files": {"a": "é" * (LIMIT // 2)}}, "256 KiB"),
        ({"files": {"a": ""}, "cloudInit": {"userData": "é" * (LIMIT // 2)}}, "256 KiB"),
        ({"cloudInit": {"userdata": "#cloud-config"}}, "unknown key: use userData"),
        ({"cloudInit": {"userData": {"users": []}}}, "must be of type string"),
        ({"size": 0}, "greater than or equal to 1"),
        ({"size": 1025}, "less than or equal to 1024"),
        ({"claimTemplate": {"name": "Not_A_Name"}}, "should match"),
        ({"network": {}}, "subnet: Required"),
        ({"network": {"subnet": "198.19.0.0"}}, "an IPv4 subnet"),
        ({"network": {"subnet": "198.19.0.0/31"}}, "an IPv4 subnet"),
        ({"network": {"subnet": "198.256.0.0/24"}}, "an IPv4 subnet"),
        ({"network": {"subnet": "fd00::/16"}}, "an IPv4 subnet"),
        ({"egress": {"intenet": False}}, "unknown key: use enabled, internet"),
        ({"egress": {"internet": False, "Deny": None}}, "unknown key: use enabled, internet"),
        ({"egress": {"internet": "no"}}, "must be of type boolean"),
        ({"egress": {"deny": ["10.0.0.0/33"]}}, "an IPv4 address or range"),
        ({"egress": {"deny": ["10.0.0.1"] * 1025}}, "at most 1024"),
        ({"egress": {"allow": [{"name": "a.b"}] * 1025}}, "at most 1024"),
        ({"egress": {"allow": [{"name": "a.b", "ports": [{"port": 1}] * 64}] * 129}}, "8,192"),
        (allow(), "either cidr or name"),
        (allow(cidr="10.0.0.1", name="a.b"), "either cidr or name"),
        (allow(cidr="fd00::/16"), "an IPv4 address or range"),
        (allow(name="db"), "a full host name"),
        (allow(name="10.0.0.1"), "an address goes in cidr"),
        (allow(name="https://pypi.org/"), "a full host name"),
        (allow(name="b\u00fccher.example"), "in ASCII"),
        (allow(name="a.b", port=443), "unknown key: use cidr, name and ports"),
        (allow(name="a.b", ports=[]), "at least 1"),
        (allow(name="a.b", ports=[443]), "must be of type object"),
        (allow(name="a.b", ports=[{"port": 1}] * 65), "at most 64"),
        (allow(name="a.b", ports=[{"port": 65536}]), "less than or equal to 65535"),
        (allow(name="a.b", ports=[{"port": 1, "protocol": "ICMP"}]), "should match"),
        (allow(name="a.b", ports=[{"port": 1, "proto": "UDP"}]), "use port and protocol"),
        ({"artifacts": [ARTIFACT, ARTIFACT]}, "Duplicate value"),
        ({"artifacts": [ARTIFACT | {"name": str(n)} for n in range(33)]}, "at most 32"),
        ({"artifacts": [ARTIFACT | {"name": "../a"}]}, "an artifact's name is"),
        ({"artifacts": [ARTIFACT | {"name": ".."}]}, "an artifact's name is"),
        ({"artifacts": [ARTIFACT | {"url": "file:///a"}]}, "http or https URL"),
        ({"artifacts": [ARTIFACT | {"url": "https://me:pw@example.com/a"}]}, "credentials belong"),
        ({"artifacts": [ARTIFACT | {"sha256": "ab"}]}, "should match"),
        ({"artifacts": [ARTIFACT | {"size": 0}]}, "greater than or equal to 1"),
        (template(requests=[REQUEST | {"name": "domain"}]), "choose another name"),
        (template(requests=[{"name": "a", "deviceClassName": "a"}]), "either exactly or"),
        (
            template(
                requests=[REQUEST | {"exactly": {"deviceClassName": "a", "adminAccess": True}}]
            ),
            "can't have adminAccess",
        ),
        (template(config=[config("dra.hypervisor", "DomainConfig")]), "the controller writes"),
        (exactly(selectors=[{"cel": {"expression": "true"}}] * 33), "at most 32"),
        (exactly(selectors=[{"cel": {"expression": "x" * 10_241}}]), "Too long"),
        (exactly(selectors=[{"cel": {"expression": "true", "x": 1}}]), "at most 1"),
        (exactly(selectors=[{"expression": "true"}]), "cel: Required"),
        (exactly(tolerations=[{"operator": "Exists"}] * 17), "at most 16"),
        (exactly(count="two"), "must be of type integer"),
        (template(constraints=[{"x": [{}] * 1000}]), "matchAttribute: Required"),
        (template(constraints=[{"matchAttribute": "a/b", "x": [{}]}]), "anyOf"),
        (template(constraints=[{"matchAttribute": "a/b", "requests": [], "x": 1}]), "at most 2"),
        (template(constraints=[{"matchAttribute": "a" * 318}]), "Too long"),
    ],
)
def test_a_domain_past_a_limit_is_refused(api, spec, rule):
    with pytest.raises(ApiError, match=rule):
        create(api, spec)


@pytest.mark.parametrize(
    ("before", "after", "field"),
    [
        (template(), template(name="b"), "claimTemplate.name"),
        (template(), {}, "claimTemplate.name"),
        (template(), None, "claimTemplate.name"),
        ({}, template(), "claimTemplate.name"),
        ({"network": NETWORK}, {"network": {"subnet": "198.19.1.0/24"}}, "network"),
        ({"network": NETWORK}, {}, "network"),
        ({}, {"network": NETWORK}, "network"),
    ],
)
def test_the_network_and_the_name_of_the_template_are_immutable(api, before, after, field):
    domain = create(api, before)

    with pytest.raises(ApiError, match=f"{field} is immutable"):
        replace_spec(api, domain, after)


def test_an_edit_cannot_bring_in_a_misspelt_key_of_egress(api):
    domain = create(api, {"egress": {"internet": True}})

    with pytest.raises(ApiError, match="unknown key"):
        api.patch(DOMAINS, domain, {"spec": {"egress": {"intenet": False}}})


def test_everything_else_can_be_edited(api):
    domain = create(api, {"network": NETWORK} | template(deviceClasses=["a"]))
    spec = {"network": NETWORK, "size": 2, "artifacts": [ARTIFACT]} | template(requests=[REQUEST])
    spec |= {"egress": {"internet": False}, "cloudInit": {}}

    assert replace_spec(api, domain, spec)["spec"] == spec
