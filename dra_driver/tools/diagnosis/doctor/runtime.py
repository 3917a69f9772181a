"""Whether the kubelet's container runtime applies CDI specs, and where it reads them.

A host often has more than one runtime: beside k3s or CRI-O, /etc/containerd belongs to Docker. So
`find_cdi` first works out which may be the kubelet's. It asks each of those on its socket, and
reads the config of one that does not answer as that release of containerd would.
"""

import asyncio
import json
import posixpath
import tomllib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dra_driver.agent.kubelet.rpc import RpcError, call
from dra_driver.agent.kubelet.wire import cri_pb2 as wire
from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.kube.objects.core import NodeInfo
from dra_driver.model.errors import InputError
from dra_driver.model.host import Host
from dra_driver.model.releases import version_of
from dra_driver.tools.diagnosis.doctor.host import (
    Process,
    exists,
    glob,
    host_processes,
    read_text,
    resolve,
)

_STATUS_TIMEOUT = 10.0
_USUAL_SOCKET = "/run/containerd/containerd.sock"
# The section of containerd's config that has `enable_cdi`, by the config's version.
_SECTIONS = {1: "cri", 2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}
_OWNERSHIP = "device_ownership_from_security_context"
_CRI_O_APPLIES_CDI = "CRI-O always applies CDI"
_CRI_O_SETS_USER_FIRST: dict[tuple[int, ...], tuple[int, ...]] = {
    (1, 31): (1, 31, 11),
    (1, 32): (1, 32, 7),
    (1, 33): (1, 33, 3),
}
_READS_GROUPS = {"containerd": (1, 7, 16), "cri-o": (1, 30)}


@dataclass(frozen=True)
class Runtime:
    name: str
    socket: str
    config: str | None = None  # containerd's
    directory: str | None = None  # one that shows it is installed, even to a user who is not root
    file_to_edit: str = "containerd's config"
    service: str = "containerd"

    @property
    def how_to_turn_cdi_on(self) -> str:
        return (
            f'set `enable_cdi = true` under [plugins."{_SECTIONS[2]}"] in {self.file_to_edit} '
            f'(with `version = 2`; in version 3, under [plugins."{_SECTIONS[3]}"]), '
            f"and restart {self.service}"
        )


def _rancher(name: str) -> Runtime:
    """It writes config.toml anew at each start. RKE2 uses the socket path of k3s."""
    root = f"/var/lib/rancher/{name.lower()}/agent"
    config = f"{root}/etc/containerd/config.toml"
    template = f"{config}.tmpl or config-v3.toml.tmpl (if there is neither, copy config.toml)"
    return Runtime(name, "/run/k3s/containerd/containerd.sock", config, root, template, name)


K3S, RKE2 = _rancher("k3s"), _rancher("RKE2")
K0S = Runtime(
    "k0s",
    "/run/k0s/containerd.sock",
    "/etc/k0s/containerd.toml",
    file_to_edit="a .toml file in /etc/k0s/containerd.d",
    service="k0s",
)
MICROK8S = Runtime(
    "MicroK8s",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/var/snap/microk8s/current/args/containerd.toml",
    directory="/var/snap/microk8s/current",
    file_to_edit="/var/snap/microk8s/current/args/containerd-template.toml",
    service="MicroK8s",
)
TALOS = Runtime(
    "Talos",
    _USUAL_SOCKET,
    "/etc/cri/containerd.toml",
    file_to_edit="the machine config's file /etc/cri/conf.d/20-customization.part",
    service="the node",
)
CONTAINERD = Runtime("containerd", _USUAL_SOCKET, "/etc/containerd/config.toml")
CRI_O = Runtime("CRI-O", "/var/run/crio/crio.sock")
BUNDLED = (K3S, RKE2, K0S, MICROK8S)  # each runs only for its own kubelet


@dataclass(frozen=True)
class Cdi:
    on: bool | None  # None: can't tell
    evidence: str
    fix: str = CONTAINERD.how_to_turn_cdi_on
    directories: tuple[str, ...] = ()  # where it reads specs; empty if that is not known
    doubtful: bool = False  # can't tell, but there is reason to think that it is off
    pod_owns_devices: bool = False  # even without CDI, a device node gets the pod's user


async def find_cdi(host: Host, node: NodeInfo) -> Cdi:
    """A running daemon's word beats its files, which may have changed since it started."""
    reported = node.container_runtime_version
    by_version = cdi_by_version(reported)
    if by_version.on is False or reported.partition(":")[0] not in ("", "containerd", "cri-o"):
        return by_version
    runtimes = _candidates(host, node)
    answers = await asyncio.gather(*(_ask(host, runtime) for runtime in runtimes))
    found: dict[str, Cdi] = {}
    for runtime, answer in zip(runtimes, answers, strict=True):
        if answer and any(runtime.name == bundled.name for bundled in BUNDLED):
            return replace(answer, fix=runtime.how_to_turn_cdi_on)
        if cdi := answer or _judge_files(host, runtime, version_of(reported), by_version):
            found[runtime.name] = replace(cdi, fix=runtime.how_to_turn_cdi_on)
    return _agreed(found) if found else by_version


def cdi_by_version(runtime: str) -> Cdi:
    """All that a Node's containerRuntimeVersion tells."""
    name, version = runtime.partition(":")[0], version_of(runtime)
    if name == "cri-o" and version:
        if version < (1, 24):
            return Cdi(False, "CRI-O before 1.24 has no CDI", "upgrade CRI-O")
        return Cdi(True, _CRI_O_APPLIES_CDI)
    if name != "containerd" or not version:
        return Cdi(None, f"the runtime is {runtime}" if runtime else "no runtime is in sight")
    if version < (1, 7, 2):
        evidence = "containerd before 1.7.2 takes no CDI devices from the kubelet"
        return Cdi(False, evidence, "upgrade containerd")
    default = "off unless it was turned on" if version < (2,) else "on unless it was turned off"
    return Cdi(None, f"containerd {version[0]}.{version[1]} has CDI {default}")


def applies_cdi_before_the_user(runtime: str) -> bool:
    """Such a runtime gives root a device node that is meant for the container's user."""
    name, version = runtime.partition(":")[0], version_of(runtime)
    return name == "cri-o" and () < version < _CRI_O_SETS_USER_FIRST.get(version[:2], (1, 34))


def version_needed_for_groups(runtime: str) -> str | None:
    """The release to upgrade to, if this one voids a spec of CDI 0.7.0, as any with groups is."""
    name, version = runtime.partition(":")[0], version_of(runtime)
    needed = _READS_GROUPS.get(name, ())
    return f"{name} {'.'.join(map(str, needed))}" if () < version < needed else None


def _candidates(host: Host, node: NodeInfo) -> list[Runtime]:
    """The runtimes that may be the kubelet's. There are several if nothing tells them apart."""
    if node.container_runtime_version.startswith("cri-o"):
        return [CRI_O]
    installed = _installed(host)
    if endpoint := _kubelet_endpoint(host):
        socket = resolve(host, endpoint)
        installed = [runtime for runtime in installed if resolve(host, runtime.socket) == socket]
    if node.container_runtime_version:
        installed = [runtime for runtime in installed if runtime != CRI_O]
    if named := _named_by(node):
        narrowed = [runtime for runtime in installed if runtime in named]
        installed = narrowed or (installed if endpoint else named[:1])
    if endpoint and not installed:
        installed = [Runtime("containerd", endpoint)]
    return [_as_started(host, runtime) for runtime in installed]


def _installed(host: Host) -> list[Runtime]:
    def has_files(runtime: Runtime) -> bool:
        return any(exists(host, path) for path in (runtime.config, runtime.directory) if path)

    known = (*BUNDLED, TALOS, CONTAINERD, CRI_O)
    found = [runtime for runtime in known if has_files(runtime)]
    if TALOS in found:  # whose /etc/containerd is for the system's own services
        return [TALOS]
    for runtime in (K3S, K0S, MICROK8S, CONTAINERD, CRI_O):
        if exists(host, runtime.socket) and all(other.socket != runtime.socket for other in found):
            found.append(runtime)
    return found


def _named_by(node: NodeInfo) -> list[Runtime]:
    """k3s and RKE2 mark the version of their containerd, and k0s that of its kubelet."""
    if "-k3s" not in node.container_runtime_version:
        return [K0S] if "+k0s" in node.kubelet_version else []
    by_kubelet = [
        runtime for runtime in (K3S, RKE2) if f"+{runtime.name.lower()}" in node.kubelet_version
    ]
    return by_kubelet or [K3S, RKE2]


def _kubelet_endpoint(host: Host) -> str | None:
    """None where the kubelet is out of sight, or is part of another program, as in k3s."""
    for kubelet in host_processes(host, "kubelet"):
        endpoint = kubelet.flag("--container-runtime-endpoint") or _configured(host, kubelet)
        if endpoint:
            return endpoint.removeprefix("unix://")
    return None


def _configured(host: Host, kubelet: Process) -> str | None:
    files = [kubelet.flag("--config") or ""]
    if directory := kubelet.flag("--config-dir"):
        files += glob(host, posixpath.join("/", directory, "**/*.conf"))
    with suppress(OSError, ValueError, InputError):
        for file in reversed(files):
            match parse_yaml((read_text(host, file) or "").encode()):
                case {"containerRuntimeEndpoint": str(endpoint)} if endpoint:
                    return endpoint
    return None


def _as_started(host: Host, runtime: Runtime) -> Runtime:
    """With the config that the running containerd was given, as under a moved data directory."""
    for daemon in host_processes(host, "containerd"):
        socket = daemon.flag("--address") or daemon.flag("-a")
        config = daemon.flag("--config") or daemon.flag("-c")
        if socket and config and resolve(host, socket) == resolve(host, runtime.socket):
            if runtime.config and resolve(host, config) == resolve(host, runtime.config):
                return runtime
            return replace(runtime, config=config)
    return runtime


def _agreed(found: dict[str, Cdi]) -> Cdi:
    """Of several runtimes, only what is true of them all is true of the kubelet's."""
    first, *others = found.values()
    if not others:
        return first
    if all(cdi.on for cdi in found.values()):
        return Cdi(True, "; ".join(cdi.evidence for cdi in found.values()))
    return Cdi(None, f"the kubelet may use {' or '.join(found)}, which are both installed")


async def _ask(host: Host, runtime: Runtime) -> Cdi | None:
    if not exists(host, runtime.socket):
        return None
    service = wire.DESCRIPTOR.services_by_name["RuntimeService"]
    socket, request = resolve(host, runtime.socket), wire.StatusRequest(verbose=True)
    with suppress(RpcError, ValueError):
        status = await call(socket, service, "Status", request, _STATUS_TIMEOUT)
        match json.loads(status.info.get("config", "")):
            case {"crio": dict(config)}:
                return Cdi(
                    True,
                    _CRI_O_APPLIES_CDI,
                    directories=tuple(config.get("CDISpecDirs") or ()),
                    pod_owns_devices=config.get("DeviceOwnershipFromSecurityContext") is True,
                )
            case {"enableCDI": bool() | None as enabled} as config:
                on = enabled is not False  # from 2.3 it is optional, and on by default
                return Cdi(
                    on,
                    f"the running containerd has CDI {'on' if on else 'off'}",
                    directories=tuple(config.get("cdiSpecDirs") or ()),
                    pod_owns_devices=config.get(_OWNERSHIP) is True,
                )
    return None


@dataclass(frozen=True)
class _ContainerdConfig:
    path: str
    files: dict[
        str, dict[str, Any]
    ]  # with its imports, in the order in which containerd applies them

    @property
    def version(self) -> int:
        stated = (file.get("version") for file in self.files.values())
        return max((version for version in stated if isinstance(version, int)), default=1)

    @property
    def serves_cri(self) -> bool:
        lists = (file.get("disabled_plugins") for file in self.files.values())
        disabled = [name for names in lists if isinstance(names, list) for name in names]
        return not any(section in disabled for section in _SECTIONS.values())

    def setting(self, key: str, release: tuple[int, ...]) -> tuple[Any, str]:
        """The value for this release of containerd, or None; and the file that decides it."""
        value, source = None, self.path
        for path, file in self.files.items():
            plugins = file.get("plugins")
            for name in self._sections(release):
                section = plugins.get(name) if isinstance(plugins, dict) else None
                # Before 2.0, an imported section replaces the whole of the earlier one.
                if isinstance(section, dict) and (key in section or release < (2,)):
                    value, source = section.get(key), path
        return value, source

    def _sections(self, release: tuple[int, ...]) -> list[str]:
        """containerd ignores a section of another version, unless it migrates the config."""
        if release < (2,):
            return [_SECTIONS[1 if self.version < 2 else 2]]
        newest = 3 if release < (2, 3) else 4
        if self.version >= newest:
            return [_SECTIONS[3]]
        return list(_SECTIONS.values())[self.version > 1 :]


def _read_config(host: Host, path: str) -> _ContainerdConfig | None:
    """None if there is no such file. Raises OSError or ValueError if it can't be read."""
    files: dict[str, dict[str, Any]] = {}
    pending = [path]
    while pending:
        file = pending.pop(0)
        if file in files or (text := read_text(host, file)) is None:
            continue
        files[file] = tomllib.loads(text)
        imports = files[file].get("imports")
        for entry in map(str, imports if isinstance(imports, list) else []):
            pattern = posixpath.normpath(posixpath.join(posixpath.dirname(file), entry))
            pending += glob(host, pattern) if "*" in pattern else [pattern]
    return _ContainerdConfig(path, files) if files else None


def _judge_files(
    host: Host, runtime: Runtime, release: tuple[int, ...], otherwise: Cdi
) -> Cdi | None:
    """None if its config shows that no kubelet can be using it."""
    if runtime == CRI_O:
        return Cdi(True, _CRI_O_APPLIES_CDI)
    try:
        config = _read_config(host, runtime.config) if runtime.config else None
    except (OSError, ValueError, RecursionError) as error:
        return Cdi(None, f"containerd's config {runtime.config} can't be read: {error}")
    if not config:
        return otherwise
    if not config.serves_cri:
        return None
    if release or config.version > 2:
        return _judge_config(config, release or ((2, 0) if config.version == 3 else (2, 3)))
    old, new = _judge_config(config, (1, 7)), _judge_config(config, (2, 0))
    return new if old.on == new.on else replace(old, on=None, doubtful=not old.on)


def _judge_config(config: _ContainerdConfig, release: tuple[int, ...]) -> Cdi:
    on, source = config.setting("enable_cdi", release)
    if isinstance(on, bool):
        evidence = f"{source} has enable_cdi = {str(on).lower()}"
    elif on := release >= (2,):
        evidence = f"{source} leaves CDI on, as containerd 2 has it"
    elif config.version == 1 and config.setting("enable_cdi", (2, 0))[0]:
        evidence = f"{source} lacks `version = 2`, so containerd 1.7 ignores its enable_cdi"
    else:
        evidence = f"{source} does not set enable_cdi, which is off until containerd 2.0"
    directories = config.setting("cdi_spec_dirs", release)[0]
    return Cdi(
        on,
        evidence,
        directories=tuple(map(str, directories)) if isinstance(directories, list) else (),
        pod_owns_devices=config.setting(_OWNERSHIP, release)[0] is True,
    )
