"""Edits as CDI specs, which the container runtime reads, for both routes."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dra_driver.infra import files
from dra_driver.infra.hook_program import HookProgram
from dra_driver.infra.state import DriverState
from dra_driver.model.claims import Claim
from dra_driver.model.edits import DeviceNode, Edits, Hook, Mount, merged
from dra_driver.model.names import Json, is_uid

_KEYS = {"cdiVersion", "kind", "devices"}  # and sometimes containerEdits


def device_hook(kubelet_dir: Path) -> HookProgram:
    """It gives nodes their owner and mode where the runtime does not. See hook/device-hook.c."""
    return HookProgram(DriverState(kubelet_dir), "hooks", "device-hook")


class ClaimSpecs:
    """One spec for each claim, with one CDI device for each allocation result."""

    def __init__(self, cdi_dir: Path, driver: str, hook: HookProgram | None) -> None:
        self._hook = hook
        self._directory, self._kind, self._prefix = cdi_dir, f"{driver}/claim", f"{driver}-claim-"

    def device_id(self, claim_uid: str, position: int) -> str:
        return f"{self._kind}={self._name(claim_uid, position)}"

    def write(self, claim: Claim, edits: Mapping[int, Edits]) -> None:
        names = [self._name(claim.ref.uid, position) for position in range(len(claim.results))]
        devices = {name: edits[position] for position, name in enumerate(names)}
        requests = [result.main_request for result in claim.results]
        spec = render_spec(self._kind, devices, requests, self._hook)
        files.replace(self._path(claim.ref.uid), spec)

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


def render_spec(
    kind: str,
    devices: Mapping[str, Edits],
    requests: Sequence[str] = (),
    hook: HookProgram | None = None,
) -> bytes:
    """For a claim, `requests` names each device's request. A container takes whole requests."""
    own, common = _split_hooks(devices, requests)
    if hook and (paths := {node.path for edits in devices.values() for node in edits.nodes}):
        common = (*hook.if_runnable(*sorted(paths)), *common)  # one run serves all of the nodes
    spec: Json = {
        "cdiVersion": _lowest_version(kind, devices),
        "kind": kind,
        "devices": [{"name": name, "containerEdits": _edits(edits)} for name, edits in own.items()],
    }
    if common:
        spec["containerEdits"] = _edits(Edits(hooks=common))
    return _text(spec)


def kind_if_ours(text: bytes) -> str | None:
    """Return the spec's CDI kind, if some release of this driver wrote the text.

    A spec has no field for its author that every runtime accepts. But writing one of ours again
    gives the same bytes, which is not so for the specs of the plugins that we replace.
    """
    try:
        spec = json.loads(text)
        is_spec = isinstance(spec, dict) and spec.keys() - {"containerEdits"} == _KEYS
        # Release 0.1.0 indented them.
        return str(spec["kind"]) if is_spec and text in (_text(spec), files.as_json(spec)) else None
    except (ValueError, RecursionError):
        return None


def _text(spec: Json) -> bytes:
    return json.dumps(spec, sort_keys=True).encode() + b"\n"


def _split_hooks(
    devices: Mapping[str, Edits], requests: Sequence[str]
) -> tuple[dict[str, Edits], tuple[Hook, ...]]:
    """Return the devices with their own hooks, and the hooks that are for the whole spec.

    A runtime merges equal nodes and mounts, but runs a hook as often as it is listed. So a hook is
    listed on only one device of a request, or once for the spec if no device lacks it.
    """
    hooks = () if len(set(requests)) == 1 else merged(devices.values()).hooks
    common = tuple(hook for hook in hooks if all(hook in edits.hooks for edits in devices.values()))
    listed: dict[str, set[Hook]] = defaultdict(lambda: set(common))
    own = {}
    for name, request in zip(devices, requests or devices, strict=True):
        new = tuple(hook for hook in devices[name].hooks if hook not in listed[request])
        listed[request].update(new)
        own[name] = replace(devices[name], hooks=new)
    return own, common


def _lowest_version(kind: str, devices: Mapping[str, Edits]) -> str:
    """A runtime voids a spec whose version is newer than it knows."""
    if any(edits.groups for edits in devices.values()):
        return "0.7.0"
    if "." in kind.partition("/")[2]:
        return "0.6.0"
    moved = any(node.host_path for edits in devices.values() for node in edits.nodes)
    if moved or any(name[0].isdigit() for name in devices):
        return "0.5.0"
    return "0.4.0" if any(edits.mounts for edits in devices.values()) else "0.3.0"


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
    # In a pod with a user namespace, crun crashes on a mount that has no type.
    return {**paths, "type": "bind", "options": list(mount.options)}


def _hook(hook: Hook) -> Json:
    fields = {"hookName": hook.name, "path": hook.path, "args": [*hook.args], "env": [*hook.env]}
    return _without_blanks(fields)
