"""What a running tap keeps of its pod: its addresses, and how it resolves names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, ip_address
from itertools import islice

from pydantic import BaseModel, ConfigDict

from dra_driver.tap_helper.pod_network import PodNetwork
from dra_driver.tap_helper.requests import Request

_MAX_RESOLVERS, _MAX_SEARCH_DOMAINS = 3, 32  # as in a pod's dnsConfig
_MAX_HOSTS = 128
_NAME = re.compile(r"(?=.{1,253}$)[-_a-z0-9]{1,63}(\.[-_a-z0-9]{1,63})*")


class Pod(BaseModel):
    """This is a stored format, so a new field needs a default."""

    model_config = ConfigDict(frozen=True)

    name: str | None = None
    addresses: tuple[IPv4Address, ...]
    neighbours: tuple[IPv4Network, ...]
    resolvers: tuple[IPv4Address | IPv6Address, ...]
    search: tuple[str, ...] = ()
    hosts: tuple[tuple[str, IPv4Address], ...] = ()

    @classmethod
    def of(cls, request: Request, network: PodNetwork) -> "Pod":
        """Read its files as the C library does, which asks on loopback if they name no server."""
        settings = list(_lines(request.resolv_conf))
        named = (words[1] for words in settings if words[0] == "nameserver")
        resolvers = [address for text in named if (address := _address(text))]
        searches = [words[1:] for words in settings if words[0] in ("search", "domain")]
        hosts = (
            (name, address)
            for text, *names in _lines(request.hosts)
            if isinstance(address := _address(text), IPv4Address) and not address.is_loopback
            for name in _names(names)
        )
        return cls(
            name=request.pod_name,
            addresses=tuple(network.addresses),
            neighbours=tuple(network.neighbours),
            resolvers=tuple(resolvers[:_MAX_RESOLVERS] or [IPv4Address("127.0.0.1")]),
            search=tuple(_names(searches[-1] if searches else [])[:_MAX_SEARCH_DOMAINS]),
            hosts=tuple(islice(hosts, _MAX_HOSTS)),
        )

    @property
    def routed_resolvers(self) -> list[IPv4Address]:
        """Those that a guest could address itself."""
        ipv4 = (one for one in self.resolvers if isinstance(one, IPv4Address))
        return [one for one in ipv4 if not one.is_loopback]

    @property
    def cluster_domain(self) -> str:
        """The kubelet has a pod search `svc.` and that domain."""
        found = (one.removeprefix("svc.") for one in self.search if one.startswith("svc."))
        return min(found, key=len, default="cluster.local")


def listed_addresses(request: Request) -> list[str]:
    """Return those in its hosts file, where the kubelet lists the pod's primary address first."""
    return [words[0] for words in _lines(request.hosts)]


def _lines(text: str) -> Iterator[list[str]]:
    for line in text.lower().splitlines():
        if len(words := re.split("[#;]", line)[0].split()) > 1:
            yield words


def _address(text: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(text)
    return None


def _names(words: list[str]) -> list[str]:
    names = dict.fromkeys(word.removesuffix(".") for word in words)
    return list(filter(_NAME.fullmatch, names))
