"""The rules that a tap keeps for its whole life. Where its guest may connect is in egress.py."""

from collections.abc import Sequence
from ipaddress import IPv4Address

from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.tap_helper import tunnel
from dra_driver.tap_helper.nftables import elements

TAP_GROUP = 0x647261  # the interface group of all our taps in a pod
_IP_AND_TCP_HEADERS = 40
TO_PROXY = 0x0020_0000  # a bit of the connection's and the packet's mark that no mesh uses

# For a pod that did not forward packets until a tap needed it to.
ONLY_TAPS_FORWARD = {
    "ip dra.forwarding": f"""
        chain forward {{
            type filter hook forward priority filter
            iifgroup != {TAP_GROUP} oifgroup != {TAP_GROUP} drop comment "only taps are routed"
        }}
    """
}


def tables(plan: TapPlan, egress: str, addresses: Sequence[IPv4Address]) -> dict[str, str]:
    """`egress` has the chains that judge the guest's connections."""
    frames = _frames(plan)
    packets = _refusal() + egress + _filter(plan) + _translation(plan, addresses)
    if plan.ports:
        packets += _transparent_proxies(plan)
    if plan.segment:
        frames += tunnel.switching(plan)
        packets += tunnel.admission(plan)
    own = {f"netdev {plan.table}": frames, f"ip {plan.table}": packets}
    return own | tunnel.ONLY_VXLAN_INSIDE if plan.segment else own


def _frames(plan: TapPlan) -> str:
    return f"""
        chain from-guest {{
            type filter hook ingress device "{plan.name}" priority filter
            ether type != {{ ip, arp }} drop
            arp saddr ip != {plan.guest} drop comment "a forged address"
            ip hdrlength != 5 drop comment "an IP option could name a route to a closed address"
            ip saddr 0.0.0.0 ip daddr 255.255.255.255 udp dport 67 accept comment "DHCP"
            ip saddr != {plan.guest} drop comment "a forged address"
            ip daddr 127.0.0.0/8 drop
            {_fit_mtu(plan)}
        }}
    """


def _refusal() -> str:
    """The helper reads the counter and the set, for refused.json."""
    return """
        set refused {
            type ipv4_addr . inet_proto . inet_service; flags dynamic, timeout; timeout 3s; size 128
        }
        chain refuse {
            fib daddr type { broadcast, multicast } drop comment "a guest's chatter is not counted"
            counter
            update @refused { ip daddr . meta l4proto . th dport }
            meta l4proto tcp reject with tcp reset
            reject
        }
    """


def _filter(plan: TapPlan) -> str:
    """The first chain runs after connection tracking, and before anyone's NAT or TPROXY."""
    tap, taps = f'"{plan.name}"', TAP_GROUP
    return f"""
        chain arriving {{
            type filter hook prerouting priority -199
            iif {tap} jump egress
            iifgroup {taps} ip daddr {plan.subnet} goto refuse comment "from another tap"
            iif != "lo" ip daddr {plan.subnet} drop comment "the subnet exists only in this pod"
            iif != "lo" ip saddr {plan.subnet} drop comment "a stranger that poses as a guest"
        }}
        chain forward {{
            type filter hook forward priority filter
            oif {tap} {_fit_mtu(plan)}
            oif {tap} ct state established,related accept
            oif {tap} iifgroup != {taps} ct status dnat accept comment "one of its ports"
            oif {tap} drop
        }}
        chain leaving {{
            type filter hook postrouting priority srcnat + 100
            {_leaves_pod(plan)} drop comment "only the pod's own address may leave the pod"
            oif {tap} ct state new tcp flags != syn / syn,ack drop comment "it was ended"
        }}
    """


def _translation(plan: TapPlan, addresses: Sequence[IPv4Address]) -> str:
    """A mesh translates at priority -100: after the guest's DNS, and before its ports.

    So a mesh's proxy gets the connections to those, and reaches them as the pod's containers and
    `kubectl port-forward` do.
    """
    tap, own = f'"{plan.name}"', elements([*addresses, "127.0.0.1"])
    ports = "\n".join(
        f"{one.protocol.lower()} dport {one.port} dnat to {plan.guest}:{one.guest_port or one.port}"
        for one in plan.ports
    )
    return f"""
        chain ports {{
            {ports}
        }}
        chain translate-queries {{
            type nat hook prerouting priority -190
            iif {tap} jump to-responder
        }}
        chain translate-arriving {{
            type nat hook prerouting priority -90
            iifgroup != {TAP_GROUP} ip daddr {own} jump ports
        }}
        chain translate-own {{
            type nat hook output priority -90
            ip daddr {own} jump ports
        }}
        chain translate-leaving {{
            type nat hook postrouting priority srcnat
            {_leaves_pod(plan)} masquerade
            {f"oif {tap} ip saddr 127.0.0.0/8 masquerade" if plan.ports else ""}
        }}
    """


def _transparent_proxies(plan: TapPlan) -> str:
    """A mesh's proxy may dial a port from its client's address, which is not the pod's.

    The mesh marks a container's replies so that they stay in the pod, but never sees the guest's.
    """
    return f"""
        chain from-proxy {{
            type filter hook output priority filter
            ip daddr {plan.guest} ct state new fib saddr type != local \\
                ct mark set ct mark | {TO_PROXY:#x}
        }}
        chain to-proxy {{
            type filter hook prerouting priority -140
            iif "{plan.name}" ct mark & {TO_PROXY:#x} != 0 meta mark set meta mark | {TO_PROXY:#x}
        }}
    """


def _leaves_pod(plan: TapPlan) -> str:
    """This covers the gateway's address too, which any of the pod's containers can bind."""
    return f'ip saddr {plan.subnet} oif != "lo" oifgroup != {TAP_GROUP}'


def _fit_mtu(plan: TapPlan) -> str:
    """TCP then works even in a guest that was never told the tap's MTU."""
    return f"tcp flags syn tcp option maxseg size set {plan.mtu - _IP_AND_TCP_HEADERS}"
