"""Edits as CDI specs."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dra_driver.infra.storage import files
from dra_driver.model.claims import Claim
from dra_driver.model.edits import DeviceNode, Edits, Hook, Mount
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
