"""Publishes each claimed tap in its claim's `status.devices`, with a member's public key.

The controller copies that key into the Domain's status, from which the other members learn it.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec import Raw
from msgspec.json import decode, encode
from msgspec.structs import replace

from dra_driver.kinds.tap.helper_files import HelperFiles, TapId
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.sdk import DRIVER, Grant, Node, ObjectRef, device_of_slot
from dra_driver.sdk.cluster import (
    ALLOCATED_CLAIMS,
    AllocatedClaim,
    Api,
    ApiError,
    DeviceStatus,
    Json,
    NetworkData,
)
from dra_driver.sdk.domains import DEVICE_STATUS_GATE, KEY_FIELD, parse_key
from dra_driver.sdk.runtime import (
    KeyedSemaphore,
    Signal,
    Tasks,
    files,
    in_background,
    keep_trying,
    on_disk,
    ticks,
)

log = logging.getLogger(__name__)

_KEY_POLL_INTERVAL = 0.08  # Each poll is one `stat`, and only while the node has a member.
_MAX_BACKOFF = 30.0
_QUIET_CONFLICTS = 2
_NO_DATA = DeviceStatus("", "", "").data


@dataclass(frozen=True)
class _Tap:
    id: TapId
    entry: DeviceStatus
    is_member: bool


@dataclass(eq=False)
class _Claim:
    ref: ObjectRef
    taps: tuple[_Tap, ...] = ()
    wanted: list[DeviceStatus] = field(default_factory=list)  # as last read from the disk
    is_finished: bool = False  # It has left the node, and its entries are gone.
    due: Signal = field(default_factory=Signal)

    @property
    def is_member(self) -> bool:
        return any(tap.is_member for tap in self.taps)


def is_tap(device: str) -> bool:
    return "tap" in (device, device_of_slot(device))


class ClaimStatuses:
    """Each agent publishes the claims that it has restored. Two agents read the same files, so
    they agree.
    """

    def __init__(self, node: Node) -> None:
        self._node, self._files = node, HelperFiles(node.state)
        self._restored: deque[tuple[ObjectRef, _Tap]] = deque()
        self._claims: dict[str, _Claim] = {}
        self._changed = Signal()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turns = KeyedSemaphore(total=4, per_key=3)  # by namespace

    def restored(self, grant: Grant, plan: TapPlan) -> None:
        """Have the tap's entry checked, and written if it differs. Any thread may call this."""
        assert grant.claim
        ref, results = grant.claim.ref, grant.claim.results
        result = next(one for one in results if one.request == grant.request and is_tap(one.device))
        network = NetworkData(plan.name, (f"{plan.guest}/{plan.subnet.prefixlen}",), plan.guest_mac)
        entry = DeviceStatus(DRIVER, result.pool, result.device, result.share_id, network)
        self._restored.append((ref, _Tap(TapId(ref.uid, grant.request), entry, bool(plan.segment))))
        if loop := self._loop:
            loop.call_soon_threadsafe(self._changed.notify)

    def unprepared(self, claim_uid: str) -> None:
        """The API server drops the entries with the allocation, but another pod may keep that."""
        if claim := self._claims.get(claim_uid):
            claim.due.notify()

    async def run(self) -> None:
        if not (api := self._node.api):
            return
        self._loop = asyncio.get_running_loop()
        async with Tasks() as tasks:
            async for _ in ticks(self._changed):
                self._update_claims()
                loops: dict[str, Callable[[], Awaitable[object]]] = {
                    f"follow claim {uid}": partial(self._follow, api, claim)
                    for uid, claim in self._claims.items()
                }
                if any(claim.is_member for claim in self._claims.values()):
                    loops["follow members' keys"] = self._follow_keys
                await tasks.keep_only(loops)

    def _update_claims(self) -> None:
        while self._restored:
            ref, tap = self._restored.popleft()
            claim = self._claims.setdefault(ref.uid, _Claim(ref))
            others = (other for other in claim.taps if other.id != tap.id)
            claim.taps, claim.is_finished = (*others, tap), False
            claim.due.notify()
        self._claims = {uid: one for uid, one in self._claims.items() if not one.is_finished}

    async def _follow_keys(self) -> None:
        seen, news = None, str(self._files.key_news)

        def outdated(claims: list[_Claim]) -> list[_Claim]:
            return [claim for claim in claims if self._read_entries(claim) != claim.wanted]

        while True:
            if (version := files.version_of(news)) != seen:
                members = [claim for claim in self._claims.values() if claim.is_member]
                for claim in await on_disk(outdated, members):
                    claim.due.notify()
                seen = version
            await asyncio.sleep(_KEY_POLL_INTERVAL)

    def _read_entries(self, claim: _Claim) -> list[DeviceStatus]:
        entries = {}  # A request with admin access may have the device of another request.
        for tap in sorted(claim.taps, key=lambda tap: (tap.is_member, tap.id.request)):
            if self._files.home(tap.id).exists():
                written = tap.is_member and files.read_regular(self._files.public_key(tap.id), 64)
                key = (written or b"").decode(errors="replace").strip()
                data = _data(key if parse_key(key) else None)
                entries[tap.entry.key] = replace(tap.entry, data=data)
        return list(entries.values())

    async def _follow(self, api: Api, claim: _Claim) -> None:
        what = f"publish the taps of claim {claim.ref} in its status"
        async for _ in ticks(claim.due):
            await keep_trying(what, partial(self._publish, api, claim), longest=_MAX_BACKOFF)

    async def _publish(self, api: Api, claim: _Claim) -> None:
        async with self._turns.acquire(claim.ref.namespace):
            taps = claim.taps
            claim.wanted = await on_disk(self._read_entries, claim)
            with in_background():
                await _write(api, claim.ref, claim.wanted, self._node.name)
        if not claim.wanted and claim.taps is taps:  # Otherwise it has been prepared again.
            claim.is_finished = True
            self._changed.notify()


def _data(key: str | None) -> Raw:
    return Raw(encode({KEY_FIELD: key})) if key else _NO_DATA


async def _write(api: Api, ref: ObjectRef, wanted: list[DeviceStatus], pool: str) -> None:
    """A conflict is routine, as the cluster changes a claim whenever a pod comes or goes."""
    for attempt in range(_QUIET_CONFLICTS + 1):
        found = await api.get(ALLOCATED_CLAIMS, ref.namespace, ref.name)
        if not (found and found.uid == ref.uid and (changes := _changes(found, wanted, pool))):
            return
        version = found.metadata.resource_version
        unchanged: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": ref.uid},
            {"op": "test", "path": "/metadata/resourceVersion", "value": version},
        ]
        try:
            stored = await api.patch(
                ALLOCATED_CLAIMS, ref.namespace, ref.name, unchanged + changes, "status"
            )
        except ApiError as error:
            if error.status in (404, 409, 422) and attempt < _QUIET_CONFLICTS:
                continue
            raise
        if not stored.status.devices and any(entry.text_field(KEY_FIELD) for entry in wanted):
            log.warning(
                "the API server dropped the key of claim %s, so its guest can't reach the other "
                "members: turn on the feature gate %s",
                ref,
                DEVICE_STATUS_GATE,
            )
        return


def _changes(claim: AllocatedClaim, wanted: list[DeviceStatus], pool: str) -> list[Json]:
    """Return a JSON Patch, which unlike a merge patch need not repeat other drivers' entries."""
    allocated = {(it.driver, it.pool, it.device, it.share_id) for it in claim.allocated.results}
    wanted = [entry for entry in wanted if entry.key in allocated]
    stored = [
        replace(entry, data=_data(entry.text_field(KEY_FIELD))) for entry in claim.status.devices
    ]
    changes: list[Json] = [
        {"op": "remove", "path": f"/status/devices/{position}"}
        for position, entry in reversed(list(enumerate(stored)))
        if (entry.driver, entry.pool) == (DRIVER, pool) and is_tap(entry.device)
        if entry not in wanted
    ]
    missing = [decode(encode(entry)) for entry in wanted if entry not in stored]
    if missing and not stored:
        return [{"op": "add", "path": "/status/devices", "value": missing}]
    return changes + [{"op": "add", "path": "/status/devices/-", "value": one} for one in missing]
