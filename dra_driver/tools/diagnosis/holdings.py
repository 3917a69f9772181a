"""What `claims` shows: who holds which of a node's devices, on both routes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from dra_driver.agent.claims.records import StoredClaim, stored_claims
from dra_driver.agent.classic.holders import ClassicHolders, Holder
from dra_driver.agent.config import DriverConfig
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.agent.routes.gate import RouteRecords
from dra_driver.agent.routes.ledger_keeper import stored_listings
from dra_driver.domains.artifacts.cache import MANIFEST, ArtifactCache, Item, State
from dra_driver.domains.directories import HOLD_PREFIX, DomainDirectories
from dra_driver.infra.state import DriverState
from dra_driver.model.devices import Route
from dra_driver.model.errors import DriverError
from dra_driver.model.names import is_uid

Held = dict[tuple[str, str], set[str]]  # the ids, by pod and resource


@dataclass(frozen=True)
class Holding:
    route: Route
    pods: list[str]  # namespace/name, or the UID where only that is known
    devices: list[str]  # as the scheduler or the kubelet names them
    # Unconfirmed: only the kubelet's checkpoint has it, so an init container's or an ended pod's.
    state: Literal["held", "preparing", "unpreparing", "unconfirmed", "unreadable"]
    since: datetime | None = None
    claim: str | None = None
    claim_uid: str | None = None
    resource: str | None = None
    domains: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class UnpreparingHolding(Holding):
    error: str | None = None  # why the latest attempt failed


@dataclass(frozen=True)
class HeldArtifact:
    namespace: str
    name: str
    sha256: str
    state: State
    size: int  # of the download
    received: int
    bytes_on_disk: int  # which is what counts against the limits
    claims: int  # how many hold it, or wait for it
    error: str | None

    @classmethod
    def of(cls, item: Item) -> "HeldArtifact":
        key, entry = item.key, item.entry
        return cls(
            namespace=key.namespace,
            name=entry.name,
            sha256=key.sha256,
            state=item.state,
            size=item.size,
            received=item.received,
            bytes_on_disk=item.bytes_on_disk,
            claims=item.holders,
            error=entry.error if item.state == "failed" else None,
        )


@dataclass(frozen=True)
class Holdings:
    node: str
    claims: list[Holding]
    gaps: list[str]  # why the list may be incomplete
    artifacts: list[HeldArtifact]


async def holdings(config: DriverConfig, statuses: list[KindStatus]) -> Holdings:
    gaps: list[str] = []
    users: dict[str, set[str]] = {}
    names = _classic_names(config.kubelet_dir, statuses)
    holders = ClassicHolders(config.kubelet_dir, config.classic_dir)
    listed: list[Holder] = []
    checkpointed: list[Holder] = []
    try:
        users = await PodResources(config.kubelet_dir).pods_by_claim()
        listed = await holders.listed(names)
    except DriverError as error:
        gaps.append(f"can't ask the kubelet which pods hold what: {error}")
    try:
        checkpointed = await holders.checkpointed(names)
    except DriverError as error:
        gaps.append(f"init containers are left out: {error}")
    domains = DomainDirectories(DriverState(config.kubelet_dir))
    found = [_of_claim(stored, users, domains) for stored in stored_claims(config.kubelet_dir)]
    found += _classic(_by_pod(listed), _by_pod(checkpointed), config.kubelet_dir / "pods")
    found.sort(key=lambda holding: (holding.pods, holding.claim or "", holding.resource or ""))
    items = ArtifactCache(DriverState(config.kubelet_dir)).items()
    artifacts = [item for item in items if item.key.form != MANIFEST or item.state != "cached"]
    return Holdings(config.node_name, found, gaps, [HeldArtifact.of(item) for item in artifacts])


def _classic_names(kubelet_dir: Path, statuses: list[KindStatus]) -> set[str]:
    """Today's, and those that pods may hold from before a change of hardware or config."""
    names = {one.resource for one in stored_listings(DriverState(kubelet_dir)) if one.resource}
    for found in statuses:
        names.update(resource.name for resource in found.offer.classic)
        names.update(found.kind.classic_names)
        records = RouteRecords(DriverState(kubelet_dir, found.kind.driver))
        names.update(records.load(found.key).classic)
    return names


def _of_claim(
    stored: StoredClaim, users: Mapping[str, set[str]], directories: DomainDirectories
) -> Holding:
    uids = filter(is_uid, _after(HOLD_PREFIX, stored.holds))
    domains = [origin.ref.name if (origin := directories.origin(uid)) else uid for uid in uids]
    if stored.record is None:
        exclusive = _after(DriverState.device_key(""), stored.holds)
        return Holding(
            Route.DRA, [], exclusive, "unreadable", claim_uid=stored.uid, domains=domains
        )
    record, claim = stored.record, stored.record.claim
    owner = {str(claim.pod)} if claim.pod else set()
    listed = {f"{claim.ref.namespace}/{name}" for name in users.get(str(claim.ref), ())}
    holding = Holding(
        Route.DRA,
        pods=sorted(listed | owner),
        devices=[result.device for result in claim.results],
        state="unpreparing" if stored.unpreparing else "held" if record.prepared else "preparing",
        since=_moment(stored.prepared_at),
        claim=str(claim.ref),
        claim_uid=stored.uid,
        domains=domains,
    )
    if stored.unpreparing:
        return UnpreparingHolding(**asdict(holding), error=record.undo_error)
    return holding


def _after(prefix: str, keys: Iterable[str]) -> list[str]:
    return [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]


def _by_pod(holders: Iterable[Holder]) -> Held:
    held: Held = defaultdict(set)
    for holder in holders:
        held[holder.pod, holder.resource].update(holder.ids)
    return held


def _classic(listed: Held, checkpointed: Held, pods_dir: Path) -> list[Holding]:
    """The list names pods and the checkpoint has their UIDs, so only the ids join the two."""
    uids = {
        (resource, device_id): uid
        for (uid, resource), ids in checkpointed.items()
        for device_id in ids
    }
    unlisted, found = dict(checkpointed), []
    for (pod, resource), ids in listed.items():
        uid = uids.get((resource, min(ids, default="")), "")
        every = sorted(ids | unlisted.pop((uid, resource), set()))
        since = _admitted(pods_dir, uid)
        found.append(Holding(Route.CLASSIC, [pod], every, "held", since, resource=resource))
    for (uid, resource), ids in unlisted.items():
        since = _admitted(pods_dir, uid)
        if since or not pods_dir.is_dir():  # or else the kubelet has removed the pod
            found.append(
                Holding(Route.CLASSIC, [uid], sorted(ids), "unconfirmed", since, resource=resource)
            )
    return found


def _admitted(pods_dir: Path, uid: str) -> datetime | None:
    """The kubelet fills a pod's directory as it starts the pod. The agent's pod can't see it."""
    with suppress(OSError):
        if is_uid(uid):
            return _moment((pods_dir / uid).stat().st_mtime)
    return None


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(int(seconds), UTC)
