"""What a guest is told. The clients are BusyBox's udhcpc, the C library and dnspython."""

import os
import signal
import socket
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import dns.flags
import dns.message
import dns.rcode
import pytest
import yaml

from dra_driver.testing.node import wait_for
from tests.network.hosts import OTHER_SERVER, RESOLVER, SERVER, arrives, reaches
from tests.network.members import Segment, wait_for_each_other
from tests.network.name_server import NameServer, ask, resolve
from tests.network.node import SEARCH, bind_mount, containerd_annotations

WEB = "web.ci.svc.cluster.local"


def lease(guest, directory, *flags):
    """Drop the guest's address, and return the variables that udhcpc gives its script."""
    script = directory / "bound"
    script.write_text('#!/bin/sh\n[ "$1" != bound ] || env\n')
    script.chmod(0o755)
    guest.ip("addr flush dev eth0")
    options = "-f", "-q", "-n", "-t", "20", "-T", "1", "-i", "eth0", "-s", script
    printed = guest.run("busybox", "udhcpc", *options, *flags)
    return dict(line.split("=", 1) for line in printed.splitlines() if "=" in line)


def vm_with(node, resolv_conf, *, pod=None, **options):
    pod, container = pod or node.pod(), node.rig.run_claim(node.claim())
    bundle = node.bundle(mounts=options.pop("mounts", ()))
    (bundle / "resolv.conf").write_text(resolv_conf)
    node.start_container(pod, container, bundle=bundle, **options)
    return pod, node.boot(pod, container)


def responder_of(helper):
    threads = Path(f"/proc/{helper.process.pid}/task").glob("*/children")
    children = [pid for path in threads for pid in path.read_text().split()]
    for pid in children:
        with suppress(OSError):
            if "responder" in Path(f"/proc/{pid}/cmdline").read_text():
                return int(pid)
    return None


@pytest.mark.parametrize("egress", [{}, {"enabled": False}])
def test_a_guest_with_any_mac_gets_all_of_its_settings_by_dhcp(node, tmp_path, egress):
    pod, container = node.pod(), node.rig.run_claim(node.claim(egress=egress))
    annotations = containerd_annotations("ci", "runner.v2-abcde", "uid")
    node.start_container(pod, container, annotations=annotations)
    guest = node.boot(pod, container)
    guest.ip("link set eth0 address 52:54:00:12:34:56")

    given = lease(guest, tmp_path, "-r", "10.9.8.7")

    expected = {
        "ip": "203.0.113.2",
        "mask": "24",
        "router": "203.0.113.1",
        "dns": "203.0.113.1",
        "mtu": "1280",
        "search": SEARCH,
        "hostname": "runner-v2-abcde",
        "lease": str(2**32 - 1),
    }
    assert {name: given.get(name) for name in expected} == expected


def test_the_longest_search_list_is_cut_to_fit_and_its_end_is_still_searched(node, zone, tmp_path):
    domains = [f"{'x' * 50}{number}.example" for number in range(32)]
    zone.records[f"db.{domains[-1]}"] = [SERVER]
    _, guest = vm_with(node, f"nameserver {RESOLVER}\nsearch {' '.join(domains)}\n")

    assert resolve(guest, "db") == [SERVER]
    given = lease(guest, tmp_path)["search"].split()
    assert given
    assert given == domains[: len(given)]


def test_in_a_domains_network_each_guest_has_only_its_own_dhcp_server(node, tmp_path):
    network = Segment(node)
    wait_for_each_other(*(two := [network.join(0), network.join(1)]))
    (_, guest), (_, other) = two
    assert reaches(other.udp(), guest.udp(guest.address))
    with guest.udp(guest.address, 68) as client:
        assert not arrives(other.udp(port=67), client)
    other.frames.clear()

    assert lease(guest, tmp_path)["ip"] == "198.19.0.2"

    assert not any(bytes([99, 130, 83, 99]) in frame for frame in other.frames)
    assert lease(other, tmp_path)["ip"] == "198.19.0.3"


@pytest.mark.parametrize("name", ["web", "web.ci", "web.ci.svc", WEB.upper()])
def test_the_c_library_resolves_short_names_with_or_without_a_search_list(
    node, zone, tmp_path, name
):
    zone.records[WEB] = [SERVER]
    _, guest = node.vm()
    resolv_conf = tmp_path / "resolv.conf"
    script = f"mount --bind {resolv_conf} /etc/resolv.conf; getent ahostsv4 {name}"

    for search in (f"search {SEARCH}", "search ."):
        resolv_conf.write_text(f"nameserver {guest.gateway}\n{search}\n")
        assert guest.run("unshare", "--mount", "sh", "-ec", script).split()[0] == SERVER


def test_a_short_name_is_found_even_if_the_cluster_cannot_ask_the_internet(node, zone):
    zone.records |= {"web.ci": dns.rcode.SERVFAIL, "gone.ci": dns.rcode.SERVFAIL, WEB: [SERVER]}
    _, guest = node.vm()

    assert [resolve(guest, name) for name in ("web.ci", "gone.ci")] == [[SERVER], "SERVFAIL"]


def test_network_config_gets_the_pods_search_domains_and_keeps_them(node):
    claim = node.claim()
    container = node.rig.run_claim(claim)
    node.start_container(node.pod(), container)
    node.rig.prepare(claim)

    config = yaml.safe_load((container.mounted("/run/taps/tap0") / "network-config").read_text())

    assert config["ethernets"]["tap0"]["nameservers"]["search"] == SEARCH.split()


def test_the_guest_resolves_through_a_resolver_on_ipv6_or_in_its_own_pod(node):
    pod = node.pod()
    node.network.ip(f"addr add 2001:db8::53/64 dev {pod.link} nodad")
    pod.ip("addr add 2001:db8::2/64 dev eth0 nodad")
    _, guest = vm_with(node, "nameserver 2001:db8::53\n", pod=pod)
    with closing(NameServer(node.network, "2001:db8::53")) as server:
        server.records[WEB] = [SERVER]
        assert resolve(guest, WEB) == [SERVER]

    pod, guest = vm_with(node, "# no server\n")
    with closing(NameServer(pod, "0.0.0.0")) as sidecar:
        sidecar.records[WEB] = [OTHER_SERVER]
        assert resolve(guest, WEB) == [OTHER_SERVER]


def test_the_next_resolver_is_asked_if_one_is_silent_or_has_no_route(node, zone):
    zone.records[WEB] = [SERVER]
    servers = OTHER_SERVER, "2001:db8:1::53", RESOLVER
    _, guest = vm_with(node, "".join(f"nameserver {server}\n" for server in servers))

    with node.network.udp(OTHER_SERVER, 53):
        assert resolve(guest, WEB) == [SERVER]


def test_the_guest_resolves_its_pods_host_aliases(node, zone, tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_text(f"127.0.0.1\tlocalhost\n# aliases\n{SERVER}\tgit.corp\tGit # ours\n")
    mounts = [bind_mount(hosts, "/etc/hosts")]
    _, guest = vm_with(node, f"nameserver {RESOLVER}\n", mounts=mounts)

    assert resolve(guest, "git.corp") == resolve(guest, "git") == [SERVER]
    assert ask(guest, dns.message.make_query("git.corp", "AAAA")).rcode() == dns.rcode.NOERROR
    assert zone.asked == []


def test_a_long_answer_is_truncated_over_udp_and_whole_over_tcp(node, zone):
    zone.records[WEB] = addresses = [f"10.1.{n // 250}.{n % 250}" for n in range(1000)]
    _, guest = node.vm()

    assert ask(guest, WEB).flags & dns.flags.TC
    for server in (guest.gateway, RESOLVER):
        assert sorted(resolve(guest, WEB, server, tcp=True)) == sorted(addresses)


def test_a_flood_and_idle_connections_leave_other_guests_their_answers(node, zone):
    zone.records[WEB] = [SERVER]
    (_, hostile), (_, other) = node.vm(), node.vm()
    responder, sender = responder_of(node.helper), hostile.udp()
    query = dns.message.make_query("flood.example", "A").to_wire()
    descriptors = len(os.listdir(f"/proc/{responder}/fd"))

    for _ in range(30):
        idle = hostile.socket()
        idle.setblocking(False)
        idle.connect_ex((hostile.gateway, 53))
    for number in range(3000):
        sender.sendto(query if number % 2 else query[: number % 30], (hostile.gateway, 53))
        sender.sendto(query * 10, (hostile.gateway, 67))

    assert resolve(other, WEB) == [SERVER]
    assert len(os.listdir(f"/proc/{responder}/fd")) <= descriptors + 64 + 8
    assert responder_of(node.helper) == responder
    hostile.close()


def test_the_process_that_parses_packets_has_no_capability_no_file_and_no_network(node):
    process = Path(f"/proc/{responder_of(node.helper)}")

    for thread in (process / "task").iterdir():
        status = dict(line.split(":\t", 1) for line in (thread / "status").read_text().splitlines())
        assert {int(value, 16) for name, value in status.items() if name.startswith("Cap")} == {0}
        assert (status["NoNewPrivs"], "0" in status["Uid"].split()) == ("1", False)
    assert os.listdir(process / "root") == os.listdir(process / "cwd") == []
    assert not (process / "ns/net").samefile(f"/proc/{node.helper.process.pid}/ns/net")
    assert not any(path.is_dir() for path in (process / "fd").iterdir())


def test_dns_comes_back_with_a_new_responder_which_dies_with_its_helper(own_node, tmp_path):
    node = own_node
    _, guest = node.vm()
    with closing(NameServer(node.network)) as zone:
        zone.records[WEB] = [SERVER]
        os.kill(first := responder_of(node.helper), signal.SIGKILL)

        assert resolve(guest, WEB) == [SERVER]

        second = responder_of(node.helper)
        os.kill(second, signal.SIGSTOP)
        node.helper.stop(signal.SIGKILL)
        state = ["ps", "-o", "state=", "-p", str(second)]
        wait_for("its end", lambda: subprocess.run(state, capture_output=True).stdout[:1] in b"Z")
        node.start_helper().wait_for_log("following 1")

        assert first != second
        assert resolve(guest, WEB) == resolve(guest, WEB, tcp=True) == [SERVER]
        assert lease(guest, tmp_path)["ip"] == guest.address


def test_a_helper_that_cannot_confine_its_child_says_which_capabilities_it_needs(own_node):
    own_node.helper.stop()

    own_node.start_helper(capabilities="-all,+net_admin,+sys_admin").wait_for_log("ready to make")

    with pytest.raises(Exception, match=r"DHCP and DNS can't start.*give the helper the capab"):
        own_node.rig.prepare(own_node.claim())


def test_the_helper_lets_an_ended_pods_namespace_go(node):
    pod, guest = node.vm()
    assert pod.link in node.network.links()

    guest.close()
    pod.close()

    wait_for("the pod's link to go", lambda: pod.link not in node.network.links())


def test_a_pod_that_has_its_own_dhcp_server_still_gets_a_tap(node):
    pod, container = node.pod(), node.rig.run_claim(node.claim())
    pod.socket(socket.AF_INET, socket.SOCK_DGRAM).bind(("", 67))

    node.start_container(pod, container)

    assert reaches(node.boot(pod, container).udp(), node.network.udp(SERVER))
