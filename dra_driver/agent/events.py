"""Events on this agent's Node, for `kubectl describe node`.

An Event is named after what it says, so a restart or a second agent adds to its count and makes
no duplicate.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from cachetools import TTLCache

from dra_driver.infra.signals import Signal, ticks
from dra_driver.kube.api import Api
from dra_driver.kube.own_node import OwnNode
from dra_driver.kube.resources import EVENTS
from dra_driver.kube.transport import ApiError
from dra_driver.model.names import DRIVER, Json, shortened
from dra_driver.model.reasons import Reason
from dra_driver.model.times import timestamp

log = logging.getLogger(__name__)

_NAMESPACE = "default"  # Kubernetes keeps the Events of cluster-scoped objects here.
# This is half of an Event's usual lifetime, so that a lasting fault stays visible.
_REPEAT_INTERVAL = 1800.0
_MAX_EVENTS = 25  # This many are recorded in each such interval.
_POLL_INTERVAL = 5.0
_MAX_MESSAGE_LENGTH = 1024


@dataclass(frozen=True)
class Notice:
    reason: Reason
    message: str
    annotations: Mapping[str, str] = field(default_factory=dict, compare=False)


class NodeEvents:
    def __init__(self, api: Api, node: OwnNode, notices: Callable[[], Iterable[Notice]]) -> None:
        self._api, self._node, self._notices = api, node, notices
        self._recorded: TTLCache[Notice, None] = TTLCache(_MAX_EVENTS, _REPEAT_INTERVAL)

    async def run(self, *changes: Signal) -> None:
        async for _ in ticks(self._node.changes, *changes, every=_POLL_INTERVAL):
            for notice in [*self._notices()]:
                facts = self._node.facts
                if facts and notice not in self._recorded and len(self._recorded) < _MAX_EVENTS:
                    await self._record(notice, facts.uid)

    async def _record(self, notice: Notice, node_uid: str) -> None:
        try:
            await self._write(notice, node_uid)
        except ApiError as error:
            if error.transient or error.status == 409:
                raise
            log.warning("can't record the Event %s: %s", notice.reason, error)
        self._recorded[notice] = None

    async def _write(self, notice: Notice, node_uid: str) -> None:
        node, now = self._node.name, timestamp()
        digest = hashlib.sha256(repr((node_uid, notice.reason.value, notice.message)).encode())
        name = f"{shortened(node, 230)}.{digest.hexdigest()[:16]}"
        metadata = {"namespace": _NAMESPACE, "name": name, "annotations": notice.annotations}
        latest: Json = {"metadata": metadata, "lastTimestamp": now}
        if earlier := await self._api.get(EVENTS, _NAMESPACE, name):
            await self._api.patch(EVENTS, _NAMESPACE, name, latest | {"count": earlier.count + 1})
            return
        event = {
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid},
            "type": "Warning",
            "reason": notice.reason,
            "message": notice.message[:_MAX_MESSAGE_LENGTH],
            "source": {"component": DRIVER, "host": node},
            "firstTimestamp": now,
            "count": 1,
        }
        await self._api.create(EVENTS, event | latest)
