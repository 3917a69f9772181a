"""How a claim takes its artifacts from the cache. Everything here blocks."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dra_driver.domains.artifacts.cache import HOLD_PREFIX, ArtifactCache, Entry, Key
from dra_driver.domains.artifacts.settings import ArtifactSettings
from dra_driver.domains.artifacts.space import make_room
from dra_driver.domains.artifacts.spec import Artifact, ArtifactError, ArtifactFaultError
from dra_driver.infra import files
from dra_driver.model import reasons
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError, TenantError

_MAX_DOMAINS = 256  # that one entry remembers


@contextmanager
def naming(artifact: Artifact, domain: ObjectRef) -> Iterator[None]:
    try:
        yield
    except ArtifactError as error:
        named = ClaimError if isinstance(error, ArtifactFaultError) else TenantError
        raise named(reasons.artifact_failed(domain.name, artifact.name, error)) from None


def last_failure(entry: Entry, more: str = "") -> ArtifactError:
    return (ArtifactFaultError if entry.is_fault else ArtifactError)(f"{entry.error}{more}")


def hold(
    cache: ArtifactCache, claim_uid: str, domain: ObjectRef, artifacts: Sequence[Artifact]
) -> None:
    """Hold these, and no longer any that the Domain named when the claim began to wait."""
    keys = {Key(domain.namespace, artifact.sha256).hold for artifact in artifacts}
    held = {key for key in cache.holds.held_by(claim_uid) if key.startswith(HOLD_PREFIX)}
    for key in keys:
        if key not in held or cache.holds.note(key, claim_uid) is None:
            cache.holds.share(key, claim_uid, domain.uid)
    for key in held - keys:
        if cache.holds.note(key, claim_uid) == domain.uid:
            cache.holds.drop(key, claim_uid)


def request(
    cache: ArtifactCache, settings: ArtifactSettings, domain: ObjectRef, artifact: Artifact
) -> bool:
    """Return whether the file is there. If not, its download is due, and has room reserved."""
    key = Key(domain.namespace, artifact.sha256)
    entry = cache.entry(key)
    if entry and domain in entry.domains and is_cached(cache, key, artifact):
        cache.mark_used(key)
        return True
    with cache.locked():
        item = cache.item(key)
        entry, cached = item.entry, is_cached(cache, key, artifact)
        wanted = Entry(name=artifact.name, url=artifact.url, size=artifact.size)
        if (entry.url, entry.size) == (wanted.url, wanted.size) and not cached:
            if entry.error and (left := entry.retry_at - time.time()) > 0:
                raise last_failure(entry, f" (the next attempt is in {left:.0f} s or more)")
            wanted.failures = entry.failures
        if not cached and (item.state == "failed" or item.reserved != artifact.size):
            make_room(cache, settings, key, artifact.size)
        wanted.domains = tuple(dict.fromkeys([domain, *entry.domains]))[:_MAX_DOMAINS]
        cache.save(key, wanted)
    return cached


def is_cached(cache: ArtifactCache, key: Key, artifact: Artifact) -> bool:
    try:
        size = cache.file(key).stat().st_size
    except FileNotFoundError:
        return False
    if size != artifact.size:
        raise ArtifactError(
            f"the file with its sha256 has {size} bytes, and the Domain says {artifact.size}: "
            "correct its size"
        )
    return True


def link(
    cache: ArtifactCache, directory: Path, domain: ObjectRef, artifacts: Sequence[Artifact]
) -> None:
    """Hard links share one copy, on disk and in the page cache."""
    files.make_directory(directory)
    for artifact in artifacts:
        source = cache.file(Key(domain.namespace, artifact.sha256))
        with naming(artifact, domain), suppress(FileExistsError):
            try:
                os.link(source, directory / artifact.name)
            except FileNotFoundError:
                if not (directory / artifact.name).exists():
                    raise ArtifactFaultError(
                        "its file has gone from the node: delete the pod"
                    ) from None
