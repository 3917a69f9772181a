"""Reads as much of the cluster as the user is allowed to, and caches each list."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from dra_driver.infra.cluster.api import NoDraError
from dra_driver.infra.cluster.resources import CLASSES, EVENTS, NODES, SLICES, Resource
from dra_driver.infra.cluster.transport import ApiError
from dra_driver.infra.cluster.user_connection import Cluster
from dra_driver.infra.probes import Check
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.agent_pods import checks_of, http_port
from dra_driver.tools.diagnosis.api_objects import last_seen

_CLUSTER_SCOPED = (NODES, SLICES, CLASSES)
_NODE_REQUEST_TIMEOUT = 5
_LOG_TAIL_QUERY = {"tailLines": "50", "limitBytes": "65536"}


class ForbiddenError(Exception):
    """The user may not read the object, so it is not known whether the object exists."""


class ClusterReader:
    def __init__(self, cluster: Cluster) -> None:
        self.api, self.version = cluster.api, cluster.version or ""
        self.forbidden: list[str] = []
        self._lists: dict[object, list[Json] | None] = {}

    async def has_dra(self) -> bool:
        try:
            return bool(await self.api.dra_version())
        except NoDraError:
            return False

    async def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        try:
            return await self.api.get(resource, namespace, name)
        except ApiError as error:
            if self._record_if_forbidden(error, resource.plural):
                raise ForbiddenError from None
            return None

    async def items(
        self, resource: Resource, namespace: str = "", *, fields: str = "", labels: str = ""
    ) -> list[Json] | None:
        """List the objects, or return None if the user may not.

        A resource that the cluster does not serve has no objects.
        """
        key = (resource, namespace, fields, labels)
        if key not in self._lists:
            selectors = {"fieldSelector": fields, "labelSelector": labels}
            query = {name: value for name, value in selectors.items() if value}
            try:
                found = self.api.items(resource, namespace, query)
                self._lists[key] = [item async for item in found]
            except ApiError as error:
                description = resource.plural
                if not namespace and resource not in _CLUSTER_SCOPED:
                    description += " of other namespaces"
                self._lists[key] = None if self._record_if_forbidden(error, description) else []
        return self._lists[key]

    async def items_in_all_namespaces(
        self, resource: Resource, namespace: str, *, fields: str = ""
    ) -> list[Json]:
        """List the objects in all namespaces or, if that is forbidden, in the given namespace."""
        found = await self.items(resource, fields=fields)
        if found is None:
            found = await self.items(resource, namespace, fields=fields)
        return found or []

    async def latest_event_message(
        self, subject: Json, reason: str, superseded_by: str | None = None
    ) -> str:
        """Return the message of the object's latest Event with this reason, or "".

        A later Event with the reason `superseded_by` cancels it. Events are selected by UID, so
        those of a deleted object with the same name are ignored.
        """
        metadata = subject["metadata"]
        fields = f"involvedObject.uid={metadata['uid']}"
        events = await self.items(EVENTS, metadata["namespace"], fields=fields) or []
        relevant = (event for event in events if event.get("reason", "") in (reason, superseded_by))
        latest = max(relevant, key=last_seen, default={})
        message: str = latest.get("message", "") if latest.get("reason") == reason else ""
        return message.removeprefix("(combined from similar events): ")

    async def node_events(self, reason: str) -> list[Json]:
        """List the Events about nodes that have this reason.

        Kubernetes keeps them in the `default` namespace. A tenant could forge them in any other.
        """
        query = {"fieldSelector": f"involvedObject.kind=Node,reason={reason}"}
        try:
            return [event async for event in self.api.items(EVENTS, "default", query)]
        except ApiError as error:
            self._record_if_forbidden(error, "events of nodes")
            return []

    async def log(self, pod: Json, container: str, *, previous: bool) -> str:
        query = {"container": container, "previous": str(previous).lower(), **_LOG_TAIL_QUERY}
        async with self._best_effort_node_request("pods/log"):
            return await self.api.text(f"{_pod_path(pod)}/log", query)
        return ""

    async def agent_checks(self, agent: Json) -> list[Check]:
        with suppress(ValueError):
            async with self._best_effort_node_request("pods/proxy"):
                return await checks_of(self.api, ObjectRef.of(agent), http_port(agent))
        return []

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

    def _record_if_forbidden(self, error: ApiError, description: str) -> bool:
        """Return True and record it for a 403, return False for a 404, and raise other errors."""
        if error.status not in (403, 404):
            raise error
        if error.status == 403 and description not in self.forbidden:
            self.forbidden.append(description)
        return error.status == 403


def _pod_path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
