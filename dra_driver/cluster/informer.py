"""A local copy of some objects, kept current by a list and then watches."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing
from typing import Generic, TypeVar

from dra_driver.cluster.api import Api
from dra_driver.cluster.resources import Resource
from dra_driver.cluster.transport import ApiError
from dra_driver.concurrency.retries import keep_trying
from dra_driver.concurrency.signals import Signal
from dra_driver.model.errors import describe
from dra_driver.model.names import Json

T = TypeVar("T")

# The API server sends a bookmark every minute, so a watch that is silent for longer is dead.
SILENCE = 75.0
_SHORTEST_WATCH = 1.0


class Informer(Generic[T]):
    """Holds `keep(object)` for each object, by UID. A change that `keep` drops wakes no one."""

    def __init__(
        self,
        api: Api,
        resource: Resource,
        keep: Callable[[Json], T],
        *,
        namespace: str = "",
        fields: str = "",
        labels: str = "",
        on_change: Callable[[T | None, T | None], None] | None = None,
        silence: float = SILENCE,
    ) -> None:
        self.objects: dict[str, T] = {}
        self.synced = False  # until then, an object's absence means nothing
        self.interruptions = 0  # the API server may have restarted whenever this grows
        self.changes = Signal()
        self._api, self._resource, self._namespace = api, resource, namespace
        selectors = {"fieldSelector": fields, "labelSelector": labels}
        self._query = {key: value for key, value in selectors.items() if value}
        self._keep, self._on_change, self._silence = keep, on_change, silence
        self._version: str | None = None  # None: list first

    async def run(self) -> None:
        scope = ", ".join(filter(None, [self._namespace, *self._query.values()]))
        while True:
            started = time.monotonic()
            await keep_trying(f"watch {self._resource} ({scope or 'all'})", self._list_and_watch)
            # A server that ends each watch at once must not be asked in a tight loop.
            await asyncio.sleep(started + _SHORTEST_WATCH - time.monotonic())

    async def _list_and_watch(self) -> None:
        if self._version is None:
            await self._list()
        started = time.monotonic()
        try:
            await self._watch({**self._query, "resourceVersion": self._version or ""})
        except ApiError as error:
            self.interruptions += 1
            if error.status in (404, 410, 504):  # not served, version too old, version too new
                self._version = None
            # After a watch that held for a while, backoff starts afresh.
            if error.status != 410 and time.monotonic() - started < self._silence:
                raise

    async def _list(self) -> None:
        found: dict[str, T] = {}
        version = None
        async for page in self._api.pages(self._resource, self._namespace, self._query):
            found |= {item["metadata"]["uid"]: self._kept(item) for item in page["items"]}
            version = page["metadata"]["resourceVersion"]
        for uid in self.objects.keys() - found.keys():  # deleted while we weren't watching
            self._set(uid, None)
        for uid, kept in found.items():
            self._set(uid, kept)
        self._version, self.synced = version, True
        self.changes.notify()

    async def _watch(self, query: Mapping[str, str]) -> None:
        events = self._api.watch(self._resource, self._namespace, query, silence=self._silence)
        async with aclosing(events):  # type: ignore[type-var]
            async for event in events:
                self._apply(event)

    def _apply(self, event: Json) -> None:
        match event:
            case {"type": "ERROR", "object": {"code": int(code)} as status}:
                raise ApiError.from_status(status, code)
            case {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(version)}}}:
                self._version = version
            case {
                "type": "ADDED" | "MODIFIED" | "DELETED" as change,
                "object": {"metadata": {"uid": str(uid), "resourceVersion": str(version)}},
            }:
                self._set(uid, None if change == "DELETED" else self._kept(event["object"]))
                self._version = version
            case _:
                self._version = None
                raise ApiError("the API server sent a watch event that makes no sense")

    def _kept(self, api_object: Json) -> T:
        try:
            return self._keep(api_object)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            self._version = None  # or the next watch would begin with the same event
            what = f"one of {self._resource} that makes no sense"
            raise ApiError(f"the API server sent {what}: {describe(error)}") from None

    def _set(self, uid: str, new: T | None) -> None:
        old = self.objects.get(uid)
        if new == old:
            return
        if new is None:
            del self.objects[uid]
        else:
            self.objects[uid] = new
        if self._on_change:
            self._on_change(old, new)
        self.changes.notify()
