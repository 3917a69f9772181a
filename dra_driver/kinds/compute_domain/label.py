"""The node label that makes NVIDIA's controller start a domain's daemon pod here."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from dra_driver.infra.cluster.api import Api
from dra_driver.infra.cluster.own_node import OwnNode
from dra_driver.infra.cluster.resources import NODES
from dra_driver.infra.cluster.transport import ApiError
from dra_driver.infra.concurrency.threads import on_disk
from dra_driver.infra.storage import files
from dra_driver.infra.storage.locks import Locks
from dra_driver.kinds.compute_domain.description import LABEL
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import Json

log = logging.getLogger(__name__)


class NodeLabel:
    """The label follows the channel claims. A value that none of our claims asked for is left.

    A marker file names the value that is ours to remove, so that a removal which the API server
    missed is still made after a restart.
    """

    def __init__(
        self, api: Api, node: OwnNode, marker: Path, locks: Locks, wanted: Callable[[], list[str]]
    ) -> None:
        self._api, self._node, self._marker, self._locks = api, node, marker, locks
        self._wanted = wanted
        self._turn = asyncio.Lock()

    async def correct(self) -> None:
        """Reconcile only if the informer shows a need, so that an idle node asks nothing."""
        wanted, ours = await on_disk(self._read)
        shown = self._node.facts.labels.get(LABEL) if self._node.facts else None
        right = (shown == ours and ours in wanted) if wanted else ours is None
        if not right:
            await self.reconcile()

    async def reconcile(self) -> str | None:
        """Returns the label's value afterwards."""
        async with self._turn:
            node = await self._api.get(NODES, "", self._node.name)
            if node is None:
                raise ClaimError(f'there is no Node "{self._node.name}": check --node-name')
            current: str | None = (node["metadata"].get("labels") or {}).get(LABEL)
            wanted, ours = await on_disk(self._read)
            if current in wanted:
                await on_disk(self._mark, current)
            elif current in (None, ours):
                if current:
                    node = await self._set(None, node["metadata"]["resourceVersion"])
                current = next(iter(wanted), None)
                await on_disk(self._mark, current)
                if current:
                    await self._set(current, node["metadata"]["resourceVersion"])
            else:  # someone else's value
                await on_disk(self._mark, None)
            return current

    async def _set(self, value: str | None, version: str) -> Json:
        changes = {"metadata": {"resourceVersion": version, "labels": {LABEL: value}}}
        try:
            node = await self._api.patch(NODES, "", self._node.name, changes)
        except ApiError as error:
            if error.status != 409:
                raise
            # The kubelet writes its Node too. With no status, the conflict counts as transient.
            raise ApiError(str(error)) from None
        log.info("node label %s is now %s", LABEL, value or "unset")
        return node

    def _read(self) -> tuple[list[str], str | None]:
        """The domains that channel claims hold, and the value that is ours to remove."""
        marked = files.read_regular(self._marker, 64)
        return self._wanted(), marked.decode(errors="replace") if marked else None

    def _mark(self, value: str | None) -> None:
        with self._locks.holding("node label"):
            if value:
                files.replace(self._marker, value.encode(), durable=True)
            else:
                self._marker.unlink(missing_ok=True)
