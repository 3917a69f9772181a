"""NVIDIA's own plugin, which must be done with this node before we take its name.

The kubelet sends every call to the plugin that registered last, and only NVIDIA's can unprepare
what NVIDIA's prepared.
"""

import json
from pathlib import Path

from dra_driver.infra.storage.sockets import is_listening
from dra_driver.model.host import Host
from dra_driver.model.names import Json
from dra_driver.sdk.optional_readings import read_optional


def objection(directory: Path, host: Host) -> str | None:
    """Why this kind can't start yet. `directory` is that plugin's, under the kubelet's root."""
    checkpoint = directory / "checkpoint.json"
    boot_id = read_optional(host.path("/proc/sys/kernel/random/boot_id"))
    way_out = "if no pod here uses a ComputeDomain, delete it"
    try:
        claims = _count_claims(json.loads(checkpoint.read_bytes()), boot_id)
    except FileNotFoundError:
        claims = 0
    except (OSError, ValueError, AttributeError, TypeError, RecursionError):
        return f"{checkpoint} can't be read: {way_out}"
    if claims:
        return (
            f"NVIDIA's plugin still has {claims} claims prepared in {checkpoint}: keep it running "
            f"until their pods are gone. If it has been removed, the file is stale: {way_out}"
        )
    if live := [path for path in directory.glob("*.sock") if is_listening(path)]:
        return f"NVIDIA's plugin still answers on {live[0]}: remove it from this node"
    return None


def _count_claims(checkpoint: Json, boot_id: str | None) -> int:
    """Those that NVIDIA's plugin would have to unprepare. Beside a `v2`, `v1` is only a copy."""
    if (current := checkpoint.get("v2")) is None:
        return len((checkpoint.get("v1") or {}).get("preparedClaims") or {})
    written_in = current.get("nodeBootID")
    if written_in and boot_id and written_in != boot_id:
        return 0  # that plugin discards the checkpoint of an earlier boot too
    # An aborted claim has been undone. Its entry only keeps a late retry from preparing it again.
    claims = (current.get("preparedClaims") or {}).values()
    return sum(claim.get("checkpointState") != "PrepareAborted" for claim in claims)
