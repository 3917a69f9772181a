"""Changes to nftables in the current network namespace, made whole or not at all.

pyroute2 encodes the messages. Its own transactions report no errors, so they are sent here.
"""

import os
import socket
import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from pyroute2.netlink import (
    NETLINK_NETFILTER,
    NLM_F_APPEND,
    NLM_F_CREATE,
    NLM_F_EXCL,
    NLM_F_REQUEST,
    nla,
)
from pyroute2.netlink.nfnetlink import NFNL_SUBSYS_NFTABLES, nfgen_msg
from pyroute2.netlink.nfnetlink import nftsocket as nft

from dra_driver.tap_helper.expressions import Expressions

_BATCH_BEGIN, _BATCH_END = 0x10, 0x11
_ADD = NLM_F_CREATE | NLM_F_APPEND
_SO_SNDBUFFORCE = 32
_HOOKS = {"ingress": 0, "prerouting": 0, "input": 1, "forward": 2, "output": 3, "postrouting": 4}

# pyroute2 0.9 describes the `fwd` expression with a type name that it does not define.
nft.nft_rule_msg.nft_expr.nft_fwd.u32 = nla.be32


class Family(IntEnum):
    IP = nft.NFPROTO_IPV4
    NETDEV = nft.NFPROTO_NETDEV


@dataclass(frozen=True)
class Chain:
    """A packet that no rule decides on is accepted."""

    name: str
    hook: str
    rules: Sequence[Expressions]
    type: str = "filter"
    priority: int = 0
    link: str | None = None  # the interface of an ingress chain


@dataclass(frozen=True)
class SetType:
    key_type: int  # only `nft list` uses this
    key_size: int


@dataclass(frozen=True)
class Table:
    family: Family
    name: str
    chains: Sequence[Chain] = ()
    sets: dict[str, SetType] = field(default_factory=dict)


class Transaction:
    def __init__(self) -> None:
        self._messages: list[bytes] = []

    def remove_table(self, table: Table) -> None:
        """It is added first, because deleting a table that is absent is an error."""
        self._add(table, nft.nft_table_msg, nft.NFT_MSG_NEWTABLE, _ADD, name=table.name)
        self._add(table, nft.nft_table_msg, nft.NFT_MSG_DELTABLE, 0, name=table.name)

    def add_table(self, table: Table) -> None:
        """The commit fails with FileExistsError if there is one of that name."""
        exclusive = _ADD | NLM_F_EXCL
        self._add(table, nft.nft_table_msg, nft.NFT_MSG_NEWTABLE, exclusive, name=table.name)
        for number, (name, keys) in enumerate(table.sets.items(), 1):
            shape = {"id": number, "key_type": keys.key_type, "key_len": keys.key_size}
            names = {"table": table.name, "name": name}
            self._add(table, nft.nft_set_msg, nft.NFT_MSG_NEWSET, _ADD, **names, **shape)
        for chain in table.chains:
            self._add_chain(table, chain)

    def add_elements(self, table: Table, name: str, keys: Collection[bytes]) -> None:
        if keys:
            self._change_elements(table, name, nft.NFT_MSG_NEWSETELEM, elements=_elements(keys))

    def remove_elements(self, table: Table, name: str, keys: Collection[bytes]) -> None:
        if keys:
            self._change_elements(table, name, nft.NFT_MSG_DELSETELEM, elements=_elements(keys))

    def empty_set(self, table: Table, name: str) -> None:
        self._change_elements(table, name, nft.NFT_MSG_DELSETELEM)

    def commit(self) -> None:
        """Raise OSError if the kernel refuses any of it. It answers before `send` returns."""
        batch = b"".join([_marker(_BATCH_BEGIN), *self._messages, _marker(_BATCH_END)])
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER) as netlink:
            netlink.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, len(batch) + 4096)
            netlink.send(batch)
            try:
                refusal = netlink.recv(2**16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
        number = -struct.unpack_from("i", refusal, 16)[0]
        raise OSError(number, os.strerror(number))

    def _add_chain(self, table: Table, chain: Chain) -> None:
        hook: list[tuple[str, object]] = [("NFTA_HOOK_HOOKNUM", _HOOKS[chain.hook])]
        hook.append(("NFTA_HOOK_PRIORITY", chain.priority))
        if chain.link:
            hook.append(("NFTA_HOOK_DEV", chain.link))
        fields = {"table": table.name, "name": chain.name, "type": chain.type}
        message = nft.nft_chain_msg
        self._add(table, message, nft.NFT_MSG_NEWCHAIN, _ADD, **fields, hook={"attrs": hook})
        for rule in chain.rules:
            place = {"table": table.name, "chain": chain.name}
            self._add(table, nft.nft_rule_msg, nft.NFT_MSG_NEWRULE, _ADD, **place, expressions=rule)

    def _change_elements(self, table: Table, name: str, command: int, **elements: object) -> None:
        flags = NLM_F_CREATE if command == nft.NFT_MSG_NEWSETELEM else 0
        message = nft.nft_set_elem_list_msg
        self._add(table, message, command, flags, table=table.name, set=name, **elements)

    def _add(self, of: Table, type_: Any, command: int, flags: int, /, **fields: object) -> None:
        message = type_()
        message["nfgen_family"] = of.family
        message["attrs"] = [[type_.name2nla(name), value] for name, value in fields.items()]
        self._messages.append(_encoded(message, NFNL_SUBSYS_NFTABLES << 8 | command, flags))


def _elements(keys: Collection[bytes]) -> list[object]:
    values = ({"attrs": [("NFTA_DATA_VALUE", key)]} for key in keys)
    return [{"attrs": [("NFTA_SET_ELEM_KEY", value)]} for value in values]


def _marker(command: int) -> bytes:
    message = nfgen_msg()
    message["res_id"] = NFNL_SUBSYS_NFTABLES
    return _encoded(message, command, 0)


def _encoded(message: Any, command: int, flags: int) -> bytes:
    message["header"]["type"], message["header"]["flags"] = command, NLM_F_REQUEST | flags
    message.encode()
    return bytes(message.data)
