"""Removes the files that no claim holds and no Domain names any more."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from dra_driver.domains.artifacts.cache import ArtifactCache, Item
from dra_driver.infra import metrics
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import skip_on_error
from dra_driver.kube.objects.domain import Domain
from dra_driver.model.claims import ObjectRef

log = logging.getLogger(__name__)

ReadDomain = Callable[[ObjectRef], Awaitable[Domain | None]]  # a live read; None if it is gone


async def sweep(cache: ArtifactCache, items: Sequence[Item], read_domain: ReadDomain) -> int:
    """Return how many Domains were read. Only a live read is proof."""
    named: dict[ObjectRef, set[str]] = {}
    for item in (item for item in items if not item.holders):
        with skip_on_error(f"artifact {item.key.sha256} of {item.key.namespace}"):
            for ref in item.entry.domains:
                if ref not in named:
                    named[ref] = _digests(await read_domain(ref))
                if item.key.sha256 in named[ref]:
                    break
            else:
                await on_disk(_remove, cache, item)
    return len(named)


def _digests(domain: Domain | None) -> set[str]:
    return {artifact.sha256.lower() for artifact in domain.spec.artifacts} if domain else set()


def _remove(cache: ArtifactCache, item: Item) -> None:
    with cache.locked():
        if cache.remove(item.key, unless=lambda: cache.item(item.key).last_used != item.last_used):
            metrics.REMOVALS.labels("artifact").inc()
            log.info("removed artifact %s of %s", item.key.sha256, item.key.namespace)
