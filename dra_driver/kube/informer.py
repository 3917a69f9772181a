"""A local copy of some API objects, kept current by a list and then a watch."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from dra_driver.infra.signals import Signal
from dra_driver.infra.tasks import keep_trying
from dra_driver.kube.api import Api, SilentWatchError, WatchEvent
from dra_driver.kube.objects.meta import ApiObject
from dra_driver.kube.resources import Resource
from dra_driver.kube.transport import TABLE_WITHOUT_OBJECTS, ApiError
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import describe

T = TypeVar("T")
Read = TypeVar("Read", bound=ApiObject)
log = logging.getLogger(__name__)

# The API server sends a bookmark every minute, provided that its version is past the watch's.
SILENCE_TIMEOUT = 75.0
MAX_RELIST_DELAY = 10.0
_MIN_STABLE_WATCH = 10.0  # Backoff starts afresh after a watch that lasted this long.


class Informer(Generic[T]):
    """Holds `transform(object)` for each object, by UID, and nothing else of the object.

    A change that leaves the transformed value equal wakes no one.

    A watch is resumed only if the server ended it at the time that we asked for. After any other
    end, the informer lists again. The server may have been restored from a backup in between, and
    it would accept a watch from a version that it has not reached, and skip every change up to it.
    """

    def __init__(
        self,
        api: Api,
        resource: Resource[Read],
        transform: Callable[[Read], T],
        *,
        namespace: str = "",
        fields: str = "",
        labels: str = "",
        on_change: Callable[[T | None, T | None], None] | None = None,
        silence: float = SILENCE_TIMEOUT,
        max_relist_delay: float = MAX_RELIST_DELAY,
    ) -> None:
        self.objects: dict[str, T] = {}
        self.stale = True  # True until the first list, and from a watch's failure until the next.
        self.lists = 0  # The number of lists that have completed.
        self.interruptions = 0  # The API server may have restarted whenever this grows.
        self.changes = Signal()  # Notified after each change, and after each list.
        self._api, self._namespace = api, namespace
        self._resource: Resource[Any] = resource
        selectors = {"fieldSelector": fields, "labelSelector": labels}
        self._query = {key: value for key, value in selectors.items() if value}
        scope = ", ".join(filter(None, [namespace, *self._query.values()]))
        self._description = f"{resource} ({scope or 'all'})"
        self._transform: Callable[[Any], T] = transform
        self._on_change = on_change
        self._silence, self._max_relist_delay = silence, max_relist_delay
        self._version = ""

    @property
    def synced(self) -> bool:
        """Whether a list has completed. Until then, an object's absence means nothing."""
        return self.lists > 0

    async def run(self) -> None:
        while True:
            await keep_trying(f"watch {self._description}", self._list_and_watch)

    async def _list_and_watch(self) -> None:
        if self.stale:
            await self.list()
        started = time.monotonic()
        try:
            await self._watch()
        except SilentWatchError as error:
            # This is routine where nothing changes and etcd sends no progress notifications.
            log.debug("listing %s again: %s", self._description, error)
        except ApiError as error:
            self.interruptions += 1
            log.info("listing %s again: %s", self._description, error)
            # Every node's watch breaks at the same moment, so the lists are spread out. The delay
            # is shorter after a short watch, in case a proxy cuts every watch short.
            lasted = time.monotonic() - started
            await asyncio.sleep(random.uniform(0, min(max(1, lasted / 10), self._max_relist_delay)))
            if lasted < _MIN_STABLE_WATCH:
                raise

    async def list(self) -> None:
        """Read the objects once. If `run` follows, it starts with a watch."""
        found: dict[str, T] = {}
        version = ""
        async for page in self._api.pages(self._resource, self._namespace, self._query):
            found |= {item.uid: self._transformed(item) for item in page.items}
            version = page.version
        if _is_older(version, self._version):
            log.warning(
                "the API server has gone back from version %s to %s, as it does when etcd is "
                "restored: using the %s that it has now",
                self._version,
                version,
                self._description,
            )
        for uid in self.objects.keys() - found.keys():
            self._set(uid, None)
        for uid, value in found.items():
            self._set(uid, value)
        self._version, self.stale = version, False
        self.lists += 1
        self.changes.notify()

    async def _watch(self) -> None:
        query = {**self._query, "resourceVersion": self._version}
        silence = self._silence * random.uniform(1, 1.2)  # Nodes must not give up together.
        try:
            await self._api.watch(
                self._resource, self._namespace, query, self._apply, silence=silence
            )
        except BaseException:
            self.stale = True
            raise

    def _apply(self, event: WatchEvent[Any]) -> None:
        if event.type != "BOOKMARK":
            if not event.uid:
                raise ApiError("the API server sent a watch event that makes no sense")
            self._set(event.uid, None if event.object is None else self._transformed(event.object))
        self._version = event.version

    def _transformed(self, api_object: object) -> T:
        try:
            return self._transform(api_object)
        except ValueError as error:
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


def _is_older(version: str, other: str) -> bool:
    """Compare two resource versions, for the log only. Nothing else relies on their order."""
    return (version + other).isdecimal() and (len(version), version) < (len(other), other)


class VersionInformer(Informer[bool]):
    """Notifies `changes` after each list, and whenever the object of this name changes.

    Its cost does not depend on the object's size, because it asks for a table without the objects,
    as `kubectl get` can. Asking for the metadata alone would not do, because `kubectl apply` keeps
    a copy of the whole spec in an annotation.
    """

    def __init__(self, api: Api, resource: Resource[Any], ref: ObjectRef) -> None:
        fields = f"metadata.name={ref.name}"
        super().__init__(
            api, resource.read_as(ApiObject), bool, namespace=ref.namespace, fields=fields
        )
        self._query |= TABLE_WITHOUT_OBJECTS
        self._changed_at = ""

    @property
    def version(self) -> str:
        """The version of the last change that the current watch reported, or "" if there is none.

        A version from before the watch broke is not given, as etcd may have been restored since.
        """
        return "" if self.stale else self._changed_at

    async def list(self) -> None:
        self._changed_at = ""
        await super().list()

    def _apply(self, event: WatchEvent[Any]) -> None:
        self._version = event.version
        if event.type != "BOOKMARK":
            self._changed_at = event.version
            self.changes.notify()
