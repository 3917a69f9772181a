"""The network that a pod has when its tap is made, and whether the tap fits into it."""

import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from typing import Any

from pyroute2 import IPRoute

from dra_driver.kinds.tap.helper_files import TapId
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.model.errors import ClaimError
from dra_driver.tap_helper import tunnel

_MAIN_TABLE = 254


@dataclass(frozen=True)
class Link:
    index: int
    name: str
    mtu: int
    tap: TapId | None  # set on the interfaces that the helper made


@dataclass(frozen=True)
class PodNetwork:
    links: Sequence[Link]
    addressed_links: Sequence[Link]  # those that have one of `addresses`
    addresses: Sequence[IPv4Address]  # those on the interfaces that the helper did not make
    neighbours: Sequence[IPv4Network]  # those addresses' subnets, and the pod's gateways
    ranges: Sequence[IPv4Network]  # all that those interfaces' addresses and routes use
    mtu: int | None  # that of the default route, if there is any IPv4 route

    @classmethod
    def read(cls, netlink: IPRoute) -> "PodNetwork":
        links = [
            Link(
                link["index"],
                link.get("ifname"),
                link.get("mtu"),
                TapId.from_alias(link.get("ifalias") or ""),
            )
            for link in netlink.get_links()
        ]
        own = _own(links)
        addresses = [row for row in netlink.get_addr(family=socket.AF_INET) if row["index"] in own]
        routes = _routes(netlink, socket.AF_INET, own)
        neighbours = [IPv4Network((row.get("local"), row["prefixlen"]), False) for row in addresses]
        neighbours += [IPv4Network(row.get("gateway")) for row in routes if row.get("gateway")]
        routed = [IPv4Network((row.get("dst"), row["dst_len"])) for row in routes if row["dst_len"]]
        return cls(
            links=links,
            addressed_links=[own[row["index"]] for row in addresses],
            addresses=[IPv4Address(row.get("local")) for row in addresses],
            neighbours=neighbours,
            ranges=neighbours + routed,
            mtu=_mtu(routes, own),
        )

    def check_room_for(self, plan: TapPlan, resolvers: Sequence[IPv4Address]) -> None:
        """Raise ClaimError for what could not be known at Prepare."""
        if any(link.name == plan.name for link in self.links):
            raise ClaimError(
                f"the pod already has an interface named {plan.name}: "
                "choose another name in the TapConfig"
            )
        if self.mtu is None and not plan.segment:
            raise ClaimError(
                "the pod has no IPv4 route, and guests get IPv4 only: "
                "run it in a cluster with IPv4 or with both families"
            )
        for used in [*self.ranges, *map(IPv4Network, resolvers)]:
            if used.overlaps(plan.subnet):
                fix = (
                    "make the Domain again with another network.subnet"
                    if plan.segment
                    else "choose another subnet in the TapConfig"
                )
                raise ClaimError(
                    f"subnet {plan.subnet} overlaps {used}, which the pod's own network uses: {fix}"
                )
        if self.mtu and not plan.segment:
            _check_mtu(plan, self.mtu)

    def check_room_for_tunnel(self, netlink: IPRoute, plan: TapPlan, listed: Sequence[str]) -> None:
        """It runs between the pods' primary addresses, and a pod's comes first in `listed`."""
        own = _own(self.links)
        rows = netlink.get_addr(family=socket.AF_INET6)
        ipv6 = [row.get("address") for row in rows if row["index"] in own and not row["scope"]]
        versions = dict.fromkeys(ipv6, 6) | dict.fromkeys(map(str, self.addresses), 4)
        version = next((versions[one] for one in (*listed, *versions) if one in versions), 4)
        mtu = self.mtu if version == 4 else _mtu(_routes(netlink, socket.AF_INET6, own), own)
        if mtu is None:
            raise ClaimError(f"the pod has no IPv{version} route: check the cluster's CNI plugin")
        _check_mtu(plan, mtu, tunnel.OVERHEAD[version])


def _own(links: Iterable[Link]) -> dict[int, Link]:
    return {link.index: link for link in links if link.name != "lo" and not link.tap}


def _routes(netlink: IPRoute, family: int, own: Mapping[int, Link]) -> list[Any]:
    routes = netlink.get_routes(family=family)
    return [route for route in routes if route["table"] == _MAIN_TABLE and route.get("oif") in own]


def _mtu(routes: Iterable[Any], own: Mapping[int, Link]) -> int | None:
    default = min(routes, key=lambda route: route["dst_len"], default=None)
    mtus = (own[default.get("oif")].mtu, default.get(("metrics", "mtu"))) if default else ()
    return min(filter(None, mtus), default=None)


def _check_mtu(plan: TapPlan, mtu: int, overhead: int = 0) -> None:
    if plan.mtu + overhead > mtu:
        added = f" plus the tunnel's {overhead} bytes" if overhead else ""
        raise ClaimError(
            f"the tap's MTU {plan.mtu}{added} is above the pod's MTU {mtu}: have "
            f"kinds.tap.mtu set to at most {mtu - overhead}, and make the pod again"
        )


def has_link(name: str, alias: str) -> bool:
    """Whether the current namespace has this interface of ours, and so is still its pod's."""
    with IPRoute() as netlink:
        return any(link.get("ifalias") == alias for link in netlink.get_links(ifname=name))
