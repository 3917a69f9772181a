"""The guests of a Domain's members share one Ethernet segment, and nobody else does."""

import os
import signal
import socket
import struct

import pytest

from dra_driver.kube.resources import DOMAINS
from dra_driver.testing.node import wait_for
from tests.network.hosts import SERVER, arrives, reaches, received
from tests.network.node import HookError, wait_for_peers

TUNNEL_PORT = 4797


def mac(text):
    return bytes.fromhex(text.replace(":", ""))


def udp_frame(source_mac, source, guest, port, mark):
    header = struct.pack("!BBHIBB", 0x45, 0, 28 + len(mark), 0, 64, socket.IPPROTO_UDP)
    addresses = socket.inet_aton(source) + socket.inet_aton(guest.address)
    total = sum(struct.unpack("!9H", header + addresses))
    checksum = ~(total % 0xFFFF) & 0xFFFF
    packet = header + checksum.to_bytes(2) + addresses
    packet += struct.pack("!HHHH", 9, port, 8 + len(mark), 0) + mark
    return mac(guest.mac) + mac(source_mac) + b"\x08\x00" + packet


def arp_frame(source_mac, claimed_mac, claimed_address, mark):
    sender = mac(claimed_mac) + socket.inet_aton(claimed_address)
    arp = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 2) + sender + bytes(10)
    return b"\xff" * 6 + mac(source_mac) + b"\x08\x06" + arp + mark


def send_into_tunnel(sender, pod, frame):
    [tunnel] = [link for name, link in pod.links().items() if name.startswith("dra-vx")]
    header = struct.pack("!II", 1 << 27, tunnel["linkinfo"]["info_data"]["id"] << 8)
    sender.udp().sendto(header + frame, (pod.address, TUNNEL_PORT))


@pytest.fixture(scope="module")
def three(node):
    network = node.segment()
    members = [network.join(index) for index in range(3)]
    for pod, _ in members:
        wait_for_peers(pod, *(other for other, _ in members if other is not pod))
    return members


def test_guests_reach_each_other_by_their_own_addresses_and_still_get_out(node, three):
    assert [guest.address for _, guest in three] == ["198.19.0.2", "198.19.0.3", "198.19.0.4"]
    for pod, guest in three:
        assert reaches(guest.udp(), node.network.udp(SERVER)) == pod.address
        for _, other in three:
            assert reaches(guest.udp(), other.udp(other.address)) == guest.address


def test_full_frames_and_broadcasts_cross_the_tunnel(three):
    (_, first), (_, second), (_, third) = three
    server = second.tcp_server(second.address)
    first.connect(*server.getsockname()).sendall(bytes(20_000))
    assert len(server.accept()[0].makefile("rb").read(20_000)) == 20_000

    sender, listeners = first.udp(), [guest.udp(port=6000) for guest in (second, third)]
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    sender.sendto(b"all", ("198.19.0.255", 6000))
    assert [received(listener, b"all", 20) for listener in listeners] == [first.address] * 2


def test_traffic_with_the_gateway_never_crosses_the_tunnel(node, three):
    (pod, first), (_, second), _ = three
    first.ip("neigh flush all")
    pod.ip("neigh flush all")
    second.frames.clear()

    assert reaches(first.udp(), node.network.udp(SERVER))
    assert reaches(pod.udp(), first.udp(first.address))
    assert reaches(first.udp(), second.udp(second.address))

    from_first = [frame for frame in second.frames if socket.inet_aton(first.address) in frame]
    assert from_first
    assert not any(socket.inet_aton(first.gateway) in frame for frame in from_first)


def test_a_frame_is_accepted_only_with_the_mac_and_address_of_the_member_that_sent_it(node, three):
    (first_pod, first), (second_pod, second), (_, third) = three
    listener = second.udp(second.address)

    def accepted(sender, source_mac, source, within=0.3):
        mark = os.urandom(8)
        frame = udp_frame(source_mac, source, second, listener.getsockname()[1], mark)
        send_into_tunnel(sender, second_pod, frame)
        return received(listener, mark, within)

    assert accepted(first_pod, first.mac, first.address, within=20)
    assert not accepted(first_pod, third.mac, first.address)
    assert not accepted(first_pod, first.mac, third.address)
    assert not accepted(first_pod, third.mac, third.address)
    assert not accepted(node.pod(), first.mac, first.address), "a pod that is no member"


def test_a_member_cannot_claim_anothers_address_by_arp(three):
    (first_pod, first), (second_pod, second), (_, third) = three
    forged = [
        arp_frame(first.mac, first.mac, third.address, b"forged"),
        arp_frame(first.mac, first.mac, first.gateway, b"forged"),
        arp_frame(first.mac, third.mac, first.address, b"forged"),
        arp_frame(third.mac, third.mac, third.address, b"forged"),
    ]
    for frame in forged:
        os.write(first.tap, frame)
        send_into_tunnel(first_pod, second_pod, frame)
    os.write(first.tap, arp_frame(first.mac, first.mac, first.address, b"honest"))

    wait_for("the honest frame", lambda: any(b"honest" in frame for frame in second.frames))
    assert not any(b"forged" in frame for frame in second.frames)


def test_a_frame_from_the_tunnel_goes_to_the_tap_and_never_to_the_pod(three):
    (first_pod, first), (second_pod, second), _ = three
    listener = second_pod.udp()
    gateway = type("Gateway", (), {"mac": "06:00:c6:13:00:01", "address": second.gateway})

    frame = udp_frame(first.mac, first.address, gateway, listener.getsockname()[1], b"gateway")
    send_into_tunnel(first_pod, second_pod, frame)

    wait_for("the frame at the tap", lambda: frame in second.frames)
    assert not received(listener, b"gateway")


def test_another_domain_with_the_same_subnet_is_another_segment(node, three):
    network = node.segment()
    (pod, stranger), (other_pod, neighbour) = network.join(0), network.join(1)
    wait_for_peers(pod, other_pod)
    wait_for_peers(other_pod, pod)
    listener = three[1][1].udp(port=6001)

    assert reaches(stranger.udp(), neighbour.udp(neighbour.address, 6001))

    assert not arrives(stranger.udp(), listener, three[1][1].address)
    assert not any(mac(stranger.mac) in frame for _, guest in three for frame in guest.frames)


def test_the_tunnel_must_fit_the_pods_mtu(node):
    network = node.segment()

    with pytest.raises(HookError, match=r"1280 plus the tunnel's 50 bytes .* at most 1250"):
        network.start(0, network.prepare(0), mtu=1300)


def test_members_that_join_move_and_leave_are_followed_across_helpers(own_node):
    node = own_node
    network = node.segment()
    pod, guest = network.join(0)
    container = network.prepare(1)
    first_sandbox, other = network.start(1, container)
    network.publish()
    wait_for_peers(pod, first_sandbox)
    assert reaches(guest.udp(), other.udp(other.address))

    new_sandbox, other = network.start(1, container)
    node.helper.stop(signal.SIGKILL)
    network.publish()
    node.start_helper()
    wait_for_peers(pod, new_sandbox)
    assert reaches(other.udp(), guest.udp(guest.address))
    assert first_sandbox.address + " " not in pod.rules()

    del network.members[1]
    network.publish()
    wait_for_peers(pod)
    assert not arrives(other.udp(), guest.udp(guest.address))


def test_a_deleted_domains_segment_closes(node):
    network = node.segment()
    (pod, guest), (other_pod, _) = network.join(0), network.join(1)
    wait_for_peers(pod, other_pod)

    node.rig.api.delete(DOMAINS, network.domain)

    wait_for_peers(pod)
    assert reaches(guest.udp(), node.network.udp(SERVER))


def test_the_helper_does_not_keep_an_ended_pods_namespace_alive(node):
    network = node.segment()
    (pod, guest), (other_pod, _) = network.join(0), network.join(1)
    wait_for_peers(pod, other_pod)
    assert pod.link in node.network.links()

    guest.close()
    pod.close()

    wait_for("the namespace to end", lambda: pod.link not in node.network.links())
    notes = node.rig.state.glob
    wait_for("its note to go", lambda: not list(notes(f"claims/*/_taps/.*/*@{pod.path.name}")))
