"""Only the holder of a member's key reads a frame, or sends one as that member."""

import json
import os
import signal
import struct
from types import SimpleNamespace

import pytest

from dra_driver.testing.node import wait_for
from tests.network.frames import Capture, arp_frame, mac, send_raw, udp_frame, udp_packet
from tests.network.hosts import SILENCE, arrives, reaches, received
from tests.network.members import Segment, wait_for_each_other
from tests.network.wireguard_go import LINK

TUNNEL_PORT, INNER_PORT, NO_MAC = 4797, 4, "00:00:00:00:00:00"


def inner_address(pod):
    return json.loads(pod.run("ip", "-j", "-4", "addr", "show", LINK))[0]["addr_info"][0]["local"]


def in_vxlan(pod, frame):
    [link] = [link for name, link in pod.links().items() if name.startswith("dra-vx")]
    return struct.pack("!II", 1 << 27, link["linkinfo"]["info_data"]["id"] << 8) + frame


def inner_packet(source_pod, pod, frame):
    ends = [(inner_address(one), INNER_PORT) for one in (source_pod, pod)]
    return udp_packet(*ends, in_vxlan(pod, frame))


def send_with_key(sender, packet):
    send_raw(sender, LINK, packet, to=NO_MAC)


def test_the_pod_network_sees_no_frame(node, three):
    (pod, first), (_, second), _ = three
    outside, listener = Capture(node.network, pod.link), second.udp(second.address)

    first.udp().sendto(secret := os.urandom(500), listener.getsockname())

    assert received(listener, secret, 20)
    seen = outside.packets()
    assert any(len(packet) > len(secret) for packet in seen)
    assert not any(part in packet for packet in seen for part in (secret[:8], mac(first.mac)))


def test_a_frame_is_accepted_only_with_the_mac_and_address_of_the_member_that_sent_it(three):
    (first_pod, first), (second_pod, second), (third_pod, third) = three
    listener = second.udp(second.address)

    def accepted(claimed_pod, source_mac, source, within=SILENCE):
        mark = os.urandom(8)
        frame = udp_frame(source_mac, source, second, listener.getsockname()[1], mark)
        send_with_key(first_pod, inner_packet(claimed_pod, second_pod, frame))
        return received(listener, mark, within)

    assert accepted(first_pod, first.mac, first.address, within=20)
    assert not accepted(first_pod, third.mac, first.address)
    assert not accepted(first_pod, first.mac, third.address)
    assert not accepted(first_pod, third.mac, third.address)
    assert not accepted(third_pod, third.mac, third.address)


def test_a_member_cannot_claim_anothers_address_by_arp(three):
    (first_pod, first), (second_pod, second), (_, third) = three
    for claimed in (
        (first.mac, third.address),
        (first.mac, first.gateway),
        (third.mac, first.address),
    ):
        frame = arp_frame(first.mac, *claimed, b"forged")
        os.write(first.tap, frame)
        send_with_key(first_pod, inner_packet(first_pod, second_pod, frame))

    assert reaches(first.udp(), second.udp(second.address))
    assert not any(b"forged" in frame for frame in second.frames)


def test_a_frame_for_an_absent_member_goes_to_no_other(three):
    (_, first), (_, second), _ = three
    first.ip(f"neigh add 198.19.0.99 lladdr {first.mac[:-2]}61 dev eth0")

    first.udp().sendto(b"for the absent", ("198.19.0.99", 9))

    assert reaches(first.udp(), second.udp(second.address))
    assert not any(b"for the absent" in frame for frame in second.frames)


def test_a_frame_from_the_tunnel_goes_to_the_tap_and_never_to_the_pod(three):
    (first_pod, first), (second_pod, second), _ = three
    listener = second_pod.udp()
    gateway = SimpleNamespace(mac="06:00:c6:13:00:01", address=second.gateway)

    frame = udp_frame(first.mac, first.address, gateway, listener.getsockname()[1], b"gateway")
    send_with_key(first_pod, inner_packet(first_pod, second_pod, frame))

    wait_for("the frame at the tap", lambda: frame in second.frames)
    assert not received(listener, b"gateway")


def test_the_tunnel_is_no_way_round_a_network_policy(node):
    network = Segment(node)
    wait_for_each_other(*(two := [network.join(0), network.join(1)]))
    (first_pod, _), (second_pod, _) = two
    listener, target = second_pod.udp(port=7000), inner_address(second_pod)
    packet = udp_packet((inner_address(first_pod), INNER_PORT), (target, 7000), b"round")

    for port in 7000, INNER_PORT:
        with pytest.raises(PermissionError):
            first_pod.udp().sendto(b"round", (target, port))
    send_with_key(first_pod, packet)
    assert not received(listener, b"round")

    second_pod.run("nft", "delete table ip dra.tunnels")
    send_with_key(first_pod, packet)
    assert received(listener, b"round", 20)


def test_no_frame_leaves_in_the_clear_when_the_tunnels_route_has_gone(node):
    network = Segment(node)
    wait_for_each_other(*(two := [network.join(0), network.join(1)]))
    (pod, first), (_, second) = two
    outside = Capture(pod, "eth0")
    pod.ip(f"route flush dev {LINK}")

    arrives(first.udp(), second.udp(second.address))

    assert not any(mac(first.mac) in packet for packet in outside.packets())


def test_an_outsider_on_a_former_members_address_gets_nothing_while_all_of_ours_is_down(own_node):
    node = own_node
    network = Segment(node)
    all_three = [
        network.join(index, ports=[{"port": 7000, "protocol": "UDP"}]) for index in range(3)
    ]
    wait_for_each_other(*all_three)
    (pod, guest), (_, staying), (former_pod, former) = all_three
    listener, recording = guest.udp(port=7000), Capture(former_pod, "eth0")
    former.udp().sendto(b"as the member", (guest.address, 7000))
    assert received(listener, b"as the member", 20) == former.address
    frame = udp_frame(former.mac, former.address, guest, 7000, b"as the member")
    ends = [(one.address, TUNNEL_PORT) for one in (former_pod, pod)]
    attempts = [
        *(packet for packet in recording.packets() if packet[0] == 0x45),  # a replay
        udp_packet(*ends, in_vxlan(pod, frame)),
        udp_packet(
            (former_pod.address, INNER_PORT), (pod.address, INNER_PORT), in_vxlan(pod, frame)
        ),
        inner_packet(former_pod, pod, frame),
        udp_packet((former.address, 9), (pod.address, 7000), b"as the member"),
        udp_packet((former.address, 9), (guest.address, 7000), b"as the member"),
    ]
    node.rig.crash()
    node.helper.stop(signal.SIGKILL)
    node.network.ip(f"link del {former_pod.link}")
    outsider = node.pod(address=former_pod.address)
    outside, seen = Capture(outsider, "eth0"), [b""]

    guest.udp().sendto(secret := os.urandom(500), (former.address, 9))
    wait_for("its ciphertext", lambda: seen.extend(outside.packets()) or max(map(len, seen)) > 500)
    assert not any(part in packet for packet in seen for part in (secret[:8], mac(guest.mac)))

    # The node delivers these unchecked, as a bridge without source checks would.
    pod.run("sh", "-c", "echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter")
    for packet in attempts:
        send_raw(node.network, pod.link, packet, to=pod.links()["eth0"]["address"])
    assert not received(listener, b"as the member")
    assert reaches(outsider.udp(), listener, pod.address) == outsider.address
    assert reaches(staying.udp(), listener, guest.address) == staying.address
