"""The addresses in a guest's subnet, which is a tap's own or that of a Domain's network."""

from ipaddress import IPv4Address, IPv4Network

LINK_LOCAL = IPv4Network("169.254.0.0/16")
LOOPBACK = IPv4Network("127.0.0.0/8")
_RESERVED = (IPv4Network("0.0.0.0/8"), LOOPBACK, LINK_LOCAL, IPv4Network("224.0.0.0/3"))


def parse_range(text: object) -> IPv4Network:
    """Read an IPv4 range or address. Raises ValueError with the rule that it broke."""
    written = text.strip() if isinstance(text, str) else str(text)
    try:
        network = IPv4Network(written, strict=False)
    except ValueError:
        raise ValueError("should be an IPv4 range, such as 203.0.113.0/24") from None
    if written.partition("/")[0] != str(network.network_address):
        raise ValueError(f"should start at the first address of its range: write {network}")
    return network


def parse_subnet(text: object) -> IPv4Network:
    """Read a range that guests can have their addresses from."""
    subnet = parse_range(text)
    if not 8 <= subnet.prefixlen <= 30:
        raise ValueError("should be from /8 to /30, to have room for a gateway and a guest")
    for reserved in _RESERVED:
        if subnet.overlaps(reserved):
            raise ValueError(f"should be outside {reserved}: use one such as 203.0.113.0/24")
    return subnet


def gateway_address(subnet: IPv4Network) -> IPv4Address:
    return subnet[1]


def guest_address(subnet: IPv4Network, index: int = 0) -> IPv4Address | None:
    """Return the address of the member's guest, or None if the subnet is too small for it."""
    return subnet[index + 2] if index < guest_capacity(subnet) else None


def guest_capacity(subnet: IPv4Network) -> int:
    return subnet.num_addresses - 3  # the network, the gateway and the broadcast address
