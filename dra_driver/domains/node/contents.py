"""The files that a Domain shows to all of its claims."""

import logging
import re

from dra_driver.domains.members import Member, is_ready, members_of
from dra_driver.infra.storage.files import as_json
from dra_driver.infra.storage.projection import Contents
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError, quoted
from dra_driver.model.names import Json

log = logging.getLogger(__name__)

MAX_BYTES = 256 * 1024
MAX_FILES = 64
PEERS = "peers.json"


def check(domain: Json) -> None:
    """Refuse bad file names and sizes. The CRD does too, but the agent runs as root."""
    spec, ref = domain.get("spec") or {}, ObjectRef.of(domain)
    settings, files = spec.get("settings") or {}, spec.get("files") or {}
    prefix = f'domain "{ref.name}" in namespace "{ref.namespace}"'
    for name in files:
        if not re.fullmatch(r"(?!\.\.|\.$)[A-Za-z0-9._-]{1,253}", name):
            raise ClaimError(
                f"{prefix} has a file named {quoted(name)}: "
                'use letters, digits, ".", "_" and "-", and don\'t start with ".."'
            )
    if len(files) > MAX_FILES:
        raise ClaimError(f"{prefix} has {len(files)} files: keep at most {MAX_FILES}")
    size = sum(len(text.encode()) for pair in (*settings.items(), *files.items()) for text in pair)
    if size > MAX_BYTES:
        raise ClaimError(
            f"{prefix} has {size} bytes of settings and files: keep at most {MAX_BYTES}"
        )


def _spec_files(domain: Json, shown: Contents) -> Contents:
    try:
        check(domain)
    except ClaimError as refusal:
        log.warning("%s; its pods keep the settings and files that they have", refusal)
        return {name: shown[name] for name in shown if name.startswith(("settings.json", "files"))}
    spec = domain.get("spec") or {}
    return {
        "settings.json": as_json(spec.get("settings") or {}),
        "files": None,
        **{f"files/{name}": text.encode() for name, text in (spec.get("files") or {}).items()},
    }


def shared_files(domain: Json, shown: Contents) -> Contents:
    """Return what the Domain's directory should have. `shown` is what it has now."""
    ref, members = ObjectRef.of(domain), members_of(domain)
    hosts = "".join(_hosts_line(ref, member) for member in members if member.address)
    return {
        **_spec_files(domain, shown),
        PEERS: as_json([member.as_json(ref.uid) for member in members]),
        "hosts": hosts.encode(),
        **({"ready": b""} if is_ready(domain, members) else {}),
    }


def _hosts_line(domain: ObjectRef, member: Member) -> str:
    return f"{member.address} {member.pod} member-{member.index}.{domain.name}\n"
