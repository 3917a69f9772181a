"""Makes one tap in a pod's network namespace."""

import fcntl
import os
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyroute2 import IPRoute

from dra_driver.agent.claims.records import Records
from dra_driver.infra import files
from dra_driver.kinds.tap.helper_files import TapId
from dra_driver.kinds.tap.plan import TapPlan, check_fits_beside
from dra_driver.model.errors import ClaimError
from dra_driver.sdk.network_namespaces import entered
from dra_driver.tap_helper import nftables, rules, tunnel
from dra_driver.tap_helper.following import Follower
from dra_driver.tap_helper.peers import Peer
from dra_driver.tap_helper.pod_network import PodNetwork
from dra_driver.tap_helper.requests import Request

_TUNSETIFF, _TUNSETPERSIST, _TUNSETGROUP = 0x400454CA, 0x400454CB, 0x400454CE
_IFF_TAP, _IFF_MULTI_QUEUE, _IFF_NO_PI, _IFF_TUN_EXCL = 0x0002, 0x0100, 0x1000, 0x8000


def recorded_plan(records: Records, tap: TapId) -> TapPlan | None:
    record = records.peek(tap.claim_uid)
    state = record.states.get(f"{tap.request} tap") if record and record.prepared else None
    return TapPlan.from_state(state) if state else None


@dataclass(frozen=True)
class TapMaker:
    records: Records
    egress: Follower[str]
    peers: Follower[frozenset[Peer]]
    netns_dir: Path
    sysctls: Path  # /proc/sys/net, which shows the namespace that the reader is in

    def make(self, request: Request) -> TapPlan:
        """Until its last step the tap exists only while the hook holds it open.

        So if the helper fails or is killed, no tap is left for a container to start with.
        """
        if request.is_node_network:
            raise ClaimError(
                "the pod has hostNetwork, and a tap is made only in a pod's own network: "
                "remove hostNetwork, or the request for the tap"
            )
        plan = recorded_plan(self.records, request.tap)
        if plan is None:
            raise ClaimError(f"claim {request.tap.claim_uid} has no prepared tap: delete the pod")
        gid, resolvers = request.gid_on_node(plan.gid), request.resolvers()
        namespace = _name_in(self.netns_dir, request.pod_network)
        if namespace is None:
            raise ClaimError(
                "the pod's network namespace is not in kinds.tap.netnsDir, so its tap could not be "
                "kept up to date: have that set to where the container runtime keeps them"
            )
        tap, egress = request.tap, self.egress.part.read(request.tap, plan)
        with entered(request.pod_network), IPRoute() as netlink:
            pod = PodNetwork.read(netlink)
            check_fits_beside(plan, self._other_taps(pod, tap))
            pod.check_room_for(plan, resolvers)

            link = _create_tap(netlink, request.tun, plan, gid)
            tunnel_link = create_tunnel(netlink, plan, tap) if plan.segment else None
            self._install(rules.tables(plan, egress, pod.addresses, pod.neighbours, resolvers))
            self.egress.add(tap, plan, namespace, egress)
            self._set_sysctls(plan, pod)
            netlink.addr("add", index=link, address=str(plan.gateway), mask=plan.subnet.prefixlen)
            if tunnel_link is not None:
                netlink.link("set", index=tunnel_link, state="up")
                peers = self.peers.part.read(tap, plan)
                self.peers.part.change(plan, frozenset(), peers)
                self.peers.add(tap, plan, namespace, peers)
            netlink.link("set", index=link, state="up", ifalias=tap.alias)
            fcntl.ioctl(request.tun, _TUNSETPERSIST, 1)
        return plan

    def _other_taps(self, pod: PodNetwork, own: TapId) -> list[TapPlan]:
        others = {link.tap for link in pod.links if link.tap and link.tap != own}
        return [plan for tap in others if (plan := recorded_plan(self.records, tap))]

    def _install(self, tables: dict[str, str]) -> None:
        forwarding = self.sysctls / "ipv4/ip_forward"
        was_forwarding = forwarding.read_text().strip() != "0"
        nftables.install(tables if was_forwarding else tables | rules.ONLY_TAPS_FORWARD)
        if not was_forwarding:
            forwarding.write_text("1")

    def _set_sysctls(self, plan: TapPlan, pod: PodNetwork) -> None:
        # Otherwise the pod would answer its neighbours' ARP requests for the gateway's address.
        for link in pod.addressed_links:
            arp_ignore = self.sysctls / f"ipv4/conf/{link.name}/arp_ignore"
            if arp_ignore.read_text().strip() == "0":
                arp_ignore.write_text("1")
        # Otherwise a guest would be told of one refused datagram a second, and wait for the rest.
        (self.sysctls / "ipv4/icmp_ratelimit").write_text("0")
        (self.sysctls / f"ipv4/conf/{plan.name}/forwarding").write_text("1")
        if plan.ports:  # for connections from the pod's loopback address
            (self.sysctls / f"ipv4/conf/{plan.name}/route_localnet").write_text("1")
        for name in [plan.name, tunnel.link_name(plan)] if plan.segment else [plan.name]:
            with suppress(FileNotFoundError):  # there is no IPv6, or the MTU is too low for it
                (self.sysctls / f"ipv6/conf/{name}/disable_ipv6").write_text("1")


def _create_tap(netlink: IPRoute, tun: int, plan: TapPlan, gid: int) -> int:
    flags = _IFF_TAP | _IFF_NO_PI | _IFF_TUN_EXCL | (_IFF_MULTI_QUEUE if plan.multi_queue else 0)
    fcntl.ioctl(tun, _TUNSETIFF, struct.pack("16sH22x", plan.name.encode(), flags))
    fcntl.ioctl(tun, _TUNSETGROUP, gid)
    index = socket.if_nametoindex(plan.name)
    netlink.link("set", index=index, address=plan.gateway_mac, mtu=plan.mtu, group=rules.TAP_GROUP)
    return index


def create_tunnel(netlink: IPRoute, plan: TapPlan, tap: TapId) -> int:
    assert plan.segment
    name = tunnel.link_name(plan)
    with suppress(OSError):  # an attempt that did not finish may have left it
        netlink.link("del", index=socket.if_nametoindex(name))
    vxlan = {"vxlan_id": plan.segment.vni, "vxlan_port": plan.tunnel_port, "vxlan_learning": 0}
    netlink.link("add", ifname=name, kind="vxlan", mtu=plan.mtu, **vxlan)
    index = socket.if_nametoindex(name)
    netlink.link("set", index=index, ifalias=tap.alias)
    return index


def _name_in(directory: Path, descriptor: int) -> str | None:
    """Return the name of the file in which the container runtime keeps this namespace."""
    wanted = os.fstat(descriptor)
    for name in files.names_in(directory):
        with suppress(FileNotFoundError):
            if os.path.samestat(wanted, (directory / name).stat()):
                return name
    return None
