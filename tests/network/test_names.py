"""Names in `allow`, a Domain's `egress`, and how a pod learns what is in force and was refused."""

import json
import random
import signal
from contextlib import closing, suppress

import dns.edns
import dns.message
import dns.name
import pytest

from dra_driver.kube.resources import DOMAINS, NODES
from dra_driver.testing.node import wait_for
from tests.network.hosts import (
    NODE_ADDRESS,
    OTHER_SERVER,
    PRIVATE_SERVER,
    RESOLVER,
    SERVER,
    arrives,
    connects,
    reaches,
)
from tests.network.name_server import NameServer, ask, resolve
from tests.network.test_egress import ANYWHERE, reachable, verdict_on
from tests.support.rig import parameters

WEB = "web.ci.svc.cluster.local"


def only(*names):
    return {"internet": False, "allow": [{"name": name} for name in names]}


def elements(pod, name="named-0"):
    [_, listed] = json.loads(pod.run("nft", "-j", "list", "set", "ip", "dra-tap0", name))[
        "nftables"
    ]
    return {one["elem"]["val"]: one["elem"]["timeout"] for one in listed["set"].get("elem", [])}


def shown(container, name):
    return json.loads((container.mounted("/run/taps/tap0") / name).read_text())


def talk(node, guest, address):
    """Return both ends of a new connection."""
    with node.network.tcp_server(address) as server:
        client, (served, _) = guest.connect(*server.getsockname()), server.accept()
    served.settimeout(20)
    return client, served


def is_open(ends):
    client, served = ends
    with_reply = client.dup()
    client.send(b"a")
    try:
        served.send(b"b")
        return with_reply.recv(1) == b"b" and served.recv(1) == b"a"
    except ConnectionError:
        return False
    finally:
        with_reply.close()


class Sandbox:
    """A guest whose claim has a tap and these Domains."""

    def __init__(self, node, *specs, **config):
        self._rig = rig = node.rig
        self.domains = [node.domain(**spec) for spec in specs]
        requests, configs = {"net": "tap-0"}, [parameters("TapConfig", **config)]
        for number, domain in enumerate(self.domains):
            requests[f"slot{number}"] = f"domain-{number}"
            named = parameters("DomainConfig", domain=domain["metadata"]["name"])
            opaque = {"driver": "dra.hypervisor", "parameters": named}
            configs.append({"source": "FromClaim", "requests": [f"slot{number}"], "opaque": opaque})
        self.pod, self.container = node.pod(), rig.run_claim(rig.claim(requests, *configs))
        node.start_container(self.pod, self.container)
        self.guest = node.boot(self.pod, self.container)

    def edit(self, egress, *, wait=True):
        self._rig.api.patch(DOMAINS, self.domains[0], {"spec": {"egress": egress}})
        if wait:
            self.wait_until_in_force()

    def wait_until_in_force(self):
        metadata = self._rig.api.patch(DOMAINS, self.domains[0], {})["metadata"]
        wait_for(
            "the edit",
            lambda: (
                shown(self.container, "egress.json")["domains"][metadata["name"]]
                == metadata["generation"]
            ),
        )


def test_a_name_opens_its_addresses_before_the_guest_has_them_and_only_for_that_guest(node, zone):
    zone.records |= {"pypi.org": "edge.cdn.example", "edge.cdn.example": [SERVER]}
    (_, guest), (_, other) = (node.vm(egress=only("PyPI.org.")) for _ in range(2))
    assert reachable(node, guest) == set()

    assert resolve(guest, "pYpi.ORG") == [SERVER]

    assert (reachable(node, guest), reachable(node, other)) == ({SERVER}, set())
    assert resolve(other, "edge.cdn.example") == "NXDOMAIN"
    zone.records["edge.cdn.example"] = [OTHER_SERVER]
    assert resolve(guest, "edge.cdn.example") == [OTHER_SERVER], "as systemd-resolved asks"
    assert reachable(node, guest) == {SERVER, OTHER_SERVER}


@pytest.mark.parametrize("tcp", [False, True])
def test_without_the_internet_no_unlisted_name_leaves_the_pod(node, zone, tcp):
    unlisted = (
        "pypi.org",
        "notpypi.org",
        "a.pypi.org.evil.example",
        r"evil\.pypi.org",
        "x.db.example",
    )
    listed = "a.pypi.org", "a.b.pypi.org", "db.example"
    zone.records |= {name: [SERVER] for name in unlisted + listed}
    _, guest = node.vm(egress=only("*.pypi.org", "db.example", "*.svc.cluster.local"))

    for server in (guest.gateway, RESOLVER):
        assert {resolve(guest, name, server, tcp=tcp) for name in unlisted} == {"NXDOMAIN"}

    assert (zone.asked, reachable(node, guest)) == ([], set())
    assert [resolve(guest, name, tcp=tcp) for name in listed] == [[SERVER]] * 3


def test_a_query_for_a_listed_name_carries_nothing_else_out(node, zone):
    zone.records["db.example"] = [SERVER]
    _, guest = node.vm(egress=only("db.example"))
    query = dns.message.make_query(
        "dB.ExAmple", "A", options=[dns.edns.GenericOption(65001, b"key")]
    )

    response = ask(guest, query)

    assert response.question[0].name.labels[0] == b"dB"
    assert (zone.asked, zone.queries[0].options) == (["db.example"], ())


def test_a_listed_service_is_found_by_its_short_names(node, zone):
    zone.records[WEB] = [PRIVATE_SERVER]
    _, guest = node.vm(egress=only(WEB))

    assert resolve(guest, "web.ci") == resolve(guest, "web") == [PRIVATE_SERVER]
    assert (set(zone.asked), reachable(node, guest)) == ({WEB}, {PRIVATE_SERVER})


def test_a_name_with_ports_opens_only_those(node, zone):
    zone.records["db.example"] = [SERVER]
    allow = [
        {"name": "db.example", "ports": [{"port": 5432}]},
        {"name": "*.example", "ports": [{"port": 7000, "protocol": "UDP"}]},
    ]
    _, guest = node.vm(egress={"internet": False, "allow": allow})

    resolve(guest, "db.example")

    assert [connects(guest, node.network, SERVER, port) for port in (5432, 7000)] == [True, False]
    assert reaches(guest.udp(), node.network.udp(SERVER, 7000))
    assert not arrives(guest.udp(), node.network.udp(SERVER, 5432))


@pytest.mark.parametrize(
    ("rule", "name", "expected"),
    [
        ("*.corp.example", "db.corp.example", {SERVER}),
        ("db.corp.example", "db.corp.example", {SERVER, PRIVATE_SERVER}),
        ("*.svc.cluster.local", WEB, {SERVER, NODE_ADDRESS, "192.0.2.90"}),
        (WEB, WEB, {SERVER, PRIVATE_SERVER, NODE_ADDRESS, "192.0.2.90"}),
    ],
)
def test_what_a_name_may_open_depends_on_who_controls_it(node, zone, rule, name, expected):
    node.network.ip("addr replace 192.0.2.90/32 dev lo")
    status = {"addresses": [{"type": "ExternalIP", "address": "192.0.2.90"}]}
    node.rig.api.patch(NODES, node.rig.node_object, {"status": status})
    known = node.rig.state / "tap/cluster-addresses/node"
    wait_for("the node's address", lambda: known.exists() and "192.0.2.90" in known.read_text())
    addresses = SERVER, OTHER_SERVER, PRIVATE_SERVER, NODE_ADDRESS, "192.0.2.90"
    zone.records |= {name: "other.ci.svc.cluster.local", "other.ci.svc.cluster.local": [*addresses]}
    _, guest = node.vm(egress=only(rule) | {"deny": [OTHER_SERVER]})

    assert sorted(resolve(guest, name)) == sorted(addresses)

    assert reachable(node, guest, addresses) == expected


def test_the_rules_close_metadata_addresses_before_they_look_at_names(node):
    pod, _ = node.vm(egress=only("metadata.example"))

    rules = pod.run("nft", "list", "chain", "ip", "dra-tap0", "policy-0")

    assert verdict_on(pod, "169.254.169.254") == "refuse"
    assert rules.index("link-local and metadata") < rules.index("@named-0")


def test_an_address_is_open_for_its_records_lifetime_within_bounds(node, zone):
    zone.records["db.example"] = [SERVER]
    pod, guest = node.vm(egress=only("db.example"))

    for ttl, seconds in ((0, 35), (600, 605), (1, 605), (86400, 3605)):
        zone.ttl = ttl
        assert ask(guest, "db.example").answer[0].ttl == min(ttl, 3600)
        assert elements(pod) == {SERVER: pytest.approx(seconds, abs=1)}

    ends = talk(node, guest, SERVER)
    # The helper's next update would restore the address, since its answer has an hour left.
    node.helper.process.send_signal(signal.SIGSTOP)
    try:
        pod.run("nft", "flush set ip dra-tap0 named-0")  # as the kernel does in the end
        assert (reachable(node, guest), is_open(ends)) == (set(), True)
    finally:
        node.helper.process.send_signal(signal.SIGCONT)


def test_a_guest_that_learns_too_many_addresses_loses_the_oldest(node, zone):
    pod, guest = node.vm(egress=only("*.example"))
    zone.records |= {"first.example": [SERVER], "last.example": [OTHER_SERVER]}
    zone.records |= {f"{n}.example": [f"11.0.{n}.{m}" for m in range(250)] for n in range(9)}

    for name in ("first", *range(9), "last"):
        resolve(guest, f"{name}.example", tcp=True)

    assert (len(elements(pod)), reachable(node, guest)) == (2048, {OTHER_SERVER})


def test_a_domains_egress_replaces_the_admins_default_and_all_that_are_stated_must_agree(node):
    wide, narrow = (
        {"egress": {"allow": ANYWHERE}},
        {"egress": {"allow": ANYWHERE, "deny": [SERVER]}},
    )
    cases = [
        (Sandbox(node, {}), {SERVER, OTHER_SERVER}),
        (Sandbox(node, wide, {}), {SERVER, OTHER_SERVER, PRIVATE_SERVER}),
        (Sandbox(node, wide, narrow), {OTHER_SERVER, PRIVATE_SERVER}),
        (Sandbox(node, narrow, egress={}), {OTHER_SERVER}),
    ]

    for sandbox, expected in cases:
        assert reachable(node, sandbox.guest) == expected
    assert shown(cases[0][0].container, "egress.json")["generation"] == 1


def test_a_name_must_pass_every_egress_that_is_stated(node, zone):
    zone.records |= {"a.example": [SERVER], "b.example": [OTHER_SERVER]}
    guest = Sandbox(node, {"egress": only("a.example")}, egress=only("*.example")).guest

    assert [resolve(guest, name) for name in ("a.example", "b.example")] == [[SERVER], "NXDOMAIN"]
    assert reachable(node, guest) == {SERVER}


def test_an_edit_ends_the_connections_that_it_no_longer_allows_and_no_others(node, zone):
    zone.records |= {"kept.example": [SERVER], "gone.example": [OTHER_SERVER]}
    sandbox = Sandbox(node, {}, ports=[{"port": 80}])
    guest = sandbox.guest
    for name in zone.records:
        resolve(guest, name)
    kept, gone = talk(node, guest, SERVER), talk(node, guest, OTHER_SERVER)
    client, stream = guest.udp(), node.network.udp(OTHER_SERVER)
    assert reaches(client, stream)
    server = guest.tcp_server(port=80)
    inbound = node.network.connect(sandbox.pod.address, 80), server.accept()[0]

    sandbox.edit(only("kept.example"))

    assert not arrives(stream, client, sandbox.pod.address), "even if only the server sends"
    assert [is_open(ends) for ends in (kept, gone, inbound)] == [True, False, True]
    assert (reachable(node, guest), resolve(guest, "gone.example")) == ({SERVER}, "NXDOMAIN")

    sandbox.edit({"enabled": False})

    assert [is_open(ends) for ends in (kept, inbound)] == [False, True]

    sandbox.edit(None)

    assert reachable(node, guest) == {SERVER, OTHER_SERVER}


def test_a_connection_outlasts_an_edit_exactly_if_a_new_one_could_be_made(node):
    """Python judges the one, and the kernel the other."""
    sandbox, choices = Sandbox(node, {}), random.Random(0)
    pod, guest = sandbox.pod, sandbox.guest
    hosts = dict.fromkeys((SERVER, OTHER_SERVER, PRIVATE_SERVER, NODE_ADDRESS), node.network)
    hosts |= dict.fromkeys((pod.address, guest.gateway), pod)
    servers = [host.tcp_server(one, port) for one, host in hosts.items() for port in (8001, 8002)]
    ranges = [*hosts, "192.0.2.0/24", "198.18.0.0/15", "0.0.0.0/0"]

    def connect(server):
        with suppress(ConnectionRefusedError):
            return guest.connect(*server.getsockname()), server.accept()[0]

    outcomes = set()
    for _ in range(8):
        sandbox.edit({"enabled": True, "allow": ANYWHERE, "deny": [], "ownPod": True})
        before = list(map(connect, servers))
        ports = [{}, {"ports": [{"port": 8001}]}]
        egress = {key: choices.random() < 0.7 for key in ("enabled", "internet", "ownPod")}
        egress["allow"] = [
            {"cidr": one} | choices.choice(ports) for one in choices.sample(ranges, 2)
        ]
        egress["deny"] = choices.sample(ranges[:-1], 1)
        sandbox.edit(egress)

        survivors = list(map(is_open, before))
        assert survivors == [bool(connect(server)) for server in servers], egress
        outcomes.add(tuple(survivors))
    assert len(outcomes) > 4
    for server in servers:
        server.close()


def test_an_invalid_edit_and_a_deleted_domain_leave_the_last_rules(node):
    sandbox = Sandbox(node, {"egress": {"deny": [SERVER]}})
    before = shown(sandbox.container, "egress.json")

    sandbox.edit({"deny": ["10.0.0.5/8"]}, wait=False)
    node.rig.agent.wait_for_log("keep the last valid egress")
    node.rig.api.delete(DOMAINS, sandbox.domains[0])

    pod = node.pod()
    node.start_container(pod, sandbox.container)
    for guest in (sandbox.guest, node.boot(pod, sandbox.container)):
        assert reachable(node, guest) == {OTHER_SERVER}
    assert shown(sandbox.container, "egress.json") == before


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_next_helper_keeps_what_names_opened_and_applies_the_edit_it_missed(own_node, how):
    node = own_node
    sandbox = Sandbox(node, {"egress": only("kept.example", "gone.example")})
    guest = sandbox.guest
    with closing(NameServer(node.network)) as zone:
        zone.records |= {"kept.example": [SERVER], "gone.example": [OTHER_SERVER]}
        for name in zone.records:
            resolve(guest, name)
    kept, gone = talk(node, guest, SERVER), talk(node, guest, OTHER_SERVER)
    if how == signal.SIGKILL:
        [note] = node.rig.state.glob("claims/*/_taps/.running/*")
        wait_for("the note", lambda: "gone.example" in note.read_text())
    node.helper.stop(how)
    sandbox.edit(only("kept.example"), wait=False)
    assert (is_open(kept), is_open(gone)) == (True, True)
    assert shown(sandbox.container, "egress.json")["generation"] == 1

    node.start_helper()
    sandbox.wait_until_in_force()

    assert (is_open(kept), is_open(gone), reachable(node, guest)) == (True, False, {SERVER})


def test_the_pod_learns_what_was_refused_and_the_open_port_only_counts(node, zone):
    zone.records["db.example"] = [SERVER]
    rule = {"name": "db.example", "ports": [{"port": 5432}]}
    sandbox = Sandbox(node, egress={"internet": False, "allow": [rule, {"name": WEB}]})
    guest, container = sandbox.guest, sandbox.container
    assert shown(container, "refused.json")["last"] is None

    for name in ("db.example", r"Secret\010.example", "web.ci"):
        resolve(guest, name)
    assert not connects(guest, node.network, OTHER_SERVER, 22)
    wait_for("the first", lambda: shown(container, "refused.json")["connections"] == 1)
    assert not connects(guest, node.network, SERVER, 443)
    guest.udp().sendto(bytes(1200), (SERVER, 9))
    guest.udp().sendto(b"LLMNR", ("224.0.0.252", 5355))

    wait_for("the others", lambda: shown(container, "refused.json")["connections"] == 3)
    refused = shown(container, "refused.json")
    del refused["last"]["time"]
    assert refused["last"] == {
        "address": SERVER,
        "name": "db.example",
        "protocol": "UDP",
        "port": 9,
    }
    assert refused["names"] == ["secret?.example"]
    counted = f'dra_driver_tap_refused_connections_total{{tap="{refused["tap"]}"}} 3.0'
    page = wait_for(
        "the metrics", lambda: counted in (text := node.rig.http("/metrics")[1]) and text
    )
    series = f'dra_driver_tap_bytes_total{{direction="sent",tap="{refused["tap"]}"}} '
    assert 1200 < float(page.partition(series)[2].split()[0]) < 3000
    assert not any(word in page for word in (node.rig.namespace, "example", SERVER))
