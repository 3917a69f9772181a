"""The container runtime's part: what a container would get from some CDI ids."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from dra_driver.agent.kubelet.wire.classic_pb2 import ContainerAllocateResponse
from dra_driver.model.errors import DriverError
from dra_driver.model.host import Host
from dra_driver.model.names import Json


@dataclass
class Container:
    env: dict[str, str] = field(default_factory=dict)
    nodes: dict[str, Json] = field(default_factory=dict)  # by the path in the container
    mounts: dict[str, Json] = field(default_factory=dict)  # likewise
    hooks: list[Json] = field(default_factory=list)
    groups: set[int] = field(default_factory=set)

    def mounted(self, container_path: str) -> Path:
        return Path(self.mounts[container_path]["hostPath"])

    def apply(self, edits: Json) -> None:
        self.env |= dict(entry.split("=", 1) for entry in edits.get("env", []))
        self.nodes |= {node["path"]: node for node in edits.get("deviceNodes", [])}
        self.mounts |= {mount["containerPath"]: mount for mount in edits.get("mounts", [])}
        self.hooks += edits.get("hooks", [])
        self.groups.update(edits.get("additionalGids", []))

    def apply_plain(self, reply: ContainerAllocateResponse) -> None:
        """Where the reply and a CDI spec name the same thing, the runtime takes the spec's."""
        self.env = dict(reply.envs) | self.env
        for node in reply.devices:
            fields = {"path": node.container_path, "permissions": node.permissions}
            if node.host_path != node.container_path:
                fields["hostPath"] = node.host_path
            self.nodes.setdefault(node.container_path, fields)
        for mount in reply.mounts:
            paths = {"hostPath": mount.host_path, "containerPath": mount.container_path}
            options = ["ro" if mount.read_only else "rw"]
            self.mounts.setdefault(mount.container_path, {**paths, "options": options})


def resolve(cdi_dir: Path, ids: Iterable[str]) -> Container:
    """As containerd does, apply each device once, and each spec's own edits before its first."""
    defined: dict[str, list[tuple[Path, Json]]] = {}
    spec_edits: dict[Path, Json] = {}
    for path in cdi_dir.glob("*.json"):
        try:
            spec = json.loads(path.read_bytes())
        except FileNotFoundError:
            continue
        spec_edits[path] = spec.get("containerEdits", {})
        for device in spec["devices"]:
            name = f"{spec['kind']}={device['name']}"
            defined.setdefault(name, []).append((path, device["containerEdits"]))
    container = Container()
    for cdi_id in dict.fromkeys(ids):
        if len(found := defined.get(cdi_id, [])) != 1:
            raise DriverError(f"CDI device {cdi_id} is defined {len(found)} times in {cdi_dir}")
        [(path, edits)] = found
        container.apply(spec_edits.pop(path, {}))
        container.apply(edits)
    return container


def check_host_paths(container: Container, host: Host, kubelet_dir: Path) -> None:
    """Refuse what a real runtime would: a missing path, or a device node that is only a link."""
    for node in container.nodes.values():
        path = node.get("hostPath") or node["path"]
        if "major" not in node and not _is_device_node(host, path):
            raise DriverError(f'failed to stat CDI host device "{path}"')
    sources = [mount["hostPath"] for mount in container.mounts.values()]
    for path in sources + [hook["path"] for hook in container.hooks]:
        outside_the_tree = path == os.devnull or Path(path).is_relative_to(kubelet_dir)
        if not os.path.lexists(path if outside_the_tree else host.path(path)):
            raise DriverError(f"failed to create the container: {path}: no such file or directory")


def _is_device_node(host: Host, path: str) -> bool:
    """A simulated node is an absolute link to a real one. udev's links are relative."""
    node = host.path(path)
    if node.is_symlink() and not node.readlink().is_absolute():
        return False
    return node.is_char_device() or node.is_block_device() or node.is_fifo()
