"""What a guest can reach through its tap, and what can reach it."""

import socket
import struct

import pytest

from tests.network.hosts import (
    IFF_MULTI_QUEUE,
    OTHER_SERVER,
    RESOLVER,
    SERVER,
    arrives,
    attach,
    connects,
    reaches,
)
from tests.network.name_server import resolve

TUNNEL_PORT = 4797
ANYWHERE = {"allow": [{"cidr": "0.0.0.0/0"}]}


def test_any_user_in_the_containers_groups_attaches_the_tap_and_nobody_else(node):
    pod, container = node.pod(), node.rig.run_claim(node.claim())
    node.start_container(pod, container)

    with pytest.raises(PermissionError):
        attach(pod, "tap0", groups=[])
    assert attach(pod, "tap0", container.groups)
    tap = pod.links()["tap0"]
    assert ("UP" in tap["flags"], tap["mtu"], tap["address"]) == (True, 1280, "06:00:cb:00:71:01")


def test_a_multi_queue_tap_takes_several_queues(node):
    pod, container = node.pod(), node.rig.run_claim(node.claim(multiQueue=True))
    node.start_container(pod, container)

    for _ in range(2):
        attach(pod, "tap0", container.groups, IFF_MULTI_QUEUE)

    assert pod.links()["tap0"]["linkinfo"]["info_data"]["numqueues"] == 2


def test_in_a_user_namespace_the_tap_belongs_to_the_group_as_the_node_knows_it(node):
    pod, container = node.pod(), node.rig.run_claim(node.claim())

    node.start_container(pod, container, user_namespace="0 3000000000 65536")

    assert attach(pod, "tap0", [3_000_000_000 + gid for gid in container.groups])


def test_the_guest_reaches_servers_and_pods_with_its_pods_address(node):
    pod, guest = node.vm(egress=ANYWHERE)
    other = node.pod()

    assert reaches(guest.udp(), node.network.udp(SERVER)) == pod.address
    assert reaches(guest.udp(), other.udp(other.address)) == pod.address


def test_tcp_works_in_a_guest_that_was_never_told_the_mtu(node):
    pod, container = node.pod(), node.rig.run_claim(node.claim())
    node.start_container(pod, container)
    guest, server = node.boot(pod, container, mtu=1500), node.network.tcp_server(SERVER)

    client = guest.connect(*server.getsockname())
    served, _ = server.accept()

    for side in (client, served):
        assert side.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) <= 1240
    served.sendall(bytes(50_000))
    assert len(client.makefile("rb").read(50_000)) == 50_000


def test_denied_ranges_are_closed_but_for_dns_at_the_pods_resolver(node, zone):
    _, guest = node.vm(egress={"deny": ["192.0.2.48/28", SERVER]})
    network, sender = node.network, guest.udp()

    assert reaches(sender, network.udp(OTHER_SERVER))
    assert not arrives(sender, network.udp(SERVER))
    assert not arrives(sender, network.udp(SERVER, 53))
    assert not arrives(sender, network.udp(RESOLVER))
    zone.records["db.example"] = [SERVER]
    assert resolve(guest, "db.example", RESOLVER) == resolve(guest, "db.example") == [SERVER]


def test_without_egress_only_declared_ports_work(node):
    pod, guest = node.vm(egress={"enabled": False}, ports=[{"port": 80}])
    server = guest.tcp_server(port=80)

    node.network.connect(pod.address, 80)

    assert server.accept()
    assert not arrives(guest.udp(), node.network.udp(SERVER))
    for name_server in (RESOLVER, guest.gateway):
        with pytest.raises(ConnectionRefusedError):
            resolve(guest, "db.example", name_server, tcp=True)
        query = guest.udp()
        query.connect((name_server, 53))
        query.send(b"")
        with pytest.raises(ConnectionRefusedError):
            query.recv(100)


@pytest.mark.parametrize("allowed", [False, True])
def test_the_guest_reaches_its_own_pod_only_if_allowed(node, allowed):
    pod, guest = node.vm(egress={"ownPod": allowed}, ports=[{"port": 80}])
    listener, try_it = pod.udp(), reaches if allowed else arrives

    assert reaches(pod.udp(), guest.udp(guest.address)) == guest.gateway
    assert bool(try_it(guest.udp(), listener, pod.address)) is allowed
    assert bool(try_it(guest.udp(), listener, guest.gateway)) is allowed
    guest.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet")
    guest.ip("route del local 127.0.0.0/8 table local", f"route add 127.1/16 via {guest.gateway}")
    assert not arrives(guest.udp(guest.address), listener, "127.1.0.1")


def test_the_guest_can_ping_its_gateway(node):
    _, guest = node.vm()
    icmp = guest.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)

    icmp.sendto(struct.pack("!BBHI", 8, 0, 0xF7FF, 0), (guest.gateway, 0))

    assert icmp.recvfrom(100)[1][0] == guest.gateway


def test_the_guest_cannot_send_from_another_address_or_with_ip_options(node):
    _, guest = node.vm()
    listener = node.network.udp(SERVER)
    assert reaches(guest.udp(), listener)
    guest.ip("addr add 203.0.113.9/24 dev eth0")
    with_option = guest.udp()
    with_option.setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, bytes([1, 1, 1, 0]))

    assert not arrives(guest.udp("203.0.113.9"), listener)
    assert not arrives(with_option, listener)


def test_declared_ports_lead_to_the_guest_from_outside_and_from_the_pod(node):
    ports = [{"port": 8080, "guestPort": 80}, {"port": "5000", "protocol": "udp"}]
    pod, guest = node.vm(ports=ports)
    client, server = node.pod(), guest.tcp_server(port=80)

    client.connect(pod.address, 8080)
    assert server.accept()[1][0] == client.address, "the guest sees who the client is"
    for address in (pod.address, "127.0.0.1"):
        pod.connect(address, 8080)
        assert server.accept()
    assert reaches(client.udp(), guest.udp(port=5000), pod.address) == client.address
    assert not arrives(client.udp(), guest.udp(port=5001), pod.address)


def test_nobody_outside_reaches_the_guest_by_routing_to_its_address(node):
    pod, guest = node.vm(subnet="203.0.113.64/30")
    listener = guest.udp(guest.address)
    node.network.ip(f"route add {guest.address} via {pod.address}")

    assert reaches(pod.udp(), listener)
    assert not arrives(node.network.udp(), listener)


def test_a_pod_that_did_not_forward_forwards_only_for_its_guest(node):
    pod, container = node.pod(), node.rig.run_claim(node.claim())
    pod.run("sh", "-c", "echo 0 >/proc/sys/net/ipv4/ip_forward")
    behind = node.pod()
    pod.ip(f"link add back type veth peer front netns {behind.path}", "link set back up")
    pod.ip("addr add 10.9.0.1/24 dev back")
    behind.ip("link set front up", "addr add 10.9.0.2/24 dev front")
    node.network.ip(f"route add 10.9.0.2 via {pod.address}")

    node.start_container(pod, container)

    assert reaches(node.boot(pod, container).udp(), node.network.udp(SERVER))
    assert reaches(pod.udp(), behind.udp("10.9.0.2"))
    assert not arrives(node.network.udp(SERVER), behind.udp("10.9.0.2"))


def test_a_guest_cannot_use_the_tunnels_port(node):
    pod, guest = node.vm(egress={"ownPod": True, **ANYWHERE})
    other = node.pod()

    assert reaches(guest.udp(), other.udp(other.address, TUNNEL_PORT + 1))
    assert not arrives(guest.udp(), other.udp(other.address, TUNNEL_PORT))
    assert not arrives(guest.udp(), pod.udp(pod.address, TUNNEL_PORT))
    assert not arrives(guest.udp(port=TUNNEL_PORT), other.udp(other.address))


def test_the_guests_of_one_pods_taps_do_not_reach_each_other(node):
    pod, first = node.vm(ports=[{"port": 7000, "protocol": "UDP"}])
    config = {"name": "tap1", "subnet": "198.19.7.0/24", "egress": {"ownPod": True, **ANYWHERE}}
    container = node.rig.run_claim(node.claim(**config))
    node.start_container(pod, container)
    second, listener = node.boot(pod, container), first.udp(first.address, 7000)

    for guest in (first, second):
        assert reaches(guest.udp(), node.network.udp(SERVER)) == pod.address
    assert not arrives(second.udp(), listener)
    assert not arrives(second.udp(), listener, pod.address)
    assert connects(second, pod, second.gateway)
    assert not connects(second, pod, first.gateway)
    assert not connects(second, first, first.address)


def test_a_container_that_binds_the_gateways_address_still_sends_with_the_pods(node):
    pod, guest = node.vm(subnet="198.18.7.100/30")
    other = node.pod()

    assert reaches(pod.udp(guest.gateway), other.udp(other.address)) == pod.address
    server, client = other.tcp_server(other.address), pod.socket()
    client.bind((guest.gateway, 0))
    client.connect(server.getsockname())
    assert server.accept()[1][0] == pod.address


def test_nothing_with_the_subnets_addresses_leaves_the_pod_even_untracked(node):
    pod, guest = node.vm(subnet="198.18.7.104/30")
    listener = node.network.udp(SERVER)
    untracked = """table ip other {
        chain arriving { type filter hook prerouting priority raw; notrack; }
        chain leaving { type filter hook output priority raw; notrack; }
    }"""
    pod.run("nft", "-f", "-", stdin=untracked)

    assert reaches(pod.udp(), listener) == pod.address
    with pytest.raises(PermissionError):
        arrives(pod.udp(guest.gateway), listener)
    assert not arrives(guest.udp(), listener)


def test_the_pod_does_not_answer_outsiders_for_the_gateways_address(node):
    pod, guest = node.vm(subnet="198.18.7.108/30")
    listener = pod.udp()
    assert reaches(node.network.udp(), listener, pod.address)

    node.network.ip(f"route add {guest.gateway} via {pod.address}")
    assert not arrives(node.network.udp(), listener, guest.gateway)

    node.network.ip(f"route replace {guest.gateway} dev {pod.link}")
    assert not arrives(node.network.udp(), listener, guest.gateway)
    assert "lladdr" not in node.network.run("ip", "neigh", "show", guest.gateway)
