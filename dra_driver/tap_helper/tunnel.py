"""The VXLAN interface and the rules that join a tap to its Domain's network.

There is no bridge. A frame goes straight from the tap to the tunnel or back, so the pod's own
network stack never sees the frames of other guests.
"""

from collections.abc import Iterator

from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.kinds.tap.settings import OWN_LINK_PREFIX
from dra_driver.tap_helper import expressions as nft
from dra_driver.tap_helper.expressions import ACCEPT, DROP, Expressions, in_transport, mac_bytes
from dra_driver.tap_helper.nftables import Chain, SetType

OVERHEAD = 50  # the outer IP, UDP and VXLAN headers, and the inner Ethernet header
MEMBERS = "members"
# Each key is a member's pod address, MAC and guest address. nft joins their type numbers so.
SETS = {MEMBERS: SetType(key_type=7 << 12 | 9 << 6 | 7, key_size=16)}

# Offsets from the start of the UDP header
_VNI = in_transport(12, 3)
_INNER_SOURCE_MAC, _INNER_ETHER_TYPE = in_transport(22, 6), in_transport(28, 2)
_INNER_SOURCE = in_transport(42, 4)
_INNER_ARP_SENDER_MAC, _INNER_ARP_SENDER = in_transport(38, 6), in_transport(44, 4)


def table_name(plan: TapPlan) -> str:
    return f"{OWN_LINK_PREFIX}{plan.name}"


def link_name(plan: TapPlan) -> str:
    assert plan.segment
    return f"{OWN_LINK_PREFIX}vx{plan.segment.vni:06x}"


def sending_rules(plan: TapPlan, tunnel_link: int) -> Iterator[Expressions]:
    """Frames for the gateway stay in the pod, and all others go into the tunnel."""
    mac = mac_bytes(plan.guest_mac)
    yield nft.SOURCE_MAC.is_not(mac) + DROP
    yield nft.IS_ARP + nft.ARP_SENDER_MAC.is_not(mac) + DROP
    yield nft.DESTINATION_MAC.equals(mac_bytes(plan.gateway_mac)) + ACCEPT
    yield nft.IS_ARP + nft.ARP_TARGET.equals(plan.gateway) + ACCEPT
    yield nft.IS_IP + nft.DESTINATION.equals(plan.gateway) + DROP
    yield nft.forward_to(tunnel_link)


def delivery_chain(plan: TapPlan, tap_link: int) -> Chain:
    return Chain("from-tunnel", "ingress", [nft.forward_to(tap_link)], link=link_name(plan))


def admission_chain(plan: TapPlan) -> Chain:
    """Accept a frame only if its inner MAC and address are those of the member that sent it."""
    assert plan.segment
    ours = (
        nft.IS_UDP + nft.DESTINATION_PORT.equals(plan.tunnel_port) + _VNI.equals(plan.segment.vni)
    )
    ip_packet = _INNER_ETHER_TYPE.equals(nft.ETHER_TYPE_IP)
    ip_packet += nft.in_set(MEMBERS, nft.SOURCE, _INNER_SOURCE_MAC, _INNER_SOURCE)
    arp_packet = _INNER_ETHER_TYPE.equals(nft.ETHER_TYPE_ARP)
    for mac in (_INNER_SOURCE_MAC, _INNER_ARP_SENDER_MAC):
        arp_packet += nft.in_set(MEMBERS, nft.SOURCE, mac, _INNER_ARP_SENDER)
    rules = [ours + ip_packet + ACCEPT, ours + arp_packet + ACCEPT, ours + DROP]
    return Chain("tunnel", "input", rules)
