"""Keeps each tunnel on this node in step with its Domain's members.

The helper holds no pod's namespace open. A note in the claim's directory names the file in which
the container runtime keeps it, and goes away with the claim.
"""

import logging
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from dra_driver.domains.node.directories import DomainDirectories
from dra_driver.infra.network_namespaces import entered, name_in
from dra_driver.infra.storage import files
from dra_driver.kinds.tap.helper_files import HelperFiles, TapId
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.model.errors import ClaimError, DriverError, describe
from dra_driver.tap_helper import tunnel
from dra_driver.tap_helper.peers import Peer, change_peers, read_peers, version_of_peers
from dra_driver.tap_helper.requests import Request

log = logging.getLogger(__name__)

_NOTES = ".namespaces"  # beside the taps' folders. Each note is <tap>@<namespace>, with the alias.


@dataclass
class _Tunnel:
    tap: TapId
    plan: TapPlan
    namespace: Path
    peers: frozenset[Peer] | None = None  # None: unknown
    version: object = None
    last_error: str = ""


class Segments:
    def __init__(self, helper_files: HelperFiles, netns_dir: Path) -> None:
        self._files, self._netns_dir = helper_files, netns_dir
        self._domains = DomainDirectories(helper_files.state)
        self._tunnels: dict[Path, _Tunnel] = {}  # by note

    def __len__(self) -> int:
        return len(self._tunnels)

    def join(self, request: Request, plan: TapPlan, netlink: IPRoute) -> None:
        """Give a new tunnel its peers, from inside its namespace, and follow them from now on."""
        name = name_in(self._netns_dir, request.pod_network)
        if name is None:
            raise ClaimError(
                "the pod's network namespace is not in kinds.tap.netnsDir, so the Domain's members "
                "can't be followed: have that set to where the container runtime keeps them"
            )
        joined = _Tunnel(request.tap, plan, self._netns_dir / name, frozenset())
        self._update(joined, netlink, *self._read(joined, {}))
        note = self._files.taps_of(request.tap.claim_uid) / _NOTES / f"{plan.name}@{name}"
        note.parent.mkdir(exist_ok=True)  # and not its parents, which Unprepare may have removed
        note.write_text(request.tap.alias)
        self._tunnels[note] = joined

    def resume(self, plan_of: Callable[[TapId], TapPlan | None]) -> None:
        """Follow the tunnels that an earlier helper made."""
        for uid in files.names_in(self._files.state.claims):
            for note in (self._files.taps_of(uid) / _NOTES).glob("*@*"):
                try:
                    tap = TapId.from_alias(note.read_text())
                    if tap and (plan := plan_of(tap)) and plan.segment:
                        namespace = self._netns_dir / note.name.partition("@")[2]
                        self._tunnels[note] = _Tunnel(tap, plan, namespace)
                except (DriverError, OSError, ValueError) as error:
                    log.warning("can't follow the members for claim %s: %s", uid, describe(error))

    def follow(self, between: Callable[[], None]) -> None:
        """Update the tunnels whose Domains have changed, and call `between` after each."""
        cache: dict[Path, tuple[object, frozenset[Peer] | None]] = {}
        for note, followed in list(self._tunnels.items()):
            try:
                version, peers = self._read(followed, cache)
                if version != followed.version:
                    self._enter_and_update(followed, version, peers)
                    between()
            except (OSError, NetlinkError, ValueError) as error:
                self._report(note, followed, describe(error))

    def forget_ended(self) -> None:
        """Forget the tunnels whose claim or sandbox has gone."""
        for note, followed in list(self._tunnels.items()):
            if not (note.exists() and followed.namespace.exists()):
                note.unlink(missing_ok=True)
                del self._tunnels[note]

    def _read(
        self, followed: _Tunnel, cache: dict[Path, tuple[object, frozenset[Peer] | None]]
    ) -> tuple[object, frozenset[Peer]]:
        """Each Domain's files are looked at once a round, and read only if they have changed."""
        assert followed.plan.segment
        directory = self._domains.path(followed.plan.segment.domain_uid)
        version, peers = cache.get(directory) or (version_of_peers(directory), None)
        if peers is None and version != followed.version:
            peers = read_peers(directory)
        cache[directory] = version, peers
        return version, peers or frozenset()

    def _enter_and_update(self, followed: _Tunnel, version: object, peers: frozenset[Peer]) -> None:
        if _others(followed, peers) == followed.peers:  # only the members' readiness has changed
            followed.version = version
            return
        with followed.namespace.open("rb") as file, entered(file.fileno()), IPRoute() as netlink:
            index = socket.if_nametoindex(tunnel.link_name(followed.plan))
            if netlink.link("get", index=index)[0].get("ifalias") != followed.tap.alias:
                raise OSError(f"{followed.namespace} is now another pod's network namespace")
            self._update(followed, netlink, version, peers)

    @staticmethod
    def _update(
        followed: _Tunnel, netlink: IPRoute, version: object, peers: frozenset[Peer]
    ) -> None:
        current, wanted = followed.peers, _others(followed, peers)
        followed.peers = None  # in case this fails halfway
        change_peers(netlink, followed.plan, current, wanted)
        followed.peers, followed.version, followed.last_error = wanted, version, ""

    def _report(self, note: Path, followed: _Tunnel, error: str) -> None:
        self.forget_ended()
        if note in self._tunnels and error != followed.last_error:
            followed.last_error = error
            uid = followed.tap.claim_uid
            log.warning("can't update the peers of claim %s, and will keep trying: %s", uid, error)


def _others(followed: _Tunnel, peers: frozenset[Peer]) -> frozenset[Peer]:
    assert followed.plan.segment
    own_index = followed.plan.segment.index
    return frozenset(peer for peer in peers if peer.index != own_index)
