"""Channel claims: a workload's IMEX channel, given once its domain's daemon is ready here."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dra_driver.kinds.nvidia.compute_domain.fabric import CHANNELS, Fabric
from dra_driver.kinds.nvidia.compute_domain.settings import (
    LABEL,
    MARKER,
    ComputeDomain,
    ComputeDomainChannelConfig,
    find_domain,
    required_config,
)
from dra_driver.sdk import ClaimError, DriverError, Edits, Grant, Node, ObjectRef, WaitError
from dra_driver.sdk.cluster import NODES, Api, ApiError, OwnNode, retry_transient
from dra_driver.sdk.domains import DomainType
from dra_driver.sdk.runtime import Locks, Signal, files, on_disk, ticks, waiting_for

log = logging.getLogger(__name__)

_HOLD_PREFIX = "channel."  # followed by the domain's UID
_UNLABEL_TIMEOUT = 2.0
_RECHECK_LABEL = 30.0


class _Label:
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
            current, version = node.metadata.label(LABEL), node.metadata.resource_version
            wanted, ours = await on_disk(self._read)
            if current in wanted:
                await on_disk(self._mark, current)
            elif current in (None, ours):
                if current:
                    version = await self._set(None, version)
                current = next(iter(wanted), None)
                await on_disk(self._mark, current)
                if current:
                    await self._set(current, version)
            else:  # someone else's value
                await on_disk(self._mark, None)
            return current

    async def _set(self, value: str | None, version: str) -> str:
        """Change the Node if it still has this version, and return its new one."""
        changes = {"metadata": {"resourceVersion": version, "labels": {LABEL: value}}}
        try:
            node = await self._api.patch(NODES, "", self._node.name, changes)
        except ApiError as error:
            if error.status != 409:
                raise
            # The kubelet writes its Node too. With no status, the conflict counts as transient.
            raise ApiError(str(error)) from None
        log.info("node label %s is now %s", LABEL, value or "unset")
        return node.metadata.resource_version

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


class ChannelClaims:
    """Each holds its domain's channel on disk, and the node's label follows those holds."""

    def __init__(self, node: Node, domain_type: DomainType[ComputeDomain]) -> None:
        self._node, self._type = node, domain_type
        self._released = Signal()
        self._label = None
        if node.api and node.own:
            marker, locks = node.state.root / MARKER, node.state.locks
            self._label = _Label(node.api, node.own, marker, locks, self._held_domains)

    async def prepare(self, grant: Grant, claim: ObjectRef, fabric: Fabric) -> ObjectRef:
        config, domains = required_config(grant, ComputeDomainChannelConfig), self._node.domains
        found = await find_domain(domains, self._type, config.domain_id, claim.namespace)
        domain = found.ref
        fabric.channel_nodes(1)  # if there are none, fail before the label starts a pod
        await self._expect_label(domain, or_none=True)
        await domains.join(self._type, found, claim.uid)
        await on_disk(self.hold, domain, claim)
        await self._expect_label(domain)
        what = f'node "{self._node.name}" to be Ready in ComputeDomain {domain}: see its daemon pod'
        with waiting_for(lambda: what):
            await domains.wait(self._type, domain, lambda now: now.is_ready_on(self._node.name))
        return domain

    def hold(self, domain: ObjectRef, claim: ObjectRef) -> None:
        self._node.state.holds.share(_HOLD_PREFIX + domain.uid, claim.uid, durable=True)

    def edits(self, grant: Grant, fabric: Fabric) -> Edits:
        config = grant.config(ComputeDomainChannelConfig)
        count = CHANNELS if config and config.allocation_mode == "All" else 1
        return Edits(nodes=fabric.channel_nodes(count))

    async def released(self) -> None:
        """Try briefly to remove the label. If that fails, `keep_label` goes on trying."""
        if self._label:
            with suppress(DriverError, TimeoutError):
                async with asyncio.timeout(_UNLABEL_TIMEOUT):
                    await self._label.correct()
            self._released.notify()

    async def keep_label(self) -> None:
        if self._label and self._node.own:
            async for _ in ticks(self._released, self._node.own.changes, every=_RECHECK_LABEL):
                await self._label.correct()

    async def _expect_label(self, domain: ObjectRef, *, or_none: bool = False) -> None:
        assert self._label, "with no API server, no channel is offered"
        value = await retry_transient(self._label.reconcile)
        if value != domain.uid and not (or_none and value is None):
            raise WaitError(
                f'node "{self._node.name}" has the label {LABEL}={value}, so it is in another '
                f"ComputeDomain than {domain}: wait until that domain's pods have left the node"
            )

    def _held_domains(self) -> list[str]:
        return [key.removeprefix(_HOLD_PREFIX) for key in self._node.state.holds.keys(_HOLD_PREFIX)]
