"""The interfaces and the rules that join a tap to its Domain's network.

Frames go in VXLAN, and that goes through the pod's one WireGuard interface. There each member has
an **inner address**, which follows from its index, and which only its key can send from.

There is no bridge. A frame goes straight from the tap to the tunnel or back, so the pod's own
network stack never sees the frames of other guests.
"""

import socket
from collections.abc import Iterable
from contextlib import closing, suppress
from ipaddress import IPv4Network

from pyroute2 import IPRoute

from dra_driver.domains.members import MAX_MEMBERS
from dra_driver.kinds.tap.helper_files import TapId
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.kinds.tap.settings import OWN_LINK_PREFIX
from dra_driver.model.errors import ClaimError
from dra_driver.tap_helper import wireguard

_VXLAN_OVERHEAD = 50  # the IP, UDP and VXLAN headers, and the frame's own
OVERHEAD = {4: _VXLAN_OVERHEAD + 60, 6: _VXLAN_OVERHEAD + 80}  # by the pods' IP version
MEMBERS = "members"  # the name of a set

# No pod network uses these, and Linux routes them from 5.3. The first 1,024 are left out.
_INNER = IPv4Network("0.0.0.0/8")
_INNER_ADDRESSES = "0.0.4.0-0.255.255.255"
_INNER_PORT = 4  # VXLAN takes it on all the pod's addresses, and it is assigned to nothing else.
_FROM_TAP = 0x0040_0000  # a packet's mark, which an unprivileged container can't set
_LINK_SCOPE = 253
_COPIES_PER_SECOND = 10_000

# The fields of the tunnelled frame, as offsets and lengths in bits from the start of the UDP header
_VNI = "@th,96,24"
_GROUP_BIT, _DESTINATION_MAC, _DESTINATION = "@th,135,1", "@th,128,48", "@th,368,32"
_SOURCE_MAC, _ETHER_TYPE, _SOURCE = "@th,176,48", "@th,224,16", "@th,336,32"

_IS_VXLAN = f"ip daddr {_INNER_ADDRESSES} udp dport {_INNER_PORT}"

# Anything else in WireGuard would get round the pod's NetworkPolicy.
ONLY_VXLAN_INSIDE = {
    "ip dra.tunnels": f"""
        chain arriving {{
            type filter hook prerouting priority raw
            iif "{wireguard.LINK}" {_IS_VXLAN} notrack accept
            iif "{wireguard.LINK}" drop
            ip daddr {_INNER_ADDRESSES} drop
        }}
        chain forward {{
            type filter hook forward priority filter
            iif "{wireguard.LINK}" drop
        }}
        chain leaving {{
            type filter hook output priority raw
            oif "{wireguard.LINK}" {_IS_VXLAN} meta mark {_FROM_TAP:#x} notrack accept
            oif "{wireguard.LINK}" drop
            ip daddr {_INNER_ADDRESSES} drop comment "never in the clear, whatever the routes say"
        }}
    """
}


def link_name(plan: TapPlan) -> str:
    assert plan.segment
    return f"{OWN_LINK_PREFIX}vx{plan.segment.vni:06x}"


def inner_range(plan: TapPlan) -> IPv4Network:
    """Each Domain has its own, since a pod can be a member of several."""
    assert plan.segment
    number = 1 + plan.segment.vni % (_INNER.num_addresses // MAX_MEMBERS - 1)
    return IPv4Network((number * MAX_MEMBERS, 33 - MAX_MEMBERS.bit_length()))


def check_fits_beside(plan: TapPlan, others: Iterable[TapPlan]) -> None:
    for other in others:
        if other.segment and inner_range(other) == inner_range(plan):
            raise ClaimError(
                f"the Domains of {other.name} and {plan.name} can't share a pod, since their UIDs "
                "happen to give their tunnels the same addresses: make one of them again"
            )


def create(netlink: IPRoute, plan: TapPlan, tap: TapId) -> int:
    """Return the VXLAN interface, which is down. An attempt that failed may have left any part."""
    assert plan.segment
    name, inner = link_name(plan), inner_range(plan)
    own = str(inner[plan.segment.index])
    if wireguard.LINK not in (link for _, link in socket.if_nameindex()):
        wireguard.add_link(netlink)
    with closing(wireguard.WireGuard(plan.tunnel_port)) as device:
        if not device.keys()[0]:
            device.make_key()
    lower = socket.if_nametoindex(wireguard.LINK)
    netlink.link("set", index=lower, mtu=plan.mtu + _VXLAN_OVERHEAD, ifalias=tap.alias, state="up")
    netlink.addr("replace", index=lower, address=own, mask=32, scope=_LINK_SCOPE)
    netlink.route("replace", dst=str(inner), oif=lower, scope=_LINK_SCOPE)

    with suppress(OSError):
        netlink.link("del", index=socket.if_nametoindex(name))
    netlink.link(
        "add",
        ifname=name,
        kind="vxlan",
        mtu=plan.mtu,
        vxlan_id=plan.segment.vni,
        vxlan_link=lower,
        vxlan_local=own,
        vxlan_port=_INNER_PORT,
        vxlan_learning=0,
        vxlan_proxy=1,  # It answers ARP itself, or each request would start a handshake with all.
    )
    index = socket.if_nametoindex(name)
    netlink.link("set", index=index, ifalias=tap.alias)
    return index


def switching(plan: TapPlan) -> str:
    """Frames for the gateway stay in the pod, and all others go into the tunnel."""
    return f"""
        chain to-tunnel {{
            type filter hook ingress device "{plan.name}" priority filter + 1
            ether saddr != {plan.guest_mac} drop comment "a forged MAC"
            arp saddr ether != {plan.guest_mac} drop comment "a forged MAC"
            ether daddr {plan.gateway_mac} accept
            arp daddr ip {plan.gateway} accept
            ip daddr {plan.gateway} drop
            ip daddr 255.255.255.255 udp dport 67 accept comment "DHCP"
            ip protocol igmp drop comment "every guest gets all multicast anyway"
            meta mark set {_FROM_TAP:#x} fwd to "{link_name(plan)}"
        }}
        chain from-tunnel {{
            type filter hook ingress device "{link_name(plan)}" priority filter
            udp dport 68 drop comment "no guest is another's DHCP server"
            fwd to "{plan.name}"
        }}
    """


def admission(plan: TapPlan) -> str:
    """A frame must have the MAC and the address of the member that it comes from or goes to."""
    assert plan.segment
    ours, link = f"udp dport {_INNER_PORT} {_VNI} {plan.segment.vni:#x}", f'"{wireguard.LINK}"'
    return f"""
        set {MEMBERS} {{
            typeof ip saddr . {_SOURCE_MAC} . {_SOURCE}
        }}
        chain from-members {{
            type filter hook input priority filter
            iif {link} {ours} {_ETHER_TYPE} 0x0800 \\
                ip saddr . {_SOURCE_MAC} . {_SOURCE} @{MEMBERS} accept
            {ours} drop
        }}
        chain to-members {{
            type filter hook output priority filter
            oif != {link} accept
            {ours} ip daddr . {_DESTINATION_MAC} . {_DESTINATION} @{MEMBERS} accept
            {ours} {_GROUP_BIT} 1 \\
                limit rate {_COPIES_PER_SECOND}/second burst {2 * MAX_MEMBERS} packets \\
                accept comment "a copy of a broadcast or a multicast"
            {ours} drop
        }}
    """


def member_key(sender: bytes, mac: bytes, guest: bytes) -> bytes:
    """Return a member's key in the set, where each part is padded to four bytes."""
    return sender + mac + bytes(2) + guest
