"""A claim's own directory for one Domain: the shared files, hard-linked, and `identity.json`.

Everything here blocks.
"""

import json
import logging
from contextlib import suppress
from ipaddress import IPv4Network
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dra_driver.domains.directories import DomainDirectories, hold_key
from dra_driver.domains.members import is_ready, member_json, members_of
from dra_driver.domains.network import guest_address, subnet_of
from dra_driver.domains.spec import check_contents
from dra_driver.infra.files import as_json
from dra_driver.infra.projection import Contents, project, projected
from dra_driver.infra.state import DriverState
from dra_driver.kube.objects.domain import Member
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError, TenantError
from dra_driver.model.names import Json

log = logging.getLogger(__name__)

PEERS = "peers.json"
FORMED = "formed"
DELETED = "deleted"  # marks the directory of a deleted Domain, and is not shown to its claims


def _spec_files(domain: Json, shown: Contents) -> Contents:
    try:
        check_contents(domain)
    except TenantError as refusal:
        log.warning("%s; its pods keep the settings and files that they have", refusal)
        return {name: shown[name] for name in shown if name.startswith(("settings.json", "files"))}
    spec = domain.get("spec") or {}
    return {
        "settings.json": as_json(spec.get("settings") or {}),
        "files": None,
        **{f"files/{name}": text.encode() for name, text in (spec.get("files") or {}).items()},
    }


def shared_files(domain: Json, shown: Contents) -> Contents:
    """Return what the Domain's directory should have. `shown` is what it has now."""
    ref, members, subnet = ObjectRef.of(domain), members_of(domain), None
    with suppress(ValueError):  # Prepare refuses such a Domain
        subnet = subnet_of(domain)
    peers = [_peer(ref, member, subnet) for member in members]
    ready = is_ready(domain, members)
    formed = ready or FORMED in shown or (domain.get("status") or {}).get("formed")
    return {
        **_spec_files(domain, shown),
        PEERS: as_json(peers),
        "hosts": "".join(_hosts_lines(ref, peer) for peer in peers if peer["address"]).encode(),
        **({"ready": b""} if ready else {}),
        **({FORMED: b""} if formed else {}),
    }


def _peer(domain: ObjectRef, member: Member, subnet: IPv4Network | None) -> Json:
    guest = subnet and guest_address(subnet, member.index)
    return member_json(member, domain.uid) | ({"guestAddress": str(guest)} if guest else {})


def _hosts_lines(domain: ObjectRef, peer: Json) -> str:
    lines = f"{peer['address']} {peer['pod']} member-{peer['index']}.{domain.name}\n"
    if guest := peer.get("guestAddress"):
        lines += f"{guest} guest-{peer['index']}.{domain.name}\n"
    return lines


class Slot(BaseModel):
    """One claim's use of one Domain.

    It is stored as the note on the claim's hold, so that an update needs no claim record.
    """

    claim: ObjectRef
    domain: ObjectRef
    node: str
    pod: ObjectRef | None = None  # the claim's owner
    artifacts: dict[str, str] | None = None  # the digests that it was prepared with, by name

    def identity(self, peers: list[Json]) -> Json:
        identity = self.model_dump(exclude_none=True)
        for peer in peers:
            if self.pod and peer["podUID"] == self.pod.uid:
                identity |= {"index": peer["index"], "mac": peer["mac"]}
        return identity


class ClaimFiles:
    def __init__(self, state: DriverState, directories: DomainDirectories) -> None:
        self._state, self._directories = state, directories

    def directory(self, slot: Slot) -> Path:
        return self._state.claim_directory(slot.claim.uid) / slot.domain.name

    def has_files(self, domain_uid: str) -> bool:
        return bool(projected(self._directories.path(domain_uid)))

    def write_claim_files(self, slot: Slot) -> None:
        """Link the Domain's files into the claim's directory. The caller has the claim's lock."""
        with self._directories.locked(slot.domain.uid):
            shared = projected(self._directories.path(slot.domain.uid))
            # If the shared files were lost, the claim keeps its links until the watch is back.
            if peers := shared.get(PEERS):
                identity = as_json(slot.identity(json.loads(peers.read_bytes())))
                project(self.directory(slot), {**shared, "identity.json": identity})

    def update_all(self, domain_uid: str) -> None:
        """Update the files of each of the Domain's claims, and then raise the first failure."""
        failures: list[Exception] = []
        for claim_uid in self._state.holds.holders(hold_key(domain_uid)):
            try:
                self._update(domain_uid, claim_uid)
            except (DriverError, OSError) as failure:
                failures.append(failure)
        if failures:
            raise failures[0]

    def _update(self, domain_uid: str, claim_uid: str) -> None:
        with self._state.locks.holding(self._state.claim_lock(claim_uid)):
            note = self._state.holds.note(hold_key(domain_uid), claim_uid)
            try:
                slot = Slot.model_validate_json(note or "")
            except ValidationError:
                return  # The claim has gone, or a crash cut the note short and a rebuild follows.
            self.write_claim_files(slot)
