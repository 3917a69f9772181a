"""Finds our files in the directories that we share with the kubelet and other plugins."""

import json
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from dra_driver.agent.config import DriverConfig
from dra_driver.infra import files
from dra_driver.infra.files import is_listening
from dra_driver.infra.state import DriverState
from dra_driver.kinds.tap.helper_files import HOOK_NAME, HelperFiles
from dra_driver.model.host import Host
from dra_driver.model.names import DRIVER
from dra_driver.tools.clear_node.footprints import footprint

_MAX_SPEC_BYTES = 16 * 2**20
# In this order, since `write_spec` sorts them.
_OUR_KEYS = (["cdiVersion", "devices", "kind"], ["cdiVersion", "containerEdits", "devices", "kind"])
_REGISTRATION = re.compile(r"(?P<driver>.+)-[0-9]+-reg\.sock")
_NOT_YET_IN_PLACE = re.compile(r"\.[0-9]+[0-9a-f]{8}")  # see ServedSocket


@dataclass(frozen=True)
class Spec:
    path: Path
    kind: str | None  # None: half written


def agent_runs(config: DriverConfig) -> bool:
    """By its locks, or by its socket in case somebody has deleted the state under it.

    The tap helper counts too, since it would put its hook back.
    """
    state = DriverState(config.kubelet_dir)
    return (
        state.locks.any_held()
        or HelperFiles(state).locks.any_held()
        or any(
            _is_our_registration(path) and is_listening(path)
            for path in _sockets_in(config.kubelet_dir / "plugins_registry")
        )
    )


def moved_tap_hook(config: DriverConfig) -> Path | None:
    """Return where the tap hook was installed, if that is outside the driver's own directory."""
    helper_files = HelperFiles(DriverState(config.kubelet_dir))
    hook_dir = files.read_regular(helper_files.hook_dir_note, 4096)
    return Host(config.host_root).path(hook_dir.decode()) / HOOK_NAME if hook_dir else None


def dead_sockets(config: DriverConfig) -> list[Path]:
    """Those that a killed agent left. One that answers is another plugin's."""
    registrations = _sockets_in(config.kubelet_dir / "plugins_registry")
    classic = _sockets_in(config.classic_dir)
    ours = [
        *(path for path in registrations if _is_our_registration(path)),
        *(path for path in classic if _matches(path.name, footprint().classic_sockets)),
        *(path for path in registrations + classic if _NOT_YET_IN_PLACE.fullmatch(path.name)),
    ]
    return [path for path in ours if not is_listening(path)]


def specs(cdi_dir: Path) -> list[Spec]:
    """Under a name that a replaced plugin uses too, the content decides whose a spec is."""
    claim_specs = tuple(f"{driver}-claim-*.json" for driver in footprint().drivers)
    names_we_use = claim_specs + footprint().classic_cdi_specs
    names_only_we_use = (*claim_specs, f"{DRIVER}-*", f"*{files.TEMPORARY}")
    found = []
    for name in files.names_in(cdi_dir):
        if not _matches(name.removesuffix(files.TEMPORARY), names_we_use):
            continue
        content = files.read_regular(cdi_dir / name, _MAX_SPEC_BYTES)
        if content is None:
            continue
        kind = _kind_if_ours(content)
        if kind or _matches(name, names_only_we_use):
            found.append(Spec(cdi_dir / name, kind))
    return found


def _kind_if_ours(content: bytes) -> str | None:
    """A spec has no field for its author that every runtime accepts, so its keys have to tell.

    The plugins that we replace put `kind` before `devices`.
    """
    try:
        spec = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return str(spec["kind"]) if isinstance(spec, dict) and list(spec) in _OUR_KEYS else None


def _is_our_registration(socket: Path) -> bool:
    match = _REGISTRATION.fullmatch(socket.name)
    return match is not None and match["driver"] in footprint().drivers


def _sockets_in(directory: Path) -> list[Path]:
    paths = (directory / name for name in files.names_in(directory))
    return [path for path in paths if path.is_socket() and not path.is_symlink()]


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
