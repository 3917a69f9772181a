"""A tap's entry in its claim's status, and a key's way from the helper to the other members."""

import base64
import json
import secrets
import sys

import msgspec
import pytest

from dra_driver.domains.files import KEYS
from dra_driver.domains.members import MEMBER_LABEL, KeyedMember
from dra_driver.infra import files
from dra_driver.infra.state import DriverState
from dra_driver.kinds.tap.helper_files import HelperFiles, TapId
from dra_driver.kube.resources import CLAIMS, DOMAINS, PODS
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.members import (
    condition,
    give_address,
    member,
    reserve,
    start,
    start_controller,
    status,
)
from tests.support.rig import owned_by, parameters, uid
from tests.unit.test_controller import ENDLESS_PAUSE, read
from tests.unit.test_tap import for_request, listening_helper

NETWORK = {"subnet": "198.19.0.0/24"}
TAP = {"tap": "tap-0"}


@pytest.fixture
def taps(rig):
    rig.host.add_node("/dev/net/tun")
    with listening_helper(rig.kubelet.root):
        rig.run(kinds={"tap": {}})
        yield


def new_key():
    return base64.b64encode(secrets.token_bytes(32)).decode()


def make_sandbox(rig, claim, request="tap"):
    """Do what the helper does when it makes a member's tap, and return the key."""
    helper_files, key = HelperFiles(DriverState(rig.kubelet.root)), new_key()
    files.replace(helper_files.public_key(TapId(uid(claim), request)), key.encode())
    files.replace(helper_files.key_news, key.encode())
    return key


def entries(rig, claim):
    return rig.api.get(CLAIMS, claim).get("status", {}).get("devices", [])


def publish(rig, claim, key, driver="dra.hypervisor", device="tap-0"):
    entry = {"driver": driver, "pool": rig.name, "device": device, "data": {"publicKey": key}}
    rig.api.patch(CLAIMS, claim, {"status": {"devices": [entry]}})


def keys(rig, domain):
    return {one["pod"]: one.get("publicKey") for one in status(rig, domain).get("members", [])}


def wait_for_keys(rig, domain, **wanted):
    wait_for(f"keys {wanted}", lambda: keys(rig, domain) == wanted)


def helpers_list(rig, domain):
    path = DriverState(rig.kubelet.root).root / "domains" / uid(domain) / KEYS
    listed = msgspec.json.decode(path.read_bytes(), type=list[KeyedMember])
    return [(one.index, one.address, base64.b64encode(one.key).decode()) for one in listed]


def requests_for(server, claim, method):
    name = f"/resourceclaims/{claim['metadata']['name']}"
    return [r for r in server.requests if r.method == method and name in r.path]


def test_taps_are_published_beside_another_drivers_entry_and_go_at_unprepare(rig, taps):
    card = {"driver": "nic.example.com", "pool": rig.name, "device": "tap-0"}
    second = for_request("b", name="lan", subnet="10.9.0.0/30")
    claim = rig.claim({"a": "tap-0", "b": "tap-1", "card": [card]}, second)
    rig.api.patch(CLAIMS, claim, {"status": {"devices": [card | {"data": {"speed": 10}}]}})
    [theirs] = entries(rig, claim)

    rig.prepare(claim)

    wait_for("both taps", lambda: len(entries(rig, claim)) == 3)
    first, *ours = entries(rig, claim)
    assert first == theirs
    assert [(one["device"], one.get("data"), *one["networkData"].values()) for one in ours] == [
        ("tap-0", None, "tap0", ["203.0.113.2/24"], "06:00:cb:00:71:02"),
        ("tap-1", None, "lan", ["10.9.0.2/30"], "06:00:0a:09:00:02"),
    ]
    rig.unprepare(claim)
    wait_for("ours to go", lambda: entries(rig, claim) == [theirs])
    rig.prepare(claim)
    wait_for("them to come back", lambda: len(entries(rig, claim)) == 3)
    rig.api.patch(CLAIMS, claim, {"status": {"allocation": None}})
    assert entries(rig, claim) == []


def test_each_sandboxs_key_reaches_the_helpers_list_and_no_file_of_a_pod(rig, taps):
    start_controller(rig)
    domain = rig.domain(network=NETWORK)
    pod, claim = member(rig, domain, "a", TAP)
    directory = rig.run_claim(claim).mounted("/run/domains/lab")
    give_address(rig, member(rig, domain, "no-tap")[0], "192.0.2.9")
    addresses = [{"ip": "2001:db8::a"}, {"ip": "192.0.2.1"}]
    rig.api.patch(PODS, pod, {"status": {"podIP": "2001:db8::a", "podIPs": addresses}})

    for restart in (lambda: None, lambda: (rig.stop(), rig.run()), lambda: None):
        restart()
        key = make_sandbox(rig, claim)
        wanted = [(0, "2001:db8::a", key)]
        wait_for("the key", lambda wanted=wanted: helpers_list(rig, domain) == wanted)
    rig.reload(kinds={"tap": {"slots": 3}})
    key = make_sandbox(rig, claim)
    wait_for_keys(rig, domain, **{"a": key, "no-tap": None})

    assert [one["data"] for one in entries(rig, claim)] == [{"publicKey": key}]
    wait_for("its name", lambda: "2001:db8::a a member-0.lab\n" in read(directory, "hosts"))
    assert "publicKey" not in json.loads(read(directory, "peers.json"))[0]
    assert not (directory / KEYS).exists()
    rig.api.delete(PODS, pod)
    wait_for("it to be shut out", lambda: helpers_list(rig, domain) == [])


def test_the_helpers_list_leaves_out_a_member_with_a_bad_key_or_address(rig):
    rig.run()
    domain, key = rig.domain(network=NETWORK), new_key()
    listed = [("192.0.2.1", key), ("", key), ("192.0.2", key), ("192.0.2.4", key[:40])]
    members = [
        {"index": index, "pod": f"p{index}", "address": address, "publicKey": text}
        for index, (address, text) in enumerate(listed)
    ]
    rig.api.patch(DOMAINS, domain, {"status": {"members": members}})

    rig.prepare(rig.domain_claim())

    assert helpers_list(rig, domain) == [(0, "192.0.2.1", key)]


def test_prepare_does_not_wait_for_the_entry_and_a_restart_writes_nothing(rig, server, taps):
    start_controller(rig)
    claim = member(rig, rig.domain(network=NETWORK), "a", TAP)[1]
    server.requests.clear()
    server.intercept = lambda r: (
        Reply(503, {}) if r in requests_for(server, claim, "PATCH") else None
    )

    rig.prepare(claim)

    wait_for("a second try", lambda: len(requests_for(server, claim, "PATCH")) > 1)
    server.intercept = lambda request: None
    make_sandbox(rig, claim)
    wait_for("the entry", lambda: any("data" in one for one in entries(rig, claim)))
    rig.stop()
    server.requests.clear()
    rig.run()
    wait_for("a look at the claim", lambda: requests_for(server, claim, "GET"))
    later = rig.claim({"tap": "tap-1"})
    rig.prepare(later)
    wait_for("a later entry", lambda: entries(rig, later))
    assert requests_for(server, claim, "PATCH") == []


def test_a_claim_that_takes_the_name_during_the_write_gets_no_entry(rig, server, taps):
    claim, replaced = rig.claim(TAP), []

    def replace_it(request):
        if isinstance(request.body, list) and not replaced:
            rig.api.delete(CLAIMS, claim)
            replaced.append(rig.claim(TAP, name=claim["metadata"]["name"]))
            server.requests.clear()

    server.intercept = replace_it
    rig.prepare(claim)

    wait_for("another look", lambda: replaced and requests_for(server, claim, "GET"))
    assert entries(rig, claim) == []


def test_a_cluster_that_drops_the_entry_is_not_asked_again_and_again(rig, server, taps):
    server.device_status = False
    start_controller(rig)
    claim = member(rig, rig.domain(network=NETWORK), "a", TAP)[1]
    server.requests.clear()
    rig.prepare(claim)
    wait_for("the first write", lambda: requests_for(server, claim, "PATCH"))

    for count in (1, 2):
        make_sandbox(rig, claim)
        rig.agent.wait_for_log("turn on the feature gate DRAResourceClaimDeviceStatus", count)

    assert len(requests_for(server, claim, "PATCH")) == 3


def test_a_key_counts_only_from_our_entry_in_a_claim_that_its_pod_alone_uses(rig):
    domain, key = rig.domain(network=NETWORK), new_key()
    pod, claim = member(rig, domain, "a", TAP)
    other, own = member(rig, domain, "b", TAP)
    card = {"driver": "nic.example.com", "device": "card"}
    third, with_card = member(rig, domain, "c", {"card": [card]})
    for number, one in enumerate((pod, other, third), 1):
        give_address(rig, one, f"192.0.2.{number}")
    publish(rig, claim, key)
    publish(rig, own, "not a key")
    publish(rig, with_card, new_key(), **card)
    start_controller(rig)
    wait_for_keys(rig, domain, a=key, b=None, c=None)

    for victim in (pod, third):
        metadata = {"labels": {MEMBER_LABEL: "lab"}, "ownerReferences": owned_by(victim)}
        forged = rig.claim(TAP, parameters("DomainConfig", domain="lab"), **metadata)
        publish(rig, reserve(rig, forged, other), new_key())
    publish(rig, reserve(rig, claim, pod, other), new_key())
    publish(rig, own, later := new_key())

    wait_for_keys(rig, domain, a=key, b=later, c=None)


def test_the_status_names_running_members_whose_taps_have_no_key(rig):
    start_controller(rig)
    domain = rig.domain(network=NETWORK)
    pod, claim = member(rig, domain, "a", TAP)
    give_address(rig, member(rig, domain, "starting", TAP)[0], "192.0.2.2")
    start(rig, member(rig, domain, "no-tap")[0], "192.0.2.3")
    start(rig, pod, "192.0.2.1")

    def message():
        return condition(rig, domain, "Ready").get("message", "")

    wait_for("the note", lambda: "the taps of a have no key" in message())
    assert "feature gate DRAResourceClaimDeviceStatus" in message()
    publish(rig, claim, new_key())
    wait_for("it to go", lambda: "no key" not in message())


def test_the_last_key_does_not_wait_for_the_pause_after_a_write(rig):
    domain, key = rig.domain(network=NETWORK), new_key()
    pod, claim = member(rig, domain, "a", TAP)
    give_address(rig, pod, "192.0.2.1")
    rig.program = [sys.executable, "-c", ENDLESS_PAUSE]
    start_controller(rig)
    wait_for_keys(rig, domain, a=None)

    publish(rig, claim, key)

    wait_for_keys(rig, domain, a=key)


def test_a_replacement_inherits_the_index_and_not_the_key(rig):
    start_controller(rig)
    domain, key = rig.domain(network=NETWORK), new_key()
    pod, claim = member(rig, domain, "a", TAP)
    give_address(rig, pod, "192.0.2.1")
    publish(rig, claim, key)
    wait_for_keys(rig, domain, a=key)

    rig.api.delete(PODS, pod)
    give_address(rig, member(rig, domain, "a", TAP)[0], "192.0.2.2")

    def moved():
        return [one for one in status(rig, domain)["members"] if one["address"] == "192.0.2.2"]

    assert "publicKey" not in wait_for("the replacement", moved)[0]
