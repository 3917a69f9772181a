"""Whether a node's container runtime applies CDI specs."""

import json
import posixpath
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dra_driver.diagnosis.api_objects import version_of
from dra_driver.kubelet.rpc import RpcError, call
from dra_driver.kubelet.wire import cri_pb2 as wire
from dra_driver.model.host import Host
from dra_driver.storage.files import read_regular

# Those of k3s and RKE2, k0s and MicroK8s come first: beside them, the usual one is Docker's.
_SOCKETS = (
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/containerd/containerd.sock",
)
_CONFIG = "/etc/containerd/config.toml"
# The section that has `enable_cdi`, by the config's version.
_SECTIONS = {1: "cri", 2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}
_MOST_BYTES = 1024 * 1024
_DEADLINE = 10.0

_TURN_ON = (
    f'set `enable_cdi = true` under [plugins."{_SECTIONS[2]}"] in containerd\'s config '
    f'(in config version 3, under [plugins."{_SECTIONS[3]}"]), and restart containerd'
)


@dataclass(frozen=True)
class Cdi:
    on: bool | None  # None: can't tell
    evidence: str
    fix: str = _TURN_ON
    directories: tuple[str, ...] = ()  # where it reads specs; empty if that is not known
    doubtful: bool = False  # can't tell, but there is reason to think that it is off


async def find_cdi(host: Host, runtime: str) -> Cdi:
    """The running daemon's word beats its files, which may have changed since it started."""
    by_version = cdi_by_version(runtime)
    may_be_containerd = not runtime or runtime.startswith("containerd")
    if by_version.on is not None or not may_be_containerd:
        return by_version
    return await _ask(host) or _read_config(host, version_of(runtime)) or by_version


def cdi_by_version(runtime: str) -> Cdi:
    """All that a Node's containerRuntimeVersion tells."""
    name, version = runtime.partition(":")[0], version_of(runtime)
    if name == "cri-o" and version:
        return Cdi(True, "CRI-O always applies CDI")
    if name != "containerd" or not version:
        return Cdi(None, f"the runtime is {runtime}" if runtime else "no runtime is in sight")
    if version < (1, 7):
        return Cdi(False, "containerd before 1.7 has no CDI", "upgrade containerd")
    default = "off unless it was turned on" if version < (2,) else "on unless it was turned off"
    return Cdi(None, f"containerd {version[0]}.{version[1]} has CDI {default}")


async def _ask(host: Host) -> Cdi | None:
    service = wire.DESCRIPTOR.services_by_name["RuntimeService"]
    for socket in filter(host.exists, _SOCKETS):
        with suppress(RpcError, ValueError):
            request = wire.StatusRequest(verbose=True)
            status = await call(host.path(socket), service, "Status", request, _DEADLINE)
            match json.loads(status.info.get("config", "")):
                case {"enableCDI": bool(on)} as config:
                    evidence = f"the running containerd has CDI {'on' if on else 'off'}"
                    return Cdi(on, evidence, directories=tuple(config.get("cdiSpecDirs") or ()))
    return None


def _read_config(host: Host, version: tuple[int, ...]) -> Cdi | None:
    try:
        files = _with_imports(host)
    except (OSError, ValueError, RecursionError) as error:
        return Cdi(None, f"containerd's config can't be read: {error}")
    if not files:
        return None
    source, on = _CONFIG, None
    for path, config in files.items():
        for section in _cri_sections(config):
            # In 1.7 an imported section replaces the whole of the earlier one.
            if "enable_cdi" in section or (version and version < (2,)):
                source, on = path, section.get("enable_cdi")
    if isinstance(on, bool):
        return Cdi(on, f"{source} has enable_cdi = {str(on).lower()}")
    if version >= (2,) or files[_CONFIG].get("version") not in (None, 1, 2):
        return Cdi(True, f"{source} leaves CDI on, as containerd 2 has it")
    evidence = f"{source} does not set enable_cdi, which is off until containerd 2.0"
    return Cdi(False if version else None, evidence, doubtful=not version)


def _with_imports(host: Host) -> dict[str, dict[str, Any]]:
    """The config's files, in the order in which containerd applies them."""
    files: dict[str, dict[str, Any]] = {}
    pending = [_CONFIG]
    while pending:
        path = pending.pop(0)
        content = read_regular(host.path(path).resolve(), _MOST_BYTES)
        if path in files or content is None:
            continue
        files[path] = tomllib.loads(content.decode("utf-8-sig"))
        imports = files[path].get("imports")
        for pattern in map(str, imports if isinstance(imports, list) else []):
            pattern = posixpath.normpath(posixpath.join(posixpath.dirname(path), pattern))
            matches = host.root.glob(pattern.lstrip("/"))
            pending += sorted(f"/{match.relative_to(host.root)}" for match in matches)
    return files


def _cri_sections(config: dict[str, Any]) -> list[dict[str, Any]]:
    plugins = config.get("plugins")
    sections = map(plugins.get, _SECTIONS.values()) if isinstance(plugins, dict) else ()
    return [section for section in sections if isinstance(section, dict)]
