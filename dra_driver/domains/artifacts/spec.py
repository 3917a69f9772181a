"""The artifacts that a Domain names."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from pydantic import ByteSize

from dra_driver.kube.objects.domain import ArtifactEntry, Domain
from dra_driver.model.errors import ClaimError, TenantError, quoted
from dra_driver.model.names import is_file_name

MAX_ARTIFACTS = 32
MAX_SIZE = 2**40


class ArtifactError(ClaimError):
    """It names what went wrong and the fix. The caller adds which artifact it is about."""


class ArtifactFaultError(ArtifactError):
    """The cause is on the node, in its config or at the server, and not in the Domain."""


@dataclass(frozen=True)
class Artifact:
    name: str
    url: str
    sha256: str  # in lower case
    size: int


def is_digest(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{64}", text) is not None


def artifacts_of(domain: Domain) -> list[Artifact]:
    """Raises TenantError for a bad one. The CRD refuses those too, but the agent runs as root."""
    listed = domain.spec.artifacts[: MAX_ARTIFACTS + 1]
    artifacts = [_checked(entry, domain.name) for entry in listed]
    if len({artifact.name for artifact in artifacts[:MAX_ARTIFACTS]}) < len(artifacts):
        raise TenantError(
            f'domain "{domain.name}" has too many artifacts, or two of one name: '
            f"keep at most {MAX_ARTIFACTS}, each with its own name"
        )
    return artifacts


def _checked(entry: ArtifactEntry, domain_name: str) -> Artifact:
    digest, size = entry.sha256.lower(), entry.size if isinstance(entry.size, int) else 0
    if is_file_name(entry.name) and entry.url and is_digest(digest) and 0 < size <= MAX_SIZE:
        return Artifact(entry.name, entry.url, digest, size)
    raise TenantError(
        f'domain "{domain_name}" has a bad artifact {quoted(entry.name)}: give it a plain '
        "file name, a url, a sha256 of 64 hex digits, and a size from 1 byte to 1 TiB"
    )


def artifacts_to_text(artifacts: Sequence[Artifact]) -> str:
    """As a claim's record keeps them."""
    return json.dumps([asdict(artifact) for artifact in artifacts])


def artifacts_from_text(text: str | None) -> list[Artifact]:
    return [Artifact(**fields) for fields in json.loads(text)] if text else []


def readable_size(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")
