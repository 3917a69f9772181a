"""Events on this agent's Node, for `kubectl describe node`.

An Event is named after what it says, so a restart or a second agent adds to its count and makes
no duplicate.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cachetools import TTLCache

from dra_driver.cluster.api import Api
from dra_driver.cluster.own_node import OwnNode
from dra_driver.cluster.resources import EVENTS
from dra_driver.cluster.transport import ApiError
from dra_driver.concurrency.signals import Signal, ticks
from dra_driver.model.names import DRIVER, Json, shortened
from dra_driver.model.times import timestamp

log = logging.getLogger(__name__)

_NAMESPACE = "default"  # where Kubernetes keeps the Events of objects that have no namespace
_REPEAT = 1800.0  # half of an Event's usual life, so that a lasting fault stays on show
_MOST_EVENTS = 25  # in that time
_LOOK_AGAIN = 5.0
_LONGEST_MESSAGE = 1024


@dataclass(frozen=True)
class Notice:
    reason: str
    message: str


class NodeEvents:
    def __init__(self, api: Api, node: OwnNode, notices: Callable[[], Iterable[Notice]]) -> None:
        self._api, self._node, self._notices = api, node, notices
        self._told: TTLCache[Notice, None] = TTLCache(_MOST_EVENTS, _REPEAT)

    async def run(self, *changes: Signal) -> None:
        async for _ in ticks(self._node.changes, *changes, every=_LOOK_AGAIN):
            for notice in [*self._notices()]:
                facts = self._node.facts
                if facts and notice not in self._told and len(self._told) < _MOST_EVENTS:
                    await self._tell(notice, facts.uid)

    async def _tell(self, notice: Notice, node_uid: str) -> None:
        try:
            await self._write(self._event(notice, node_uid))
        except ApiError as error:
            if error.transient or error.status == 409:
                raise
            log.warning("can't record the Event %s: %s", notice.reason, error)
        self._told[notice] = None

    async def _write(self, event: Json) -> None:
        name = event["metadata"]["name"]
        if earlier := await self._api.get(EVENTS, _NAMESPACE, name):
            again = {"count": earlier.get("count", 1) + 1, "lastTimestamp": event["lastTimestamp"]}
            await self._api.patch(EVENTS, _NAMESPACE, name, again)
        else:
            await self._api.create(EVENTS, event)

    def _event(self, notice: Notice, node_uid: str) -> Json:
        node, now = self._node.name, timestamp()
        digest = hashlib.sha256(repr((node_uid, notice.reason, notice.message)).encode())
        name = f"{shortened(node, 230)}.{digest.hexdigest()[:16]}"
        return {
            "metadata": {"namespace": _NAMESPACE, "name": name},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid},
            "type": "Warning",
            "reason": notice.reason,
            "message": notice.message[:_LONGEST_MESSAGE],
            "source": {"component": DRIVER, "host": node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
