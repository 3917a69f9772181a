"""The rules of one tap: what its guest may send, and what may reach it. The first verdict wins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from dra_driver.domains.network import LINK_LOCAL, LOOPBACK
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.tap_helper import expressions as nft
from dra_driver.tap_helper import tunnel
from dra_driver.tap_helper.expressions import ACCEPT, DROP, Expressions
from dra_driver.tap_helper.nftables import Chain, Family, Table

TAP_GROUP = 0x647261  # the interface group of all our taps in a pod
_DNS_PORT = 53
_TRANSPORTS = {"TCP": nft.IS_TCP, "UDP": nft.IS_UDP}
_IP_AND_TCP_HEADERS = 40
_IPV4_WITHOUT_OPTIONS = 0x45

# For a pod that did not forward packets until a tap needed it to.
ONLY_TAPS_FORWARD = Table(
    Family.IP,
    "dra.forwarding",
    [
        Chain(
            "forward",
            "forward",
            [nft.INPUT_GROUP.is_not(TAP_GROUP) + nft.OUTPUT_GROUP.is_not(TAP_GROUP) + DROP],
        )
    ],
)


@dataclass(frozen=True)
class TapRules:
    plan: TapPlan
    link: int  # the tap's interface index
    pod_addresses: Sequence[IPv4Address]
    resolvers: Sequence[IPv4Address]
    tunnel_link: int | None = None

    def tables(self) -> list[Table]:
        name = tunnel.table_name(self.plan)
        ingress = [Chain("from-guest", "ingress", [*self._frames()], link=self.plan.name)]
        routing = [
            Chain("prerouting", "prerouting", [*self._redirect_arriving()], "nat", -100),
            Chain("output", "output", [*self._redirect_own()], "nat", -100),
            Chain("postrouting", "postrouting", [*self._masquerade()], "nat", 100),
            Chain("forward", "forward", [*self._forward_to_guest(), *self._forward_from_guest()]),
            Chain("input", "input", [*self._input()]),
        ]
        if self.plan.segment is None:
            return [Table(Family.NETDEV, name, ingress), Table(Family.IP, name, routing)]
        ingress.append(tunnel.delivery_chain(self.plan, self.link))
        routing.append(tunnel.admission_chain(self.plan))
        return [Table(Family.NETDEV, name, ingress), Table(Family.IP, name, routing, tunnel.SETS)]

    def _frames(self) -> Iterator[Expressions]:
        """Only IPv4 and ARP, and only from the guest's own address."""
        plan = self.plan
        yield (
            nft.ETHER_TYPE.is_not(nft.ETHER_TYPE_IP)
            + nft.ETHER_TYPE.is_not(nft.ETHER_TYPE_ARP)
            + DROP
        )
        yield nft.IS_ARP + nft.ARP_SENDER.is_not(plan.guest) + DROP
        yield nft.IS_IP + nft.SOURCE.is_not(plan.guest) + DROP
        # An IP option could name a route that leads on to a denied address.
        yield nft.IS_IP + nft.IP_VERSION_AND_LENGTH.is_not(_IPV4_WITHOUT_OPTIONS) + DROP
        yield nft.IS_IP + nft.DESTINATION.within(LOOPBACK) + DROP
        yield self._fit_mtu
        if self.tunnel_link is not None:
            yield from tunnel.sending_rules(plan, self.tunnel_link)

    def _redirect_arriving(self) -> Iterator[Expressions]:
        for address in self.pod_addresses:
            yield from self._redirect_ports(nft.INPUT_GROUP.is_not(TAP_GROUP), address)
        if self.plan.egress.enabled and self.resolvers:
            for query in self._queries_to(self.plan.gateway):
                yield query + nft.redirect_to(self.resolvers[0], _DNS_PORT)

    def _redirect_own(self) -> Iterator[Expressions]:
        """The pod's own containers and `kubectl port-forward` reach the ports too."""
        for address in [*self.pod_addresses, LOOPBACK[1]]:
            yield from self._redirect_ports([], address)

    def _redirect_ports(self, only: Expressions, address: IPv4Address) -> Iterator[Expressions]:
        for port in self.plan.ports:
            match = _TRANSPORTS[port.protocol] + nft.DESTINATION_PORT.equals(port.port)
            action = nft.redirect_to(self.plan.guest, port.guest_port or port.port)
            yield only + nft.DESTINATION.equals(address) + match + action

    def _masquerade(self) -> Iterator[Expressions]:
        yield nft.SOURCE.equals(self.plan.guest) + nft.MASQUERADE
        if self.plan.ports:
            yield self._to_guest + nft.SOURCE.within(LOOPBACK) + nft.MASQUERADE

    def _forward_to_guest(self) -> Iterator[Expressions]:
        yield self._to_guest + self._fit_mtu
        yield self._to_guest + nft.IS_ESTABLISHED + ACCEPT
        yield self._to_guest + nft.INPUT_GROUP.is_not(TAP_GROUP) + nft.WAS_REDIRECTED + ACCEPT
        yield self._to_guest + DROP

    def _forward_from_guest(self) -> Iterator[Expressions]:
        yield from self._first_rules_from_guest()
        if not self.plan.egress.enabled:
            yield self._from_guest + DROP
            return
        for denied in self.plan.egress.deny:
            yield self._from_guest + nft.DESTINATION.within(denied) + DROP
        for allowed in self.plan.allow_link_local:
            yield self._from_guest + nft.DESTINATION.within(allowed) + ACCEPT
        yield self._from_guest + nft.DESTINATION.within(LINK_LOCAL) + DROP

    def _input(self) -> Iterator[Expressions]:
        yield from self._first_rules_from_guest()
        if not self.plan.egress.own_pod:
            yield (
                self._from_guest + nft.DESTINATION.equals(self.plan.gateway) + nft.IS_PING + ACCEPT
            )
            yield self._from_guest + DROP

    def _first_rules_from_guest(self) -> Iterator[Expressions]:
        yield self._from_guest + nft.IS_ESTABLISHED + ACCEPT
        # Such a packet would not be masqueraded, and would leave with the guest's own address.
        yield self._from_guest + nft.IS_INVALID + DROP
        for port in (nft.DESTINATION_PORT, nft.SOURCE_PORT):
            yield self._from_guest + nft.IS_UDP + port.equals(self.plan.tunnel_port) + DROP
        for resolver in self.resolvers if self.plan.egress.enabled else ():
            for query in self._queries_to(resolver):
                yield query + ACCEPT

    def _queries_to(self, server: IPv4Address) -> Iterator[Expressions]:
        for transport in _TRANSPORTS.values():
            port = transport + nft.DESTINATION_PORT.equals(_DNS_PORT)
            yield self._from_guest + nft.DESTINATION.equals(server) + port

    @property
    def _from_guest(self) -> Expressions:
        return nft.INPUT_LINK.equals(self.link)

    @property
    def _to_guest(self) -> Expressions:
        return nft.OUTPUT_LINK.equals(self.link)

    @property
    def _fit_mtu(self) -> Expressions:
        """TCP then works even in a guest that was never told the tap's MTU."""
        return nft.limit_segment_size(self.plan.mtu - _IP_AND_TCP_HEADERS)
