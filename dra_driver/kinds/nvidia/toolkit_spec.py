"""A CDI spec from the NVIDIA Container Toolkit, as edits."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ConfigDict

from dra_driver.kinds.nvidia.roots import Roots, resolve_under
from dra_driver.sdk import (
    READ_ONLY,
    DeviceNode,
    DriverError,
    Edits,
    Hook,
    InputError,
    Mount,
    Schema,
    merged,
)
from dra_driver.sdk.settings import read_yaml, validate

_DIRECTORIES = ("/run/cdi", "/var/run/cdi", "/etc/cdi")
_KIND = "nvidia.com/gpu"
_OF_ONE_UNIT = re.compile(r"/dev/(nvidia|nvidia-caps/nvidia-cap)[0-9]+")
_SOCKETS = ("/nvidia-persistenced/socket", "/nvidia-fabricmanager/socket", "/tmp/nvidia-mps")


def is_optional(path: str) -> bool:
    """The sockets of NVIDIA's daemons and the display nodes come and go. CUDA needs neither."""
    return path.endswith((*_SOCKETS, "/dev/nvidia-modeset")) or "/dev/dri/" in path


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise ValueError("should be an absolute path")
    return path


_Path = Annotated[str, AfterValidator(_absolute)]


class _Part(Schema):
    model_config = ConfigDict(extra="ignore")


class _Node(_Part):
    path: _Path
    host_path: _Path | None = None


class _Mount(_Part):
    host_path: _Path
    container_path: _Path
    options: tuple[str, ...] = READ_ONLY


class _Hook(_Part):
    hook_name: str
    path: _Path
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()


class _Edits(_Part):
    env: tuple[str, ...] | None = None
    device_nodes: tuple[_Node, ...] | None = None
    mounts: tuple[_Mount, ...] | None = None
    hooks: tuple[_Hook, ...] | None = None


class _Device(_Part):
    container_edits: _Edits


class _Spec(_Part):
    devices: tuple[_Device, ...]
    container_edits: _Edits | None = None


@dataclass(frozen=True)
class ToolkitSpec:
    source: str
    common: Edits
    devices: tuple[Edits, ...]

    def edits_for_all(self) -> Edits:
        return merged([self.common, *self.devices])

    def edits_for(self, own: Collection[DeviceNode]) -> Edits:
        """A device is known by its nodes: a name in an old spec may stand for another by now."""
        if not own:  # Tegra's only device
            return self.edits_for_all()
        paths = {node.path for node in own}
        for device in self.devices:
            if paths == {node.path for node in device.nodes if _OF_ONE_UNIT.fullmatch(node.path)}:
                others = tuple(node for node in device.nodes if node.path not in paths)
                return merged([self.common, replace(device, nodes=others)])
        return self.common

    def changed(self, change: Callable[[Edits], Edits]) -> "ToolkitSpec":
        return ToolkitSpec(self.source, change(self.common), tuple(map(change, self.devices)))

    def files(self) -> Iterator[str]:
        """What every container needs from the host."""
        yield from (mount.host_path for mount in self.common.mounts)
        yield from (hook.path for hook in self.common.hooks)
        yield from (node.on_host for node in self.common.nodes)

    def missing(self, roots: Roots) -> list[str]:
        return [path for path in self.files() if not roots.has(path)]

    def missing_required(self, roots: Roots) -> list[str]:
        return [path for path in self.missing(roots) if not is_optional(path)]


def parse_spec(document: object, source: str, on_host: Callable[[str], str]) -> ToolkitSpec:
    spec = validate(_Spec, document)

    def node(found: _Node) -> DeviceNode:
        host_path = on_host(found.host_path or found.path)
        return DeviceNode(found.path, None if host_path == found.path else host_path, mode=0o666)

    def edits(found: _Edits) -> Edits:
        return Edits(
            nodes=tuple(map(node, found.device_nodes or ())),
            mounts=tuple(
                Mount(on_host(mount.host_path), mount.container_path, mount.options)
                for mount in found.mounts or ()
            ),
            hooks=tuple(Hook(h.hook_name, h.path, h.args, h.env) for h in found.hooks or ()),
            env={
                name: value
                for name, _, value in (variable.partition("=") for variable in found.env or ())
            },
        )

    devices = tuple(edits(device.container_edits) for device in spec.devices)
    return ToolkitSpec(source, edits(spec.container_edits or _Edits()), devices)


def read_written_spec(roots: Roots, driver: str | None) -> ToolkitSpec:
    """Return the first spec whose files are all on the host, for this driver version."""
    reasons = []
    for path, found in _spec_files(roots):
        try:
            document = read_yaml(found)
            if isinstance(document, dict) and document.get("kind", _KIND) != _KIND:
                continue
            spec = parse_spec(document, path, on_host=str)
        except InputError as error:
            reasons.append(f"{path}: {error}")
            continue
        spec = _for_driver(spec, driver) if spec.missing_required(roots) else spec
        if not (gone := spec.missing_required(roots)):
            return spec
        reasons.append(f"{path} is out of date, as {gone[0]} is missing")
    raise DriverError("; ".join(reasons) or "there is no nvidia.yaml in /run/cdi or /etc/cdi")


def _spec_files(roots: Roots) -> Iterator[tuple[str, Path]]:
    """Distributions choose their own names, such as NixOS's nvidia-container-toolkit.json."""
    listed = set()
    for directory in _DIRECTORIES:
        seen = resolve_under(roots.host.root, directory)
        if seen is None or seen in listed:
            continue
        listed.add(seen)
        others = sorted(path.name for path in seen.glob("nvidia*"))
        for name in dict.fromkeys(["nvidia.yaml", "nvidia.json", *others]):
            path = f"{directory}/{name}"
            if name.endswith((".yaml", ".json")) and (found := roots.find(path)):
                yield path, found


def _for_driver(spec: ToolkitSpec, version: str | None) -> ToolkitSpec:
    """A spec that was not written again after an upgrade still tells which files to look for."""
    paths = "\n".join(mount.host_path for mount in spec.common.mounts)
    old = re.search(r"/lib(?:cuda|nvidia-ml)\.so\.([0-9]+\.[0-9.]+)$", paths, re.MULTILINE)
    if not (old and version):
        return spec

    def renamed(text: str) -> str:
        return text.replace(old[1], version)

    def upgraded(edits: Edits) -> Edits:
        mounts = (
            Mount(renamed(m.host_path), renamed(m.container_path), m.options) for m in edits.mounts
        )
        hooks = (replace(hook, args=tuple(map(renamed, hook.args))) for hook in edits.hooks)
        return replace(edits, mounts=tuple(mounts), hooks=tuple(hooks))

    return replace(spec.changed(upgraded), source=f"{spec.source}, written for driver {old[1]}")
