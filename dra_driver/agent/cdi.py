"""Edits as CDI specs."""

import json
import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dra_driver.infra import files
from dra_driver.model.claims import Claim
from dra_driver.model.edits import DeviceNode, Edits, Hook, Mount
from dra_driver.model.errors import ClaimError, first_few
from dra_driver.model.host import Host
from dra_driver.model.names import Json, is_uid


def write_spec(
    path: Path, kind: str, devices: Mapping[str, Edits], common_hooks: tuple[Hook, ...] = ()
) -> None:
    files.replace(path, render_spec(kind, devices, common_hooks))


def render_spec(
    kind: str, devices: Mapping[str, Edits], common_hooks: tuple[Hook, ...] = ()
) -> bytes:
    """The common hooks run once for a container, whichever of the devices it takes."""
    spec: Json = {
        "cdiVersion": _lowest_version(kind, devices),
        "kind": kind,
        "devices": [
            {"name": name, "containerEdits": _edits(device_edits)}
            for name, device_edits in devices.items()
        ],
    }
    if common_hooks:
        spec["containerEdits"] = _edits(Edits(hooks=common_hooks))
    # Not indented, since Python 3.11 indents only with its slow encoder.
    # `clear-node` tells our specs by the order of their keys.
    return json.dumps(spec, sort_keys=True).encode() + b"\n"


def _lowest_version(kind: str, devices: Mapping[str, Edits]) -> str:
    """A runtime voids a spec whose version is newer than it knows."""
    if any(edits.groups for edits in devices.values()):
        return "0.7.0"
    if "." in kind.partition("/")[2]:
        return "0.6.0"
    moved = any(node.host_path for edits in devices.values() for node in edits.nodes)
    return "0.5.0" if moved or any(name[0].isdigit() for name in devices) else "0.3.0"


def _without_blanks(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, [])}


def _edits(edits: Edits) -> Json:
    rendered = {
        "env": [f"{name}={value}" for name, value in edits.env.items()],
        "deviceNodes": [_node(node) for node in edits.nodes],
        "mounts": [_mount(mount) for mount in edits.mounts],
        "hooks": [_hook(hook) for hook in edits.hooks],
        "additionalGids": [*edits.groups],
    }
    # One device with no edits would void the whole file.
    return _without_blanks(rendered) or {"env": ["DRA_DEVICE_WITHOUT_EDITS=1"]}


def _node(node: DeviceNode) -> Json:
    fields: Json = {
        "path": node.path,
        "hostPath": node.host_path,
        "permissions": node.permissions,
        "fileMode": node.mode,
        "uid": node.uid,
        "gid": node.gid,
    }
    if node.numbers:
        fields |= {"type": "c", "major": node.numbers[0], "minor": node.numbers[1]}
    return _without_blanks(fields)


def _mount(mount: Mount) -> Json:
    paths = {"hostPath": mount.host_path, "containerPath": mount.container_path}
    return {**paths, "options": list(mount.options)}


def _hook(hook: Hook) -> Json:
    fields = {"hookName": hook.name, "path": hook.path, "args": [*hook.args], "env": [*hook.env]}
    return _without_blanks(fields)


def _common_hooks(claim: Claim, edits: Mapping[int, Edits]) -> tuple[Hook, ...]:
    if len({result.main_request for result in claim.results}) == 1:
        return ()
    return tuple(
        hook for hook in edits[0].hooks if all(hook in other.hooks for other in edits.values())
    )


class ClaimSpecs:
    """One spec for each claim, with one CDI device for each allocation result."""

    def __init__(self, cdi_dir: Path, driver: str) -> None:
        self._directory, self._kind, self._prefix = cdi_dir, f"{driver}/claim", f"{driver}-claim-"

    def device_id(self, claim_uid: str, position: int) -> str:
        return f"{self._kind}={self._name(claim_uid, position)}"

    def write(self, claim: Claim, edits: Mapping[int, Edits]) -> None:
        """A runtime merges equal nodes and mounts, but runs a hook as often as it is listed.

        A container takes whole requests, so a hook is listed on one device of each request. One
        that several requests need, and no request lacks, is listed once for the whole spec.
        """
        common = _common_hooks(claim, edits)
        listed = {result.main_request: set(common) for result in claim.results}
        devices = {}
        for position, result in enumerate(claim.results):
            seen = listed[result.main_request]
            hooks = tuple(hook for hook in edits[position].hooks if hook not in seen)
            seen.update(hooks)
            devices[self._name(claim.ref.uid, position)] = replace(edits[position], hooks=hooks)
        files.replace(self._path(claim.ref.uid), render_spec(self._kind, devices, common))

    def remove(self, claim_uid: str) -> None:
        path = self._path(claim_uid)
        path.unlink(missing_ok=True)
        path.with_name(path.name + files.TEMPORARY).unlink(missing_ok=True)

    def claim_uids(self) -> set[str]:
        """The claims that have a spec of ours, whole or half written."""
        names = (name.removesuffix(files.TEMPORARY) for name in files.names_in(self._directory))
        ours = (name for name in names if name.startswith(self._prefix) and name.endswith(".json"))
        return set(filter(is_uid, (name[len(self._prefix) : -len(".json")] for name in ours)))

    def _path(self, claim_uid: str) -> Path:
        return self._directory / f"{self._prefix}{claim_uid}.json"

    @staticmethod
    def _name(claim_uid: str, position: int) -> str:
        return f"claim-{claim_uid}-{position}"


# Checks that the host has the paths that a container's edits name, on both routes.
#
# A container runtime refuses a missing path long after the kubelet was told that all is well, with
# a message that names neither the claim nor the driver.


_MAX_LINKS = 40  # as in the kernel


@dataclass(frozen=True)
class HostPathCheck:
    """A path counts as missing only if the agent can see the directory that it should be in."""

    host: Host
    state_root: Path  # has the same path on the host and in the agent
    in_pod: bool = False  # if so, `/` is the image's file system and not the host's

    def require(self, device: str, edits: Edits) -> None:
        if missing := self.missing(edits):
            raise ClaimError(
                f"device {device} needs {first_few(missing)}, which this node does not have: "
                "load the device's driver, or correct the path in the agent's config"
            )

    def missing(self, edits: Edits) -> list[str]:
        return [path for path in _host_paths(edits) if self._is_missing(path)]

    def _is_missing(self, path: str) -> bool:
        if path == os.devnull or self.host.exists(path):
            return False
        if Path(path).is_relative_to(self.state_root):
            return not os.path.exists(path)
        directory = _directory_that_lacks(self.host.root, path)
        return directory is not None and self._belongs_to_host(directory)

    def _belongs_to_host(self, directory: Path) -> bool:
        """The chart mounts only what the kinds need, and the directories above those are empty."""
        root = self.host.root
        root_is_image = self.in_pod and root == Path("/")
        if os.path.ismount(root) and not root_is_image:
            return True
        if not any(map(os.path.ismount, root.iterdir())):
            return directory != root  # a plain tree has each top-level directory whole, or not
        below_root = (path for path in (directory, *directory.parents) if root in path.parents)
        return any(map(os.path.ismount, below_root))


def _host_paths(edits: Edits) -> Iterator[str]:
    yield from (node.on_host for node in edits.nodes if node.numbers is None)
    yield from (mount.host_path for mount in edits.mounts)
    yield from (hook.path for hook in edits.hooks)


def _directory_that_lacks(root: Path, path: str) -> Path | None:
    """Look the path up as if `root` were `/`, and return the directory in which that fails.

    Return None if the path exists, or if the agent is not allowed to tell.
    """
    directory, names, links = root, deque(path.split("/")), 0
    while names and links <= _MAX_LINKS:
        name = names.popleft()
        if name == "..":
            directory = root if directory == root else directory.parent
            continue
        try:
            target = os.readlink(directory / name)
        except (FileNotFoundError, NotADirectoryError):
            return directory
        except OSError:  # it is not a link, or the agent may not look
            directory /= name
        else:
            directory = root if target.startswith("/") else directory
            names.extendleft(reversed(target.split("/")))
            links += 1
    return directory if names else None
