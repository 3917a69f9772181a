"""Which templates the controller knows that every agent would refuse."""

from ipaddress import IPv4Network

import pytest

from dra_driver.controller.claim_checks import ClaimChecks
from dra_driver.model.errors import TenantError
from tests.support.rig import parameters
from tests.unit.test_domain_pools import member_claim

TAP, KVM, THEIRS = "tap.dra.hypervisor", "kvm.dra.hypervisor", "rng.example.com"
NVIDIAS = {"driver": "compute-domain.nvidia.com", "apiVersion": "resource.nvidia.com/v1beta1"}
NETWORK = IPv4Network("198.19.0.0/24")


def check(requests, configs, network=None):
    """A request is a class, the fields of `exactly`, or a list of alternative classes."""

    def request(name, wish):
        if isinstance(wish, list):
            options = [{"name": f"s{n}", "deviceClassName": one} for n, one in enumerate(wish)]
            return {"name": name, "firstAvailable": options}
        return {
            "name": name,
            "exactly": {"deviceClassName": wish} if isinstance(wish, str) else wish,
        }

    template = {"requests": [request(*pair) for pair in requests.items()], "config": configs}
    ClaimChecks().check(member_claim(template), network)


def config(kind, *requests, driver="dra.hypervisor", **fields):
    opaque = {"driver": driver, "parameters": parameters(kind, **fields)}
    return {"requests": list(requests), "opaque": opaque}


def tap(*requests, **fields):
    return config("TapConfig", *requests, **fields)


SECOND = {"name": "tap1", "subnet": "192.0.2.0/24"}
SSH = [{"port": 22}]
TWO_TAPS = {"a": TAP, "b": TAP}


@pytest.mark.parametrize(
    ("requests", "configs", "words"),
    [
        ({"a": TAP}, [tap(prots=[])], "did you mean ports"),
        ({"a": THEIRS}, [tap(subnet="192.0.2.9/24")], "write 192.0.2.0/24"),
        ({"a": KVM}, [config("HypervisorConfig", uid=-1)], "uid: -1"),
        (
            {},
            [config("ComputeDomainChannelConfig", **NVIDIAS)],
            "domainID",
        ),
        ({"a": TAP}, [tap(driver=TAP)], "write `driver: dra.hypervisor`"),
        ({"a": TAP}, [config("TapConfg")], "did you mean TapConfig"),
        ({"a": TAP, "b": THEIRS}, [config("RngConfig", "a")], '"RngConfig" is unknown'),
        ({"a": TAP, "b": KVM}, [tap("b")], 'does not apply to request "b"'),
        ({"a": [TAP, KVM]}, [tap("a/s1")], 'does not apply to request "a/s1"'),
        ({"a": [TAP, KVM]}, [tap("a")], 'does not apply to request "a/s1"'),
        ({}, [tap("domain")], 'does not apply to request "domain"'),
        ({"a": "domain.dra.hypervisor"}, [], "must name its Domain"),
        ({"a": {"deviceClassName": TAP, "count": 2}}, [], "asks for 2 taps"),
        (TWO_TAPS, [], "two taps are named tap0"),
        (TWO_TAPS, [tap("b", **SECOND), tap(name="all0")], "two taps are named all0"),
        (TWO_TAPS, [tap("b", name="tap1")], "own subnet"),
        (TWO_TAPS, [tap("a", subnet="192.0.2.0/25"), tap("b", **SECOND)], "overlaps"),
        (TWO_TAPS, [tap("a", ports=SSH), tap("b", ports=SSH, **SECOND)], "port 22/TCP"),
        ({"a": TAP, "b": [KVM, TAP]}, [], "two taps are named tap0"),
    ],
)
def test_a_template_that_no_node_can_serve_is_refused(requests, configs, words):
    with pytest.raises(TenantError, match=words):
        check(requests, configs)


@pytest.mark.parametrize(
    ("requests", "configs"),
    [
        ({"a": TAP, "b": KVM}, [tap(ports=SSH), config("HypervisorConfig", uid=1)]),
        ({"a": TAP, "b": KVM}, [tap("a", "b")]),
        (TWO_TAPS, [tap("b", **SECOND)]),
        ({"a": [TAP, TAP]}, []),
        ({"a": [TAP, KVM]}, [tap("a/s0")]),
        ({"a": THEIRS}, [config("RngConfig", anything=1)]),
        ({"a": THEIRS, "b": KVM}, [config("RngConfig", "a", "b")]),
        ({"a": THEIRS, "b": KVM}, [tap("a", "b")]),
        ({"a": {"deviceClassName": THEIRS, "count": 2}}, [tap("a")]),
        ({"a": TAP}, [tap(prots=[], driver="example.com", apiVersion="example.com/v1")]),
    ],
)
def test_a_template_that_some_node_may_serve_passes(requests, configs):
    check(requests, configs)


def test_the_first_tap_has_the_subnet_of_the_domains_network():
    check(TWO_TAPS, [tap("b", name="tap1")], NETWORK)
    check(TWO_TAPS, [tap("a", subnet=SECOND["subnet"]), tap("b", **SECOND)], NETWORK)

    with pytest.raises(TenantError, match="overlaps"):
        check(TWO_TAPS, [tap("b", name="tap1", subnet="198.19.0.128/25")], NETWORK)
