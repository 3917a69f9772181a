"""The guests of a Domain's members share one Ethernet segment, as members come and go."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra_driver.kube.resources import DOMAINS
from dra_driver.model.errors import DriverError
from dra_driver.testing.node import COMMAND, wait_for
from tests.network import wireguard_go
from tests.network.frames import Capture, mac
from tests.network.hosts import SERVER, Pod, arrives, reaches, received
from tests.network.members import MemberPod, Segment, wait_for_each_other, wait_for_peers
from tests.network.node import HookError, TapNode, bind_mount, containerd_annotations
from tests.network.wireguard_go import LINK
from tests.support import members


def broadcaster(guest):
    sender = guest.udp()
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    return sender


def received_bytes(pod, key):
    return int(pod.of_peers("transfer")[key].split()[0])


def assert_talk(first, second):
    for one, other in (first, second), (second, first):
        assert reaches(one.udp(), other.udp(other.address)) == one.address


def test_guests_reach_each_other_by_their_own_addresses_and_still_get_out(node, three):
    assert [guest.address for _, guest in three] == ["198.19.0.2", "198.19.0.3", "198.19.0.4"]
    for pod, guest in three:
        assert reaches(guest.udp(), node.network.udp(SERVER)) == pod.address
        for _, other in three:
            assert reaches(guest.udp(), other.udp(other.address)) == guest.address


def test_full_frames_broadcasts_and_multicast_cross_the_tunnel(three):
    (_, first), (_, second), (_, third) = three
    server = second.tcp_server(second.address)
    first.connect(*server.getsockname()).sendall(bytes(20_000))
    assert len(server.accept()[0].makefile("rb").read(20_000)) == 20_000

    listeners = [guest.udp(port=6000) for guest in (second, third)]
    for listener in listeners:
        group = socket.inet_aton("239.1.2.3") + bytes(4)
        listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group)
    for everyone in "198.19.0.255", "239.1.2.3":
        broadcaster(first).sendto(b"all", (everyone, 6000))
        assert [received(listener, b"all", 20) for listener in listeners] == [first.address] * 2


def test_traffic_with_the_gateway_and_arp_never_cross_the_tunnel(node, three):
    (pod, first), (_, second), _ = three
    first.ip("neigh flush all")
    pod.ip("neigh flush all")
    inside = Capture(pod, LINK)

    assert reaches(first.udp(), node.network.udp(SERVER))
    assert reaches(pod.udp(), first.udp(first.address))
    assert reaches(first.udp(), second.udp(second.address))

    [only] = inside.packets()
    assert mac(second.mac) + mac(first.mac) + b"\x08\x00" in only


def test_another_domain_with_the_same_subnet_is_another_segment(node, three):
    network = Segment(node)
    wait_for_each_other(*(others := [network.join(0), network.join(1)]))
    (_, stranger), (_, neighbour) = others
    listener = three[1][1].udp(port=6001)

    assert reaches(stranger.udp(), neighbour.udp(neighbour.address, 6001))

    assert not arrives(stranger.udp(), listener, three[1][1].address)
    assert not any(mac(stranger.mac) in frame for _, guest in three for frame in guest.frames)


def test_two_pods_can_be_members_of_the_same_two_domains(node):
    lan, wan = Segment(node), Segment(node, "198.19.1.0/24")
    pods, guests = [node.pod(MemberPod), node.pod(MemberPod)], {lan: [], wan: []}
    for network, name in (lan, "tap0"), (wan, "tap1"):
        for index, pod in enumerate(pods):
            guests[network].append(network.start(index, network.prepare(index, name=name), pod)[1])
        network.publish()

    def wait_for_addresses(count):
        for pod in pods:
            allowed = pod.of_peers
            wait_for("both", lambda of=allowed: str(of("allowed-ips")).count("/32") == count)
        wait_for_each_other(*zip(pods, guests[lan], strict=True))

    wait_for_addresses(2)
    assert_talk(*guests[lan])
    assert_talk(*guests[wan])

    node.rig.api.delete(DOMAINS, wan.domain)
    wait_for_addresses(1)
    assert_talk(*guests[lan])
    assert not arrives(guests[wan][0].udp(), guests[wan][1].udp(guests[wan][1].address))


@pytest.mark.parametrize("versions", [(6, 4), (6,)])
def test_members_connect_over_ipv6_with_no_byte_to_spare(node, versions):
    network = Segment(node)
    two = [network.start(n, network.prepare(n), versions=versions, mtu=1410) for n in range(2)]
    network.publish()
    wait_for_each_other(*two)
    (pod, first), (_, second) = two
    outside, listener, full = Capture(pod, "eth0"), second.udp(second.address), bytes(1280 - 28)

    first.udp().sendto(full, listener.getsockname())

    assert received(listener, full, 20) == first.address
    assert 1410 in map(len, outside.packets())


@pytest.mark.parametrize(("versions", "more"), [((4,), 110), ((4, 6), 110), ((6, 4), 130)])
def test_the_tunnel_must_fit_the_mtu_of_the_pods_primary_address(node, tmp_path, versions, more):
    network, pod = Segment(node), node.pod(MemberPod, versions=versions, mtu=1389)
    hosts = tmp_path / "hosts"
    hosts.write_text("::1 localhost\n" + "".join(f"{one}\tit\n" for one in pod.addresses))
    bundle = node.bundle(mounts=[bind_mount(hosts, "/etc/hosts")])

    with pytest.raises(HookError, match=rf"tunnel's {more} bytes .* at most {1389 - more}"):
        node.start_container(pod, network.prepare(0), bundle=bundle)


def test_only_the_pod_that_owns_a_members_claim_gets_its_tap(node):
    network = Segment(node)
    container = network.prepare(0)
    name, owner = network.members[0]["pod"], network.members[0]["podUID"]
    posing = containerd_annotations("ci", "other", "its-uid") | {"io.kubernetes.pod.uid": owner}

    with pytest.raises(HookError, match=f"makes pod {name} a member of a Domain"):
        node.start_container(node.pod(MemberPod), container, annotations=posing)

    own = containerd_annotations("ci", name, owner)
    node.start_container(node.pod(MemberPod), container, annotations=own)


def test_members_that_join_move_and_leave_are_followed_across_helpers(own_node):
    node = own_node
    network = Segment(node)
    (pod, guest), (staying_pod, staying) = network.join(0), network.join(2)
    container = network.prepare(1)
    first_sandbox, first_guest = network.start(1, container)
    network.publish()
    wait_for_each_other((pod, guest), (staying_pod, staying), (first_sandbox, first_guest))
    assert_talk(guest, first_guest)
    key = network.members[2]["publicKey"]
    for _ in range(5):
        assert_talk(guest, staying)
    before = received_bytes(pod, key)  # A peer that was made anew would start again from 0.

    new_sandbox, other = network.start(1, container)
    node.helper.stop(signal.SIGKILL)
    network.publish()
    node.run_helper()
    wait_for_each_other((pod, guest), (staying_pod, staying), (new_sandbox, other))
    assert_talk(guest, other)
    assert not arrives(first_guest.udp(), guest.udp(guest.address))
    assert received_bytes(pod, key) >= before
    assert network.members[1]["publicKey"] in json.dumps(network.claim_status(1))

    del network.members[1]
    network.publish()
    wait_for_peers(pod, staying_pod)
    assert not arrives(other.udp(), guest.udp(guest.address))
    assert other.mac not in pod.run("bridge", "fdb") + pod.ip("neigh")
    assert_talk(guest, staying)


def test_a_key_goes_from_the_helper_through_the_controller_to_the_other_members(own_node):
    node, rig = own_node, own_node.rig
    controller = members.start_controller(rig)
    wait_for("the controller", lambda: "watching" in controller.log, 300)
    domain, both = node.domain(network={"subnet": "198.19.0.0/24"}), []
    for name in "first", "second":
        owner, claim = members.member(rig, domain, name, {"net": "tap-0"})
        pod, container = node.pod(MemberPod), rig.run_claim(claim)
        node.start_container(pod, container)
        members.start(rig, owner, pod.address)
        both.append((pod, node.boot(pod, container)))

    wait_for_each_other(*both)

    assert_talk(both[0][1], both[1][1])
    private = pod.wg("show", LINK, "private-key").strip().encode()
    stored = b"".join(path.read_bytes() for path in rig.state.rglob("*") if path.is_file())
    assert pod.wg("show", LINK, "public-key").strip().encode() in stored
    assert private not in stored + json.dumps(members.status(rig, domain)).encode()


def test_a_full_domain_connects_and_its_broadcasts_are_bounded(node):
    network = Segment(node, "198.19.0.0/21")
    network.list_absent_members(range(1, 1023))
    (pod, first), (last_pod, last) = network.join(0), network.join(1023)
    for one in pod, last_pod:
        wait_for("all the peers", lambda one=one: len(one.of_peers("endpoints")) == 1023)
    assert_talk(first, last)
    # The kernel queues for each peer. wireguard-go has one queue of 500, which the copies would
    # fill, and the datagram that follows them would be lost.
    pod.ip(f"link set {LINK} txqueuelen {32 * 1023}")
    counting = "chain c { type filter hook postrouting priority 0; oif dra-wg counter; }"
    pod.run("nft", f"table ip copies {{ {counting}; }}")

    sender, started = broadcaster(first), time.monotonic()
    for _ in range(30):
        sender.sendto(b"all", ("198.19.7.255", 6000))
    assert_talk(first, last)

    copies = int(pod.run("nft", "list table ip copies").partition("packets")[2].split()[0])
    assert 1023 <= copies <= 2 * 1024 + 10 + 10_000 * (time.monotonic() - started)


def test_members_and_plain_taps_that_start_at_once_each_get_their_own_tap(node):
    network = Segment(node)
    containers = [network.prepare(index) for index in range(3)]
    containers += [node.rig.run_claim(node.claim()) for _ in range(3)]
    pods = [node.pod(MemberPod if number < 3 else Pod) for number in range(6)]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(node.start_container, pods, containers))

    for pod, container in zip(pods, containers, strict=True):
        assert reaches(node.boot(pod, container).udp(), node.network.udp(SERVER)) == pod.address
        assert ("dra.tunnels" in pod.rules()) == isinstance(pod, MemberPod)


def test_a_deleted_domains_segment_closes(node):
    network = Segment(node)
    (pod, guest), (other_pod, _) = network.join(0), network.join(1)
    wait_for_peers(pod, other_pod)

    node.rig.api.delete(DOMAINS, network.domain)

    wait_for_peers(pod)
    assert reaches(guest.udp(), node.network.udp(SERVER))


def test_the_helper_does_not_keep_an_ended_pods_namespace_alive(node):
    network = Segment(node)
    (pod, guest), (other_pod, _) = network.join(0), network.join(1)
    wait_for_peers(pod, other_pod)
    assert pod.link in node.network.links()

    guest.close()
    pod.close()

    wait_for("the namespace to end", lambda: pod.link not in node.network.links())


def test_a_node_without_wireguard_refuses_a_member_and_names_the_module(api, hook):
    if not wireguard_go.is_needed():
        pytest.skip("this kernel has WireGuard")
    node = TapNode(api, hook, program=COMMAND)
    try:
        with pytest.raises(DriverError, match="load the modules wireguard"):
            Segment(node).prepare(0)
        assert reaches(node.vm()[1].udp(), node.network.udp(SERVER))
    finally:
        node.close()
