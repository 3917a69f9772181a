"""A tunnel that release 0.1 made, of plain VXLAN. It drops members that leave, and takes no new."""

import json
import socket
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from pyroute2 import IPRoute

from dra_driver.domains.files import DELETED, PEERS
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.sdk.network_namespaces import entered_at
from dra_driver.tap_helper import tunnel
from dra_driver.tap_helper.following import Follower
from dra_driver.tap_helper.netfilter import Element, Netfilter

NOTES = ".namespaces"  # Each is called <tap>@<namespace>, and has the tap's alias.
_FLOOD = "00:00:00:00:00:00"


class PlainTunnel(Follower):
    def __init__(self, plan: TapPlan, note: Path, namespace: Path, domain: Path) -> None:
        self._plan, self._note, self._namespace, self._domain = plan, note, namespace, domain
        self._entries: set[tuple[str, str]] | None = None  # VXLAN's: a MAC and a pod's address

    def __str__(self) -> str:
        return f"the peers of {self._note}"

    @property
    def sources(self) -> Sequence[Path]:
        return self._domain / PEERS, self._domain / DELETED

    def read(self) -> Callable[[], None]:
        return self._update

    def is_over(self) -> bool:
        return not (self._note.exists() and self._namespace.exists())

    def _update(self) -> None:
        listed, deleted = self.sources
        members = [] if deleted.exists() else json.loads(listed.read_bytes())
        with entered_at(self._namespace), IPRoute() as netlink:
            link = socket.if_nametoindex(tunnel.link_name(self._plan))
            entries, self._entries = self._entries, None  # in case this fails halfway
            if entries is None:
                rows = netlink.get_neighbours(family=socket.AF_BRIDGE, ifindex=link)
                entries = {(row.get("lladdr"), row.get("dst")) for row in rows if row.get("dst")}
            staying = [one for one in members if (one["mac"], one["address"]) in entries]
            kept = {(mac, one["address"]) for one in staying for mac in (one["mac"], _FLOOD)}
            with closing(Netfilter(self._plan.table)) as sets:
                elements = ((_element(one), None) for one in staying)
                sets.change_sets(flush=[tunnel.MEMBERS], add=elements)
            for mac, address in entries - kept:
                netlink.fdb("del", ifindex=link, lladdr=mac, dst=address)
            self._entries = entries & kept


def _element(member: dict[str, str]) -> Element:
    pod, guest = (socket.inet_aton(member[key]) for key in ("address", "guestAddress"))
    mac = bytes.fromhex(member["mac"].replace(":", ""))
    return Element(tunnel.MEMBERS, tunnel.member_key(pod, mac, guest))
