"""Reads as much of the cluster as the user is allowed to, and caches each list."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from dra_driver.infra.probes import Check
from dra_driver.kube.api import NoDraError
from dra_driver.kube.transport import ApiError
from dra_driver.kube.untyped import CLASSES, EVENTS, NODES, PODS, SLICES, Resource
from dra_driver.kube.user_connection import Cluster
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import Json
from dra_driver.model.times import last_seen
from dra_driver.tools.diagnosis.agent_pods import (
    AGENT_LABELS,
    agents_by_node,
    checks_of,
    http_port,
    trim_agent,
)
from dra_driver.tools.diagnosis.api_objects import event_message, name_of, status_of
from dra_driver.tools.diagnosis.events import group_by_uid, trim_event
from dra_driver.tools.diagnosis.untyped_slices import Slice

T = TypeVar("T")

_CLUSTER_SCOPED = (NODES, SLICES, CLASSES)
# To select one object's Events, the API server reads all those of its namespace from etcd. Beyond
# this many objects in a namespace, it is cheaper to list them all once.
_MAX_EVENT_SEARCHES = 4
# Beyond this many objects of a resource, or nodes, one list replaces a request for each.
_MAX_SINGLE_READS = 64
_NODE_REQUEST_TIMEOUT = 5
_LOG_TAIL_QUERY = {"tailLines": "50", "limitBytes": "65536"}


class ForbiddenError(Exception):
    """The user may not read the object, so it is not known whether the object exists."""


class ClusterReader:
    def __init__(self, cluster: Cluster) -> None:
        self.api, self.version = cluster.api, cluster.version or ""
        self.forbidden: list[str] = []
        self._answers: dict[Hashable, asyncio.Future[Any]] = {}
        self._single_reads: dict[Hashable, set[str]] = defaultdict(set)

    async def once(self, key: Hashable, compute: Callable[[], Awaitable[T]]) -> T:
        """Compute a value for the first caller with this key, and share it with the others."""
        if key not in self._answers:
            self._answers[key] = asyncio.ensure_future(compute())
        answer: T = await self._answers[key]
        return answer

    async def has_dra(self) -> bool:
        return await self.once("DRA", self._has_dra)

    async def _has_dra(self) -> bool:
        try:
            return bool(await self.api.dra_version())
        except NoDraError:
            return False

    async def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        async def read_all() -> dict[str, Json]:
            return {name_of(item): item for item in await self.items(resource, namespace) or []}

        async def read() -> Json | None:
            if not self._reads_singly((resource, namespace), name) and (
                listed := await self.once((resource, namespace), read_all)
            ):
                return listed.get(name)
            found = await self.api.get(resource, namespace, name)
            return found and _trim(found)

        try:
            return await self.once((resource, namespace, name), read)
        except ApiError as error:
            if self._record_if_forbidden(error, resource.plural):
                raise ForbiddenError from None
            return None

    async def items(
        self, resource: Resource, namespace: str = "", *, fields: str = "", labels: str = ""
    ) -> list[Json] | None:
        """List the objects, or return None if the user may not."""
        return await self.collect(resource, _trim, namespace, fields=fields, labels=labels)

    async def collect(
        self,
        resource: Resource,
        keep: Callable[[Json], T | None],
        namespace: str = "",
        *,
        fields: str = "",
        labels: str = "",
    ) -> list[T] | None:
        """List what `keep` makes of each object, or return None if the user may not.

        Whole objects stay in memory only while their page is read. A resource that the cluster
        does not serve has no objects.
        """

        async def read() -> list[T] | None:
            selectors = {"fieldSelector": fields, "labelSelector": labels}
            query = {name: value for name, value in selectors.items() if value}
            try:
                return [
                    kept
                    async for page in _read_ahead(self.api.pages(resource, namespace, query))
                    for item in page.items
                    if (kept := keep(item)) is not None
                ]
            except ApiError as error:
                description = resource.plural
                if not namespace and resource not in _CLUSTER_SCOPED:
                    description += " of other namespaces"
                return None if self._record_if_forbidden(error, description) else []

        return await self.once((resource, keep, namespace, fields, labels), read)

    async def collect_everywhere(
        self,
        resource: Resource,
        keep: Callable[[Json], T | None],
        namespace: str,
        *,
        fields: str = "",
        labels: str = "",
    ) -> list[T] | None:
        """Collect from all namespaces or, if that is forbidden, from the given namespace."""
        found = await self.collect(resource, keep, fields=fields, labels=labels)
        if found is None:
            return await self.collect(resource, keep, namespace, fields=fields, labels=labels)
        return found

    async def slices(self, node: str = "") -> list[Slice] | None:
        if not node or self._reads_singly(SLICES, node):
            return await self.collect(SLICES, Slice.of, fields=_on_node(node))
        by_node = await self.once("slices by node", self._slices_by_node)
        return None if by_node is None else by_node[node]

    async def _slices_by_node(self) -> dict[str, list[Slice]] | None:
        if (slices := await self.slices()) is None:
            return None
        by_node = defaultdict(list)
        for resource_slice in slices:
            by_node[resource_slice.node].append(resource_slice)
        return by_node

    async def agents(self, node: str = "") -> dict[str, Json] | None:
        """Return the agents' pods by node: at least this node's, or else all."""
        fields = _on_node(node) if self._reads_singly("agents", node) else ""

        async def read() -> dict[str, Json] | None:
            pods = await self.collect(PODS, trim_agent, fields=fields, labels=AGENT_LABELS)
            return None if pods is None else agents_by_node(pods)

        return await self.once(("agents", fields), read)

    async def events(self, subject: Json) -> list[Json]:
        """Return the object's Events, oldest first.

        They are selected by UID, so those of a deleted object with the same name are ignored.
        """
        namespace, uid = subject["metadata"]["namespace"], subject["metadata"]["uid"]
        singly = self._reads_singly((EVENTS, namespace), uid, _MAX_EVENT_SEARCHES)
        fields = f"involvedObject.uid={uid}" if singly else ""

        async def read() -> dict[str, list[Json]]:
            events = await self.collect(EVENTS, trim_event, namespace, fields=fields)
            return group_by_uid(events or [])

        by_uid = await self.once(("events", namespace, fields), read)
        return sorted(by_uid.get(uid, []), key=last_seen)

    async def latest_event_message(self, subject: Json, reason: str) -> str:
        """Return the message of the object's latest Event with this reason, or ""."""
        events = [event for event in await self.events(subject) if event.get("reason") == reason]
        return event_message(events[-1]) if events else ""

    async def node_events(self, reason: str) -> list[Json]:
        """List the Events about nodes that have this reason.

        Kubernetes keeps them in the `default` namespace. A tenant could forge them in any other.
        """

        async def read() -> list[Json]:
            query = {"fieldSelector": f"involvedObject.kind=Node,reason={reason}"}
            try:
                return [_trim(event) async for event in self.api.items(EVENTS, "default", query)]
            except ApiError as error:
                self._record_if_forbidden(error, "events of nodes")
                return []

        return await self.once(("node events", reason), read)

    async def log(self, pod: Json, container: str, *, previous: bool) -> str:
        query = {"container": container, "previous": str(previous).lower(), **_LOG_TAIL_QUERY}
        async with self._best_effort_node_request("pods/log"):
            return await self.api.text(f"{_pod_path(pod)}/log", query)
        return ""

    async def agent_checks(self, agent: Json) -> list[Check]:
        async def ask() -> list[Check]:
            with suppress(ValueError):
                async with self._best_effort_node_request("pods/proxy"):
                    return await checks_of(self.api, ObjectRef.of(agent), http_port(agent))
            return []

        return await self.once(("checks", agent["metadata"]["uid"]), ask)

    @asynccontextmanager
    async def _best_effort_node_request(self, description: str) -> AsyncIterator[None]:
        """Ignore errors and timeouts in a request that the API server forwards to a node.

        The API server may be unable to reach the node, and the explanation can do without the
        answer.
        """
        try:
            async with asyncio.timeout(_NODE_REQUEST_TIMEOUT):
                yield
        except TimeoutError:
            pass
        except ApiError as error:
            if error.status == 403:
                self._record_if_forbidden(error, description)

    def _reads_singly(self, group: Hashable, name: str, most: int = _MAX_SINGLE_READS) -> bool:
        """Return whether the name is among the first few of its group that were asked for."""
        if len(names := self._single_reads[group]) < most:
            names.add(name)
        return name in names

    def _record_if_forbidden(self, error: ApiError, description: str) -> bool:
        """Return True and record it for a 403, return False for a 404, and raise other errors."""
        if error.status not in (403, 404):
            raise error
        if error.status == 403 and description not in self.forbidden:
            self.forbidden.append(description)
        return error.status == 403


async def _read_ahead(pages: AsyncIterator[T]) -> AsyncIterator[T]:
    """Yield each page after asking for the next, so that the server works while the caller does."""
    next_page = asyncio.ensure_future(anext(pages, None))
    try:
        while page := await next_page:
            next_page = asyncio.ensure_future(anext(pages, None))
            await asyncio.sleep(0)  # This lets the request be sent.
            yield page
    finally:
        next_page.cancel()


def _pod_path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


def _on_node(node: str) -> str:
    return f"spec.nodeName={node}" if node else ""


def _trim(api_object: Json) -> Json:
    """Drop the largest parts that no command reads."""
    api_object["metadata"].pop("managedFields", None)
    status_of(api_object).pop("images", None)
    return api_object
