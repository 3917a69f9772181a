"""The container runtime's part: what a container would get from some CDI ids."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json


@dataclass
class Container:
    env: dict[str, str] = field(default_factory=dict)
    nodes: dict[str, Json] = field(default_factory=dict)  # by the path in the container
    mounts: dict[str, Json] = field(default_factory=dict)  # likewise
    hooks: list[Json] = field(default_factory=list)

    def mounted(self, container_path: str) -> Path:
        return Path(self.mounts[container_path]["hostPath"])


def resolve(cdi_dir: Path, ids: Iterable[str]) -> Container:
    defined: dict[str, list[Json]] = {}
    for path in cdi_dir.glob("*.json"):
        try:
            spec = json.loads(path.read_bytes())
        except FileNotFoundError:
            continue
        for device in spec["devices"]:
            name = f"{spec['kind']}={device['name']}"
            defined.setdefault(name, []).append(device["containerEdits"])
    container = Container()
    for cdi_id in ids:
        if len(found := defined.get(cdi_id, [])) != 1:
            raise DriverError(f"CDI device {cdi_id} is defined {len(found)} times in {cdi_dir}")
        edits = found[0]
        container.env |= dict(entry.split("=", 1) for entry in edits.get("env", []))
        container.nodes |= {node["path"]: node for node in edits.get("deviceNodes", [])}
        container.mounts |= {mount["containerPath"]: mount for mount in edits.get("mounts", [])}
        container.hooks += edits.get("hooks", [])
    return container
