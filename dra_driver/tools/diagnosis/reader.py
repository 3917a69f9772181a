"""Reads as much of the cluster as the user may, and asks for nothing twice.

What the user may not read is unknown, and never absent. So each answer is a `Listed`, which says
whether it is known, and the reader notes what was refused.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Generic, TypeVar

from msgspec import Struct, convert

from dra_driver.kube import resources
from dra_driver.kube.api import NoDraError
from dra_driver.kube.connection import Cluster
from dra_driver.kube.objects.core import Event
from dra_driver.kube.objects.meta import ApiObject
from dra_driver.kube.objects.workloads import Pod, Workload
from dra_driver.kube.resources import CLASSES, EVENTS, NODES, SLICES, TAINT_RULES, Resource
from dra_driver.kube.transport import ApiError
from dra_driver.model.checks import Check
from dra_driver.model.errors import DriverError
from dra_driver.tools.diagnosis.installation import http_port

T = TypeVar("T")
U = TypeVar("U")
Object = TypeVar("Object", bound=ApiObject)

PODS = resources.PODS.read_as(Pod)
DAEMON_SETS = Resource[Any]("apps", "daemonsets", "v1").read_as(Workload)
DEPLOYMENTS = Resource[Any]("apps", "deployments", "v1").read_as(Workload)
WORKLOADS = {
    "Deployment": DEPLOYMENTS,
    "ReplicaSet": Resource[Any]("apps", "replicasets", "v1").read_as(Workload),
    "StatefulSet": Resource[Any]("apps", "statefulsets", "v1").read_as(Workload),
    "DaemonSet": DAEMON_SETS,
    "Job": Resource[Any]("batch", "jobs", "v1").read_as(Workload),
}

_CLUSTER_SCOPED = (NODES.plural, SLICES.plural, CLASSES.plural, TAINT_RULES[0].plural)
# Beyond this many objects of a resource, or nodes, one list replaces a request for each.
_MAX_SINGLE_READS = 64
# To select one object's Events, the API server reads all those of its namespace from etcd. Beyond
# this many objects in a namespace, it is cheaper to list them all once.
_MAX_EVENT_SEARCHES = 4
# The API server may be unable to reach a node, and a diagnosis can do without the answer.
_NODE_TIMEOUT = 5
_LOG_TAIL = {"tailLines": "50", "limitBytes": "65536"}


@dataclass(frozen=True)
class Listed(Generic[T]):
    """Objects, or none because they are not known. `Listed()` stands for what was not read."""

    items: list[T] = field(default_factory=list)
    is_known: bool = False
    refusal: ApiError | None = None

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def first(self) -> T | None:
        return next(iter(self.items), None)


class _StatusPage(Struct):
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class Report:
    """What an agent says of itself on /status."""

    checks: tuple[Check, ...] = ()
    error: Exception | None = None  # A ValueError means that the answer was not an agent's.

    @classmethod
    def of(cls, page: object) -> "Report":
        return cls(convert(page, _StatusPage).checks)


class Reader:
    def __init__(self, cluster: Cluster, *, keeps_going: bool = False) -> None:
        """An error other than a lack of permission is raised, unless it `keeps_going`."""
        self.api, self.version = cluster.api, cluster.version or ""
        self.now = time.time()  # Every age is measured from this.
        self.unseen: set[str] = set()  # what the user was not allowed to read
        self._keeps_going = keeps_going
        self._answers: dict[Hashable, asyncio.Future[Any]] = {}
        self._single_reads: dict[Hashable, set[str]] = defaultdict(set)
        self._event_groups: dict[str, frozenset[str]] = {}

    async def once(self, key: Hashable, compute: Callable[[], Awaitable[T]]) -> T:
        """Compute a value for the first caller with this key, and share it with the others."""
        if key not in self._answers:
            self._answers[key] = asyncio.ensure_future(compute())
        answer: T = await self._answers[key]
        return answer

    async def dra_version(self) -> str | None:
        async def read() -> str | None:
            try:
                return await self.api.dra_version()
            except NoDraError:
                return None

        return await self.once("DRA", read)

    async def list(
        self, resource: Resource[T], namespace: str = "", *, fields: str = "", labels: str = ""
    ) -> Listed[T]:
        return await self.collect(resource, _whole, namespace, fields=fields, labels=labels)

    async def collect(
        self,
        resource: Resource[T],
        keep: Callable[[T], U | None],
        namespace: str = "",
        *,
        fields: str = "",
        labels: str = "",
        or_else_in: str = "",
    ) -> Listed[U]:
        """List what `keep` makes of each object. The objects stay in memory only for their page.

        A user who may not list them in all namespaces gets those in the namespace `or_else_in`.
        """
        selectors = {"fieldSelector": fields, "labelSelector": labels}
        query = {name: value for name, value in selectors.items() if value}

        async def read() -> Listed[U]:
            if resource.version is None and not await self.dra_version():
                return Listed([], True)
            try:
                pages = _read_ahead(self.api.pages(resource, namespace, query))
                kept = (keep(item) async for page in pages for item in page.items)
                return Listed([item async for item in kept if item is not None], True)
            except ApiError as error:
                is_wide = not namespace and resource.plural not in _CLUSTER_SCOPED
                return self._refused(error, resource.plural + " of other namespaces" * is_wide)

        listed = await self.once((resource, keep, namespace, fields, labels), read)
        if or_else_in and not listed.is_known:
            return await self.collect(resource, keep, or_else_in, fields=fields, labels=labels)
        return listed

    async def get(self, resource: Resource[Object], namespace: str, name: str) -> Listed[Object]:
        """Read one object, of which the answer has one or none."""

        async def read_all() -> dict[str, Object]:
            return {item.name: item for item in await self.list(resource, namespace)}

        async def read() -> Listed[Object]:
            if not self._reads_singly((resource, namespace), name) and (
                by_name := await self.once((resource, namespace), read_all)
            ):
                return Listed([by_name[name]] if name in by_name else [], True)
            try:
                found = await self.api.get(resource, namespace, name)
            except ApiError as error:
                return self._refused(error, resource.plural)
            return Listed([found] if found else [], True)

        return await self.once((resource, namespace, name), read)

    def on_node(self, node: str) -> str:
        """Return a field selector for the node's objects, or none once many were asked for."""
        return f"spec.nodeName={node}" if self._reads_singly("on a node", node) else ""

    def expect_events_of(self, subjects: Iterable[ApiObject]) -> None:
        """Have one list serve all of these that are in a namespace, if they are many."""
        by_namespace = defaultdict(set)
        for subject in subjects:
            if subject.uid not in self._event_groups:
                by_namespace[subject.namespace].add(subject.uid)
        for uids in by_namespace.values():
            if len(uids) > _MAX_EVENT_SEARCHES:
                self._event_groups |= dict.fromkeys(uids, frozenset(uids))

    async def events(self, subject: ApiObject) -> Listed[Event]:
        """Return the object's Events, oldest first.

        They are selected by UID, so those of a deleted object with the same name are ignored.
        """
        uids = self._event_groups.setdefault(subject.uid, frozenset([subject.uid]))
        fields = f"involvedObject.uid={subject.uid}" if len(uids) == 1 else ""

        def keep(event: Event) -> Event | None:
            return event if event.involved_object.uid in uids else None

        async def read() -> dict[str, Listed[Event]]:
            listed = await self.collect(EVENTS, keep, subject.namespace, fields=fields)
            by_uid = {uid: Listed[Event]([], listed.is_known) for uid in uids}
            for event in sorted(listed, key=attrgetter("last_seen")):
                by_uid[event.involved_object.uid].items.append(event)
            return by_uid

        return (await self.once(uids, read))[subject.uid]

    async def node_events(self, reason: str) -> Listed[Event]:
        """List the Events about nodes that have this reason, latest first.

        Kubernetes keeps them in the `default` namespace. A tenant could forge them in any other.
        """

        async def read() -> Listed[Event]:
            query = {"fieldSelector": f"involvedObject.kind=Node,reason={reason}"}
            try:
                events = [event async for event in self.api.items(EVENTS, "default", query)]
            except ApiError as error:
                return self._refused(error, "events of nodes")
            return Listed(sorted(events, key=attrgetter("last_seen"), reverse=True), True)

        return await self.once(("node events", reason), read)

    async def log(self, pod: Pod, container: str, *, previous: bool) -> str:
        """Return the end of a container's log, or "" if it can't be had."""
        query = {"container": container, "previous": str(previous).lower(), **_LOG_TAIL}
        try:
            async with asyncio.timeout(_NODE_TIMEOUT):
                return await self.api.text(f"{_path_of(pod)}/log", query)
        except (ApiError, TimeoutError) as error:
            self._note(error, "pods/log")
            return ""

    async def ask(self, agent: Pod, seconds: float | None = _NODE_TIMEOUT) -> Report:
        """Ask an agent for its checks, through the API server's proxy."""

        async def read() -> Report:
            path = f"{_path_of(agent)}:{http_port(agent)}/proxy/status"
            try:
                async with asyncio.timeout(seconds):
                    page = await self.api.read(path, {"key": agent.uid})
                return Report.of(page)
            except (ApiError, TimeoutError, ValueError) as error:
                self._note(error, "pods/proxy")
                return Report(error=error)

        return await self.once(("status", agent.uid), read)

    def _reads_singly(self, group: Hashable, name: str) -> bool:
        """Return whether the name is among the first few of its group that were asked for."""
        if len(names := self._single_reads[group]) < _MAX_SINGLE_READS:
            names.add(name)
        return name in names

    def _refused(self, error: ApiError, what: str) -> Listed[Any]:
        if self._note(error, what) or self._keeps_going:
            return Listed(refusal=error)
        if error.status != 404:
            raise error
        return Listed([], True)  # A resource that the cluster does not serve has no objects.

    def _note(self, error: Exception, what: str) -> bool:
        """Return whether the error is a lack of permission, and note it if so."""
        if is_forbidden := isinstance(error, ApiError) and error.status == 403:
            self.unseen.add(what)
        return is_forbidden


@dataclass(frozen=True)
class Scope:
    """Which objects a command looks at, as kubectl's -n, -A and -l choose them."""

    namespace: str  # With `all_namespaces`, it is what a user gets who may not read them all.
    all_namespaces: bool = False
    labels: str = ""

    async def collect(
        self, reader: Reader, resource: Resource[T], keep: Callable[[T], U | None], labels: str = ""
    ) -> Listed[U]:
        if self.all_namespaces:
            return await reader.collect(resource, keep, labels=labels, or_else_in=self.namespace)
        return await reader.collect(resource, keep, self.namespace, labels=labels)

    def forbidden_error(self, resource: Resource[Any]) -> DriverError:
        return DriverError(
            f'you may not list {resource.plural} in namespace "{self.namespace}": '
            "name another with -n, or ask the cluster's admin for that permission"
        )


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


def _whole(item: T) -> T:
    return item


def _path_of(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
