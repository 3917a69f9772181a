"""The files that a Domain's pods see.

They are written once, into the Domain's directory. Each claim has a directory of its own, with hard
links to those files and its `identity.json`. Everything here blocks.
"""

import hashlib
import logging
from collections import deque
from contextlib import suppress
from ipaddress import IPv4Network
from pathlib import Path

import msgspec
from pydantic import BaseModel, ValidationError

from dra_driver.domains.directories import DomainDirectories, hold_key
from dra_driver.domains.egress import DomainEgress, Egress
from dra_driver.domains.members import is_size_met, keyed_members, member_json, members_of
from dra_driver.domains.network import guest_address
from dra_driver.domains.spec import check_contents, checked_egress, checked_subnet
from dra_driver.infra import files
from dra_driver.infra.files import as_json
from dra_driver.infra.projection import Contents, project, projected
from dra_driver.infra.state import DriverState
from dra_driver.kube.objects.domain import Domain, Member
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError, TenantError
from dra_driver.model.names import Json

log = logging.getLogger(__name__)

PEERS = "peers.json"
FORMED = "formed"
DELETED = "deleted"  # marks the directory of a deleted Domain, and is not shown to its claims
KEYS = "keys"  # a list of KeyedMember for the tap helper, which is not shown to claims
EGRESS = "egress"  # a DomainEgress for the tap helper, which is not shown to claims either

# Digests of a Domain's `egress` together with the file that it led to. Most updates change only the
# status. The generation alone would not do: after an etcd restore, it can come again.
_settled: deque[bytes] = deque(maxlen=1024)


def write_shared_files(domain: Domain, directory: Path) -> None:
    _write_egress(domain, directory / EGRESS)  # first, so that no claim has files but no rules
    shown, members, subnet = projected(directory), members_of(domain), None
    with suppress(TenantError):  # Prepare refuses such a Domain.
        subnet = checked_subnet(domain)
    if subnet:  # first, so that a guest can reach each member that `peers.json` has told it of
        files.replace(directory / KEYS, msgspec.json.encode(keyed_members(members)), durable=True)
    peers = [_peer(domain, member, subnet) for member in members]
    ready = is_size_met(domain.spec.size, members)
    formed = ready or FORMED in shown or (domain.status and domain.status.formed)
    contents = {
        **_spec_files(domain, shown),
        PEERS: as_json(peers),
        "hosts": "".join(_hosts_lines(domain, peer) for peer in peers if peer["address"]).encode(),
        **({"ready": b""} if ready else {}),
        **({FORMED: b""} if formed else {}),
    }
    # Durable, because a deleted Domain's files can't be fetched again after a power cut.
    project(directory, contents, durable=True)
    (directory / DELETED).unlink(missing_ok=True)  # An etcd restore can bring it back.


def mark_deleted(directory: Path) -> None:
    with suppress(FileNotFoundError):
        (directory / DELETED).touch()


def _write_egress(domain: Domain, path: Path) -> None:
    name, generation = domain.name, domain.metadata.generation

    def digest(content: bytes) -> bytes:
        source = f"{domain.uid} {generation} ".encode() + bytes(domain.spec.egress_text)
        return hashlib.sha256(source + content).digest()

    def as_file(generation: int, egress: Egress | None) -> bytes:
        stored = DomainEgress(name=name, generation=generation, egress=egress)
        return stored.model_dump_json(by_alias=True, exclude_none=True).encode()

    last = b""
    with suppress(FileNotFoundError):
        last = path.read_bytes()
    if digest(last) in _settled:
        return
    try:
        content = as_file(generation, checked_egress(domain))
    except TenantError as refusal:
        log.warning("%s; its guests keep the last valid egress, or else get none", refusal)
        content = last or as_file(0, Egress(enabled=False))
    files.replace(path, content, durable=True)
    _settled.append(digest(content))


def _spec_files(domain: Domain, shown: Contents) -> Contents:
    try:
        check_contents(domain)
    except TenantError as refusal:
        log.warning("%s; its pods keep the settings and files that they have", refusal)
        return {name: shown[name] for name in shown if name.startswith(("settings.json", "files"))}
    return {
        "settings.json": as_json(domain.spec.settings),
        "files": None,
        **{f"files/{name}": text.encode() for name, text in domain.spec.files.items()},
    }


def _peer(domain: Domain, member: Member, subnet: IPv4Network | None) -> Json:
    guest = subnet and guest_address(subnet, member.index)
    return member_json(member, domain.uid) | ({"guestAddress": str(guest)} if guest else {})


def _hosts_lines(domain: Domain, peer: Json) -> str:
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
                identity = as_json(slot.identity(msgspec.json.decode(peers.read_bytes())))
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
