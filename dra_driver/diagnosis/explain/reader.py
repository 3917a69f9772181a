"""The cluster as far as this user may see it. It reads each list once, and writes nothing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from dra_driver.cluster.api import NoDraError
from dra_driver.cluster.resources import CLASSES, EVENTS, NODES, SLICES, Resource
from dra_driver.cluster.transport import ApiError
from dra_driver.cluster.visit import Cluster
from dra_driver.diagnosis.agent_pods import checks_of, http_port
from dra_driver.diagnosis.api_objects import last_seen
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import Json
from dra_driver.probes import Check

_CLUSTER_SCOPED = (NODES, SLICES, CLASSES)
_NODE_ANSWERS_IN = 5
_END_OF_A_LOG = {"tailLines": "50", "limitBytes": "65536"}


class HiddenError(Exception):
    """The user may not read the object, which says nothing about whether it exists."""


class Reader:
    def __init__(self, cluster: Cluster) -> None:
        self.api, self.version = cluster.api, cluster.version or ""
        self.unseen: list[str] = []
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
            if self._note_if_forbidden(error, resource.plural):
                raise HiddenError from None
            return None

    async def items(
        self, resource: Resource, namespace: str = "", *, fields: str = "", labels: str = ""
    ) -> list[Json] | None:
        """None if the user may not list them. A resource that is not served has no items."""
        key = (resource, namespace, fields, labels)
        if key not in self._lists:
            selectors = {"fieldSelector": fields, "labelSelector": labels}
            query = {name: value for name, value in selectors.items() if value}
            try:
                found = self.api.items(resource, namespace, query)
                self._lists[key] = [item async for item in found]
            except ApiError as error:
                what = resource.plural
                if not namespace and resource not in _CLUSTER_SCOPED:
                    what += " of other namespaces"
                self._lists[key] = None if self._note_if_forbidden(error, what) else []
        return self._lists[key]

    async def everywhere(self, resource: Resource, own: str, *, fields: str = "") -> list[Json]:
        """Those of all namespaces, or failing that those of the user's own."""
        found = await self.items(resource, fields=fields)
        if found is None:
            found = await self.items(resource, own, fields=fields)
        return found or []

    async def warning(self, subject: Json, reason: str, outdated_by: str | None = None) -> str:
        """The latest such Event's message. A deleted namesake's don't count."""
        metadata = subject["metadata"]
        fields = f"involvedObject.uid={metadata['uid']}"
        events = await self.items(EVENTS, metadata["namespace"], fields=fields) or []
        relevant = (event for event in events if event.get("reason", "") in (reason, outdated_by))
        latest = max(relevant, key=last_seen, default={})
        message: str = latest.get("message", "") if latest.get("reason") == reason else ""
        return message.removeprefix("(combined from similar events): ")

    async def node_events(self, reason: str) -> list[Json]:
        """Kubernetes keeps them in `default`. Elsewhere, a tenant could have made them up."""
        query = {"fieldSelector": f"involvedObject.kind=Node,reason={reason}"}
        try:
            return [event async for event in self.api.items(EVENTS, "default", query)]
        except ApiError as error:
            self._note_if_forbidden(error, "events of nodes")
            return []

    async def log(self, pod: Json, container: str, *, previous: bool) -> str:
        query = {"container": container, "previous": str(previous).lower(), **_END_OF_A_LOG}
        async with self._from_a_node("pods/log"):
            return await self.api.text(f"{_path(pod)}/log", query)
        return ""

    async def agent_checks(self, agent: Json) -> list[Check]:
        with suppress(ValueError):
            async with self._from_a_node("pods/proxy"):
                return await checks_of(self.api, ObjectRef.of(agent), http_port(agent))
        return []

    @asynccontextmanager
    async def _from_a_node(self, what: str) -> AsyncIterator[None]:
        """The API server may have no way to the node, so the walk does without the answer."""
        try:
            async with asyncio.timeout(_NODE_ANSWERS_IN):
                yield
        except TimeoutError:
            pass
        except ApiError as error:
            if error.status == 403:
                self._note_if_forbidden(error, what)

    def _note_if_forbidden(self, error: ApiError, what: str) -> bool:
        """Whether it was forbidden, rather than absent. Any other error is raised again."""
        if error.status not in (403, 404):
            raise error
        if error.status == 403 and what not in self.unseen:
            self.unseen.append(what)
        return error.status == 403


def _path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
