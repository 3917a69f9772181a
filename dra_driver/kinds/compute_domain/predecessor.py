"""NVIDIA's own plugin, which must be done with this node before we take its name.

The kubelet sends every call to the plugin that registered last, and only NVIDIA's can unprepare
what NVIDIA's prepared.
"""

import json
from pathlib import Path

from dra_driver.storage.sockets import is_listening


def objection(directory: Path) -> str | None:
    """Why this kind can't start yet. `directory` is that plugin's, under the kubelet's root."""
    checkpoint = directory / "checkpoint.json"
    try:
        stored = json.loads(checkpoint.read_bytes())
        claims = {
            uid
            for version in ("v1", "v2")
            for uid in (stored.get(version) or {}).get("preparedClaims") or {}
        }
    except FileNotFoundError:
        claims = set()
    except (OSError, ValueError, AttributeError, TypeError, RecursionError):
        return f"{checkpoint} can't be read: if no pod here uses a ComputeDomain, delete it"
    if claims:
        return (
            f"NVIDIA's plugin still has {len(claims)} claims prepared in {checkpoint}: "
            "keep it running until their pods are gone"
        )
    if live := [path for path in directory.glob("*.sock") if is_listening(path)]:
        return f"NVIDIA's plugin still answers on {live[0]}: remove it from this node"
    return None
