"""Which proxy leads to an API server, by the rules that kubectl has from Go.

urllib and aiohttp have other rules: they prefer the lower-case variables, send loopback traffic to
the proxy, and match no CIDR.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from dra_driver.model.errors import InputError, quoted

_SCHEMES = ("http", "https", "socks5", "socks5h")


def choose_proxy(server: URL, proxy_url: str, environ: Mapping[str, str]) -> URL | None:
    """The kubeconfig's `proxy-url` always applies. Without one, the variables decide."""
    if proxy_url:
        return _parse_proxy("proxy-url", proxy_url)
    variable, proxy = _read_variable(environ, f"{server.scheme.upper()}_PROXY")
    exemptions = _read_variable(environ, "NO_PROXY")[1].lower().split(",")
    if not proxy or is_loopback(server) or any(_exempts(e.strip(), server) for e in exemptions):
        return None
    return _parse_proxy(variable, proxy)


def parse_url(text: str, schemes: Collection[str]) -> URL | None:
    """With no scheme it is plain HTTP. None unless it has a host and one of these schemes."""
    with suppress(ValueError):
        url = URL(text if "://" in text else f"http://{text}")
        if url.scheme in schemes and url.host:
            return url
    return None


def is_loopback(server: URL) -> bool:
    address = _parse_address(server.raw_host or "")
    return address.is_loopback if address else server.raw_host == "localhost"


def _read_variable(environ: Mapping[str, str], name: str) -> tuple[str, str]:
    """The name in the letter case that counts, and its value."""
    name = name if environ.get(name) else name.lower()
    return name, environ.get(name, "")


def _parse_proxy(setting: str, text: str) -> URL:
    if proxy := parse_url(text, _SCHEMES):
        return proxy
    without_password = text.rpartition("@")[2]
    rule = "should be an http://, https:// or socks5:// URL"
    raise InputError([f"{setting} {quoted(without_password)} {rule}"])


def _exempts(entry: str, server: URL) -> bool:
    """Whether one entry of NO_PROXY covers the server. A malformed entry covers nothing."""
    if entry == "*":
        return True
    host = server.raw_host or ""
    address = _parse_address(host)
    if "/" in entry:
        with suppress(ValueError):
            return address is not None and address in ip_network(entry, strict=False)
        return False
    name, port = entry, ""
    if entry.count(":") == 1 or "]:" in entry:
        name, _, port = entry.rpartition(":")
        name = name.strip("[]")
    if not name or port not in ("", str(server.port)):
        return False
    if address:
        return address == _parse_address(name)
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if address.version == 6 else address
