"""Makes one tap in a pod's network namespace."""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pyroute2 import IPRoute

from dra_driver.agent.claims.records import Records
from dra_driver.infra import files
from dra_driver.kinds.tap.helper_files import HelperFiles, TapId
from dra_driver.kinds.tap.plan import TapPlan, check_fits_beside
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError
from dra_driver.sdk.network_namespaces import entered
from dra_driver.tap_helper import nftables, rules, tunnel
from dra_driver.tap_helper.pod import Pod, listed_addresses
from dra_driver.tap_helper.pod_network import PodNetwork
from dra_driver.tap_helper.requests import Request
from dra_driver.tap_helper.running import RunningTaps
from dra_driver.tap_helper.running_tap import TapNote
from dra_driver.tap_helper.tunnels import Tunnels

_TUNSETIFF, _TUNSETPERSIST, _TUNSETGROUP = 0x400454CA, 0x400454CB, 0x400454CE
_IFF_TAP, _IFF_MULTI_QUEUE, _IFF_NO_PI, _IFF_TUN_EXCL = 0x0002, 0x0100, 0x1000, 0x8000


class Prepared(NamedTuple):
    plan: TapPlan
    domain_uids: tuple[str, ...] = ()  # those of its claim's Domains
    owner: ObjectRef | None = None  # the pod that owns the claim


def recorded(helper_files: HelperFiles, tap: TapId) -> Prepared | None:
    if tap.is_classic:
        written = files.read_regular(helper_files.classic_plan(tap), 2**20)
        return Prepared(TapPlan.model_validate_json(written)) if written else None
    record = Records(helper_files.state.claims).peek(tap.claim_uid)
    if not (record and record.prepared and (state := record.states.get(f"{tap.request} tap"))):
        return None
    domains = {slot["uid"] for key, slot in record.states.items() if key.endswith(" domain")}
    return Prepared(TapPlan.from_state(state), tuple(sorted(domains)), record.claim.pod)


@dataclass(frozen=True)
class TapMaker:
    helper_files: HelperFiles
    running: RunningTaps
    tunnels: Tunnels
    netns_dir: Path
    sysctls: Path  # /proc/sys/net, which shows the namespace that the reader is in

    def make(self, request: Request, between_steps: Callable[[], None]) -> TapPlan:
        """Until its last step the tap exists only while the hook holds it open.

        So if the helper fails or is killed, no tap is left for a container to start with.
        `between_steps` may make another pod's tap.
        """
        if request.is_node_network:
            raise ClaimError(
                "the pod has hostNetwork, and a tap is made only in a pod's own network: "
                "remove hostNetwork, or the request for the tap"
            )
        tap = request.tap
        if (prepared := recorded(self.helper_files, tap)) is None:
            raise ClaimError(f"{tap} has no prepared tap: delete the pod")
        plan, domain_uids, owner = prepared
        if plan.segment and owner and request.pod_uids - {owner.uid}:
            raise ClaimError(
                f"the claim makes pod {owner.name} a member of a Domain, and no other pod can have "
                "its tap: use the Domain's template in place of that claim"
            )
        gid = request.gid_on_node(plan.gid)
        namespace = _name_in(self.netns_dir, request.pod_network)
        if namespace is None:
            raise ClaimError(
                "the pod's network namespace is not in kinds.tap.netnsDir, so its tap could not be "
                "kept up to date: have that set to where the container runtime keeps them"
            )
        with entered(request.pod_network), IPRoute() as netlink:
            network = PodNetwork.read(netlink)
            classic = [link for link in network.links if link.tap and link.tap.is_classic]
            if tap.is_classic and classic:  # another container of the pod has asked first
                self.running.share(tap, plan.name, namespace)
                netlink.link("property_add", index=classic[0].index, altname=tap.alias)
                return plan
            between_steps()
            pod = Pod.of(request, network)
            check_fits_beside(plan, others := self._other_taps(network, tap))
            network.check_room_for(plan, pod.routed_resolvers)
            if plan.segment:
                tunnel.check_fits_beside(plan, others)
                network.check_room_for_tunnel(netlink, plan, listed_addresses(request))

            link = _create_tap(netlink, request.tun, plan, gid)
            between_steps()
            tunnel_link = tunnel.create(netlink, plan, tap) if plan.segment else None
            between_steps()
            note = TapNote(alias=tap.alias, plan=plan, domain_uids=domain_uids, pod=pod)
            with self.running.starting(tap, note, namespace) as running:
                self._install(rules.tables(plan, running.egress.chains(), pod.addresses))
                between_steps()
                if plan.ports:
                    _keep_in_pod(netlink, rules.TO_PROXY)
                self._set_sysctls(plan, network)
                gateway = {"address": str(plan.gateway), "mask": plan.subnet.prefixlen}
                netlink.addr("add", index=link, **gateway)
                if tunnel_link is not None:
                    netlink.link("set", index=tunnel_link, state="up")
                    self.tunnels.add(tap, plan, namespace)
            netlink.link("set", index=link, state="up", ifalias=tap.alias)
            fcntl.ioctl(request.tun, _TUNSETPERSIST, 1)
        return plan

    def _other_taps(self, pod: PodNetwork, own: TapId) -> list[TapPlan]:
        others = {link.tap for link in pod.links if link.tap and link.tap != own}
        return [found.plan for tap in others if (found := recorded(self.helper_files, tap))]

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
    fcntl.ioctl(tun, _TUNSETGROUP, ctypes.c_int(gid).value)  # the kubelet maps ids up to 2**32
    index = socket.if_nametoindex(plan.name)
    netlink.link("set", index=index, address=plan.gateway_mac, mtu=plan.mtu, group=rules.TAP_GROUP)
    return index


def _keep_in_pod(netlink: IPRoute, mark: int) -> None:
    """Deliver the packets that have this mark to the pod's own sockets, whatever their address."""
    table = rules.TAP_GROUP
    everything = {"dst_len": 0, "type": "local", "scope": "host", "family": socket.AF_INET}
    netlink.route("replace", table=table, oif=socket.if_nametoindex("lo"), **everything)
    if not any(rule.get("fwmark") == mark for rule in netlink.get_rules(family=socket.AF_INET)):
        netlink.rule("add", table=table, fwmark=mark, fwmask=mark)


def _name_in(directory: Path, descriptor: int) -> str | None:
    """Return the name of the file in which the container runtime keeps this namespace."""
    wanted = os.fstat(descriptor)
    for name in files.names_in(directory):
        with suppress(FileNotFoundError):
            if os.path.samestat(wanted, (directory / name).stat()):
                return name
    return None
