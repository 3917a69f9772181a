"""The matches and actions that an nftables rule is made of, in the kernel's own terms.

Addresses and numbers go to the kernel as bytes, so no rule is ever parsed from text.
"""

import socket
import sys
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from pyroute2.netlink.nfnetlink.nftsocket import Meta, Regs
from pyroute2.nftables.expressions import genex

from dra_driver.model.names import Json

Expressions = list[Json]

_REGISTER, _SECOND_REGISTER = Regs.NFT_REG_1, Regs.NFT_REG_2
_LINK_HEADER, _NETWORK_HEADER, _TRANSPORT_HEADER = range(3)
_EQUAL, _NOT_EQUAL = range(2)


def _data(value: bytes) -> Json:
    return {"attrs": [("NFTA_DATA_VALUE", value)]}


def _immediate(value: bytes, register: int = _REGISTER) -> Json:
    expression: Json = genex("immediate", {"dreg": register, "data": _data(value)})
    return expression


@dataclass(frozen=True)
class Field:
    """A part of a packet, or something that the kernel knows about it."""

    source: str
    where: Json
    size: int
    is_host_order: bool = False

    def load(self, register: int = _REGISTER) -> Json:
        expression: Json = genex(self.source, {"dreg": register, **self.where})
        return expression

    def equals(self, value: int | bytes | IPv4Address) -> Expressions:
        return [self.load(), self._compare(_EQUAL, value)]

    def is_not(self, value: int | bytes | IPv4Address) -> Expressions:
        return [self.load(), self._compare(_NOT_EQUAL, value)]

    def within(self, network: IPv4Network) -> Expressions:
        mask = self._mask(int(network.netmask))
        return [self.load(), mask, self._compare(_EQUAL, network.network_address)]

    def has_any(self, bits: int) -> Expressions:
        return [self.load(), self._mask(bits), self._compare(_NOT_EQUAL, 0)]

    def _encode(self, value: int | bytes | IPv4Address) -> Json:
        if isinstance(value, bytes):
            return _data(value)
        return _data(int(value).to_bytes(self.size, sys.byteorder if self.is_host_order else "big"))

    def _compare(self, operator: int, value: int | bytes | IPv4Address) -> Json:
        expression: Json = genex(
            "cmp", {"sreg": _REGISTER, "op": operator, "data": self._encode(value)}
        )
        return expression

    def _mask(self, bits: int) -> Json:
        registers = {"sreg": _REGISTER, "dreg": _REGISTER, "len": self.size}
        operands = {"mask": self._encode(bits), "xor": self._encode(0)}
        expression: Json = genex("bitwise", registers | operands)
        return expression


def _payload(header: int, offset: int, size: int) -> Field:
    return Field("payload", {"base": header, "offset": offset, "len": size}, size)


def in_transport(offset: int, size: int) -> Field:
    return _payload(_TRANSPORT_HEADER, offset, size)


INPUT_LINK = Field("meta", {"key": Meta.NFT_META_IIF}, 4, is_host_order=True)
OUTPUT_LINK = Field("meta", {"key": Meta.NFT_META_OIF}, 4, is_host_order=True)
INPUT_GROUP = Field("meta", {"key": Meta.NFT_META_IIFGROUP}, 4, is_host_order=True)
OUTPUT_GROUP = Field("meta", {"key": Meta.NFT_META_OIFGROUP}, 4, is_host_order=True)
PROTOCOL = Field("meta", {"key": Meta.NFT_META_L4PROTO}, 1)
DESTINATION_MAC, SOURCE_MAC = _payload(_LINK_HEADER, 0, 6), _payload(_LINK_HEADER, 6, 6)
ETHER_TYPE = _payload(_LINK_HEADER, 12, 2)
IP_VERSION_AND_LENGTH = _payload(_NETWORK_HEADER, 0, 1)
SOURCE, DESTINATION = _payload(_NETWORK_HEADER, 12, 4), _payload(_NETWORK_HEADER, 16, 4)
ARP_SENDER_MAC, ARP_SENDER = _payload(_NETWORK_HEADER, 8, 6), _payload(_NETWORK_HEADER, 14, 4)
ARP_TARGET = _payload(_NETWORK_HEADER, 24, 4)
SOURCE_PORT, DESTINATION_PORT = in_transport(0, 2), in_transport(2, 2)

ETHER_TYPE_IP, ETHER_TYPE_ARP = 0x0800, 0x0806
IS_IP, IS_ARP = ETHER_TYPE.equals(ETHER_TYPE_IP), ETHER_TYPE.equals(ETHER_TYPE_ARP)
IS_TCP, IS_UDP = PROTOCOL.equals(socket.IPPROTO_TCP), PROTOCOL.equals(socket.IPPROTO_UDP)
IS_PING = PROTOCOL.equals(socket.IPPROTO_ICMP) + in_transport(0, 1).equals(8)

_CONNECTION_STATE = Field("ct", {"key": 0}, 4, is_host_order=True)
_CONNECTION_STATUS = Field("ct", {"key": 2}, 4, is_host_order=True)
IS_INVALID = _CONNECTION_STATE.has_any(0b1)
IS_ESTABLISHED = _CONNECTION_STATE.has_any(0b110)  # or related to a connection that is
WAS_REDIRECTED = _CONNECTION_STATUS.has_any(1 << 5)


def _verdict(code: int) -> Expressions:
    verdict = {"attrs": [("NFTA_DATA_VERDICT", {"attrs": [("NFTA_VERDICT_CODE", code)]})]}
    return [genex("immediate", {"dreg": Regs.NFT_REG_VERDICT, "data": verdict})]


DROP, ACCEPT = _verdict(0), _verdict(1)
MASQUERADE: Expressions = [{"attrs": [("NFTA_EXPR_NAME", "masq")]}]


def redirect_to(address: IPv4Address, port: int) -> Expressions:
    registers = {"reg_addr_min": _REGISTER, "reg_proto_min": _SECOND_REGISTER}
    return [
        _immediate(address.packed),
        _immediate(port.to_bytes(2), _SECOND_REGISTER),
        genex("nat", {"type": 1, "family": socket.AF_INET, **registers}),  # 1 is destination NAT
    ]


def forward_to(link: int) -> Expressions:
    return [_immediate(link.to_bytes(4, sys.byteorder)), genex("fwd", {"sreg_dev": _REGISTER})]


def limit_segment_size(size: int) -> Expressions:
    """Lower the maximum segment size that a TCP SYN announces."""
    is_syn = in_transport(13, 1).has_any(0b10)
    option = {"op": 1, "type": 2, "offset": 2, "len": 2, "sreg": _REGISTER}  # TCP's option 2
    return [*IS_TCP, *is_syn, _immediate(size.to_bytes(2)), genex("exthdr", option)]


def in_set(name: str, *fields: Field) -> Expressions:
    """Match if the set has the fields joined together, each padded to a multiple of 4 bytes."""
    loads, register = [], int(Regs.NFT_REG32_00)
    for field in fields:
        loads.append(field.load(register))
        register += -(-field.size // 4)
    return [*loads, genex("lookup", {"set": name, "sreg": Regs.NFT_REG32_00})]


def mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))
