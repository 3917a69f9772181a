"""Kubernetes verbs over the transport."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import TypeVar
from urllib.parse import quote

from cachetools import TTLCache
from tenacity import AsyncRetrying, retry_if_exception

from dra_driver.cluster.resources import DRA_GROUP, DRA_VERSIONS, Resource
from dra_driver.cluster.transport import ApiError, TooLargeError, Transport
from dra_driver.concurrency.retries import backoff
from dra_driver.concurrency.tasks import waiting_for
from dra_driver.model.errors import quoted
from dra_driver.model.names import Json

T = TypeVar("T")

_DISCOVERY_LASTS = 600.0


class NoDraError(ApiError):
    def __init__(self) -> None:
        super().__init__(f"the cluster serves none of {DRA_GROUP} {', '.join(DRA_VERSIONS)}", 404)


class Api:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._discovery: TTLCache[str, str] = TTLCache(1, _DISCOVERY_LASTS)

    async def dra_version(self) -> str:
        """The best version of the DRA API that the cluster serves, or NoDraError."""
        if known := self._discovery.get(DRA_GROUP):
            return known
        try:
            group = await self._transport.request("GET", f"/apis/{DRA_GROUP}")
        except ApiError as error:
            raise NoDraError() if error.status == 404 else error from None
        served = {entry["version"] for entry in group.get("versions", [])}
        for version in DRA_VERSIONS:
            if version in served:
                self._discovery[DRA_GROUP] = version
                return version
        raise NoDraError

    async def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        """A live read. None only if the server says that this very object does not exist.

        A bare 404, as for a version that is not served, proves nothing and is an error.
        """
        try:
            return _checked(await self._call("GET", resource, namespace, name))
        except ApiError as error:
            if error.status == 404 and error.about == name:
                return None
            raise

    async def read(self, path: str) -> Json:
        """What is served at a path that is no object's, such as /version."""
        return await self._transport.request("GET", path)

    async def text(self, path: str, query: Mapping[str, str]) -> str:
        """What is served as plain text, such as a pod's log."""
        return await self._transport.text(path, query)

    async def pages(
        self, resource: Resource, namespace: str = "", query: Mapping[str, str] | None = None
    ) -> AsyncIterator[Json]:
        """A live list. Its pages all show one moment."""
        paging, limit = dict(query or {}), resource.page
        while True:
            paging["limit"] = str(limit)
            try:
                page = await self._call("GET", resource, namespace, query=paging)
            except TooLargeError:
                if limit := limit // 4:
                    continue
                raise
            yield _checked_page(page)
            if not page["metadata"].get("continue"):
                return
            paging["continue"] = page["metadata"]["continue"]

    async def items(
        self, resource: Resource, namespace: str = "", query: Mapping[str, str] | None = None
    ) -> AsyncIterator[Json]:
        async for page in self.pages(resource, namespace, query):
            for item in page["items"]:
                yield item

    async def watch(
        self, resource: Resource, namespace: str, query: Mapping[str, str], *, silence: float
    ) -> AsyncIterator[Json]:
        lifetime = random.randint(300, 600)  # spread out, so that nodes don't reconnect together
        options = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(lifetime)}
        path = await self._path(resource, namespace)
        stream = self._transport.stream(path, {**query, **options}, silence=silence)
        async with aclosing(stream):  # type: ignore[type-var]
            async for event in stream:
                yield event

    async def create(self, resource: Resource, body: Json, *, dry_run: bool = False) -> Json:
        namespace = body["metadata"].get("namespace", "")
        query = {"dryRun": "All"} if dry_run else {}
        return await self._call("POST", resource, namespace, query=query, body=body)

    async def update(self, resource: Resource, body: Json) -> Json:
        """Fails with status 409 if the object changed since the body's resourceVersion."""
        metadata = body["metadata"]
        names = metadata.get("namespace", ""), metadata["name"]
        return await self._call("PUT", resource, *names, body=body)

    async def patch(
        self, resource: Resource, namespace: str, name: str, changes: Json, subresource: str = ""
    ) -> Json:
        return await self._call("PATCH", resource, namespace, name, subresource, body=changes)

    async def delete(self, resource: Resource, api_object: Json) -> None:
        """Delete this object, never a successor of the same name. Already gone is fine."""
        metadata = api_object["metadata"]
        names = metadata.get("namespace", ""), metadata["name"]
        only_this = {"preconditions": {"uid": metadata["uid"]}}
        try:
            await self._call("DELETE", resource, *names, body=only_this)
        except ApiError as error:
            if error.status != 404:
                raise

    async def _call(
        self,
        method: str,
        resource: Resource,
        *names: str,
        query: Mapping[str, str] | None = None,
        body: Json | None = None,
    ) -> Json:
        path = await self._path(resource, *names)
        try:
            return await self._transport.request(method, path, query, body)
        except ApiError as error:
            if error.status != 404 or error.about:
                raise
            if resource.version:
                message = f"the cluster does not serve {resource}: install its CRD (HTTP 404)"
                raise ApiError(message, 404) from None
            self._discovery.clear()  # an upgrade took this version away
            raise ApiError(f"the cluster no longer serves {path}") from None

    async def _path(self, resource: Resource, namespace: str, *names: str) -> str:
        version = resource.version or await self.dra_version()
        parts = ["apis", resource.group, version] if resource.group else ["api", version]
        parts += ["namespaces", namespace] if namespace else []
        parts += [resource.plural, *filter(None, names)]
        return "/" + "/".join(quote(part, safe="") for part in parts)


def _checked(api_object: object) -> Json:
    """A proxy in the way may answer 200 with anything, and that must not pass for proof."""
    match api_object:
        case dict({"metadata": {"name": str(), "uid": str()}}):
            return api_object
    raise ApiError(f"the API server sent {quoted(api_object)} in place of an object")


def _checked_page(page: Json) -> Json:
    match page:
        case {"metadata": {"resourceVersion": str()}, "items": list() | None as items}:
            return {**page, "items": [_checked(item) for item in items or []]}
    raise ApiError(f"the API server sent {quoted(page)} in place of a list")


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Ride out the API server's passing faults, until the caller's own deadline."""
    last = "the API server"

    def worth_retrying(error: BaseException) -> bool:
        nonlocal last
        if isinstance(error, ApiError) and error.transient:
            last = f"the API server: {error}"
            return True
        return False

    retry = retry_if_exception(worth_retrying)
    with waiting_for(lambda: last):
        async for attempt in AsyncRetrying(retry=retry, wait=backoff(2), reraise=True):
            with attempt:
                result = await call()
    return result
