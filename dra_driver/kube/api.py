"""The Kubernetes API's verbs, on top of the HTTP transport."""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import quote

from cachetools import TTLCache
from msgspec import UNSET, Raw, UnsetType, field
from tenacity import AsyncRetrying, retry_if_exception

from dra_driver.infra.tasks import backoff, waiting_for
from dra_driver.kube.objects.meta import ApiObject, Fields, decode
from dra_driver.kube.resources import DRA_GROUP, DRA_VERSIONS, Resource
from dra_driver.kube.transport import (
    MAX_RESPONSE_BYTES,
    ApiError,
    TooLargeError,
    Transport,
)
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json

T = TypeVar("T")
Stored = TypeVar("Stored", bound=ApiObject)
log = logging.getLogger(__name__)

_DISCOVERY_TTL = 600.0
_MAX_PAGE_BYTES = 4 * 1024 * 1024  # unless the page has only one object
_WATCH_LIFETIME = (300, 600)  # A range of seconds, so that nodes don't reconnect together.
_MAX_EARLY_END, _MAX_LATE_END = 0.25, 5.0  # These allow for clock drift, and for connecting.


class NoDraError(ApiError):
    def __init__(self) -> None:
        super().__init__(f"the cluster serves none of {DRA_GROUP} {', '.join(DRA_VERSIONS)}", 404)


class SilentWatchError(ApiError):
    """A watch sent nothing for so long that its connection may be dead."""


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    version: str


@dataclass(frozen=True)
class WatchEvent(Generic[T]):
    type: str  # ADDED, MODIFIED, DELETED or BOOKMARK
    version: str
    uid: str = ""  # A bookmark has none, and neither has a table.
    object: T | None = None  # It is given if it has a UID and still exists.


class _Event(Fields, frozen=True):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Raw


class _Position(Fields, frozen=True):
    resource_version: str
    uid: str = ""
    next_page: str = field(name="continue", default="")


class _Versioned(Fields, frozen=True):
    metadata: _Position


class _List(_Versioned, frozen=True):
    kind: str = ""
    items: list[Raw] | UnsetType | None = UNSET


class _GroupVersion(Fields, frozen=True):
    version: str


class _Group(Fields, frozen=True):
    versions: tuple[_GroupVersion, ...] = ()


class Api:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._discovery: TTLCache[str, str] = TTLCache(1, _DISCOVERY_TTL)

    async def dra_version(self) -> str:
        """Return the best version of the DRA API that the cluster serves, or raise NoDraError."""
        if known := self._discovery.get(DRA_GROUP):
            return known
        try:
            group = await self.read_as(_Group, f"/apis/{DRA_GROUP}")
        except ApiError as error:
            raise NoDraError() if error.status == 404 else error from None
        served = {entry.version for entry in group.versions}
        for version in DRA_VERSIONS:
            if version in served:
                self._discovery[DRA_GROUP] = version
                return version
        raise NoDraError

    async def get(
        self, resource: Resource[T], namespace: str, name: str, *, min_version: str = ""
    ) -> T | None:
        """Read an object. Return None only if the server says that this object does not exist.

        A bare 404, as for a version that is not served, proves nothing and is an error.
        With `min_version`, the server may answer from its cache, and so spare etcd.
        """
        query = {"resourceVersion": min_version} if min_version else None
        try:
            return await self._object("GET", resource, namespace, name, query=query)
        except ApiError as error:
            if error.status == 404 and error.about == name:
                return None
            raise

    async def read(self, path: str, query: Mapping[str, str] | None = None) -> Json:
        """Return the JSON at a path that does not name an object, such as /version."""
        return await self.read_as(dict, path, query)

    async def read_as(
        self, as_type: type[T], path: str, query: Mapping[str, str] | None = None
    ) -> T:
        """Return the JSON at a path that does not name an object, such as /version."""
        text = await self._transport.request("GET", path, query)
        return _parsed(text, partial(decode, as_type=as_type))

    async def text(self, path: str, query: Mapping[str, str]) -> str:
        """Return the plain text at a path, such as a pod's log."""
        return await self._transport.text(path, query)

    async def pages(
        self, resource: Resource[T], namespace: str = "", query: Mapping[str, str] | None = None
    ) -> AsyncGenerator[Page[T], None]:
        """List objects page by page. All the pages show the same moment.

        Pages get shorter where the objects are large, and longer again after those.
        """
        paging, limit = dict(query or {}), resource.page
        while True:
            paging["limit"] = str(limit)
            most = _MAX_PAGE_BYTES if limit > 1 else MAX_RESPONSE_BYTES
            try:
                text = await self._call("GET", resource, namespace, query=paging, max_bytes=most)
            except TooLargeError:
                if limit == 1:
                    raise
                limit = max(limit // 4, 1)
                continue
            if len(text) < _MAX_PAGE_BYTES / 4:
                limit = min(2 * limit, resource.page)
            page, paging["continue"] = _page(text, resource)
            del text  # Otherwise it stays in memory beside the next one.
            yield page
            del page
            if not paging["continue"]:
                return

    async def items(
        self, resource: Resource[T], namespace: str = "", query: Mapping[str, str] | None = None
    ) -> AsyncIterator[T]:
        async for page in self.pages(resource, namespace, query):
            for item in page.items:
                yield item

    async def find(self, resource: Resource[Stored], ref: ObjectRef) -> Stored | None:
        """Return this very object, if it exists. It takes the right to list, and not to get."""
        by_name = {"fieldSelector": f"metadata.name={ref.name}"}
        listed = [one async for one in self.items(resource, ref.namespace, by_name)]
        return next((one for one in listed if one.uid == ref.uid), None)

    async def watch(
        self,
        resource: Resource[T],
        namespace: str,
        query: Mapping[str, str],
        on_event: Callable[[WatchEvent[T]], None],
        *,
        silence: float,
    ) -> None:
        """Pass each event to `on_event`, and return when the server ends the watch on time.

        Any other end is an ApiError, even a clean one: a proxy ends the stream cleanly when the
        server behind it goes away. No event for `silence` seconds is a SilentWatchError.
        """
        lifetime = random.randint(*_WATCH_LIFETIME)
        options = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(lifetime)}
        path = await self._path(resource, namespace)
        parse = partial(_event, resource=resource)
        query = {**query, **options}
        stream = self._transport.stream(path, query, silence=2 * silence)
        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            async with asyncio.timeout(silence) as timeout, aclosing(stream):  # type: ignore[type-var]
                async for line in stream:
                    on_event(_parsed(line, parse))
                    del line  # Otherwise it stays in memory until the next one comes.
                    timeout.reschedule(clock() + silence)
        except TimeoutError:
            raise SilentWatchError(f"the watch was silent for {silence:.0f} s") from None
        if not lifetime - _MAX_EARLY_END < clock() - started < lifetime + _MAX_LATE_END:
            raise ApiError("the API server, or a proxy in front of it, ended the watch")

    async def create(self, resource: Resource[T], body: Json, *, dry_run: bool = False) -> T:
        namespace = body["metadata"].get("namespace", "")
        query = {"dryRun": "All"} if dry_run else {}
        return await self._object("POST", resource, namespace, query=query, body=body)

    async def create_strictly(
        self, resource: Resource[T], namespace: str, text: bytes, *, dry_run: bool = False
    ) -> T:
        """Create an object from JSON text. A field that the server does not know is refused."""
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return await self._object("POST", resource, namespace, query=query, body=text)

    async def review(self, resource: Resource[T], spec: Json) -> T:
        """Ask a question, such as a SelfSubjectAccessReview. The answer is no stored object."""
        text = await self._call("POST", resource, "", body={"metadata": {}, "spec": spec})
        answer: T = _parsed(text, partial(decode, as_type=resource.object_type))
        return answer

    async def update(self, resource: Resource[T], body: Json) -> T:
        """Replace an object. This fails with status 409 if its resourceVersion has changed."""
        metadata = body["metadata"]
        names = metadata.get("namespace", ""), metadata["name"]
        return await self._object("PUT", resource, *names, body=body)

    async def patch(
        self,
        resource: Resource[T],
        namespace: str,
        name: str,
        changes: Json | list[Json],
        subresource: str = "",
    ) -> T:
        """Apply a merge patch, or a JSON Patch if `changes` is a list of operations."""
        return await self._object("PATCH", resource, namespace, name, subresource, body=changes)

    async def delete(self, resource: Resource[Any], ref: ObjectRef) -> None:
        """Delete this object if it still exists, and never a later one of the same name."""
        only_this = {"preconditions": {"uid": ref.uid}}
        try:
            await self._call("DELETE", resource, ref.namespace, ref.name, body=only_this)
        except ApiError as error:
            if error.status != 404:
                raise

    async def _object(
        self,
        method: str,
        resource: Resource[T],
        *names: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
    ) -> T:
        text = await self._call(method, resource, *names, query=query, body=body)
        return _parsed(text, resource.parse)

    async def _call(
        self,
        method: str,
        resource: Resource[Any],
        *names: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        max_bytes: int = MAX_RESPONSE_BYTES,
    ) -> bytes:
        path = await self._path(resource, *names)
        try:
            return await self._transport.request(method, path, query, body, max_bytes)
        except ApiError as error:
            if error.status != 404 or error.about:
                raise
            if resource.version:
                message = f"the cluster does not serve {resource}: install its CRD (HTTP 404)"
                raise ApiError(message, 404) from None
            self._discovery.clear()  # An upgrade has removed this version.
            raise ApiError(f"the cluster no longer serves {path}") from None

    async def _path(self, resource: Resource[Any], namespace: str, *names: str) -> str:
        version = resource.version or await self.dra_version()
        parts = ["apis", resource.group, version] if resource.group else ["api", version]
        parts += ["namespaces", namespace] if namespace else []
        parts += [resource.plural, *filter(None, names)]
        return "/" + "/".join(quote(part, safe="") for part in parts)


def _parsed(text: bytes | Raw, parse: Callable[[bytes | Raw], T]) -> T:
    try:
        return parse(text)
    except ValueError as fault:
        raise ApiError(
            f"the API server sent something other than a JSON object of the expected form "
            f"({fault}): {bytes(memoryview(text)[:80])!r}"
        ) from None


def _page(text: bytes, resource: Resource[T]) -> tuple[Page[T], str]:
    """Return a page, and the token for the next one."""
    listed = _parsed(text, partial(decode, as_type=_List))
    if listed.items is UNSET and listed.kind != "Table":  # An empty list is proof for cleanup.
        raise ApiError(f"the API server sent {text[:80]!r} in place of a list")
    items = [_parsed(item, resource.parse) for item in listed.items or []]
    return Page(items, listed.metadata.resource_version), listed.metadata.next_page


def _event(line: bytes | Raw, resource: Resource[T]) -> WatchEvent[T]:
    event = decode(line, _Event)
    if event.type == "ERROR":
        status = decode(event.object, dict)
        code = status.get("code")
        raise ApiError.from_status(status, code if isinstance(code, int) else 0)
    position = decode(event.object, _Versioned).metadata
    exists = position.uid and event.type in ("ADDED", "MODIFIED")
    found = resource.parse(event.object) if exists else None
    return WatchEvent(event.type, position.resource_version, position.uid, found)


async def retry_transient(call: Callable[[], Awaitable[T]]) -> T:
    """Retry the call after each transient API error, until the caller's own deadline."""
    last = "the API server"

    def worth_retrying(error: BaseException) -> bool:
        nonlocal last
        if isinstance(error, ApiError) and error.transient:
            last = f"the API server: {error}"
            return True
        return False

    with waiting_for(lambda: last, fault=True):
        retry = retry_if_exception(worth_retrying)
        async for attempt in AsyncRetrying(retry=retry, wait=backoff(2), reraise=True):
            with attempt:
                result = await call()
    return result


@contextmanager
def skip_on_error(what: str) -> Iterator[None]:
    """Cleanup goes on to the next object, unless the API server is gone or asks for a rest."""
    try:
        yield
    except (DriverError, OSError) as doubt:
        if isinstance(doubt, ApiError) and doubt.status in (0, 401, 429):
            raise
        log.warning("cleanup leaves %s for next time: %s", what, doubt)
