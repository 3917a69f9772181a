"""Where the kubelet's container runtime keeps its socket and its config.

A host often has more than one: beside k3s or CRI-O, /etc/containerd belongs to Docker.
"""

import posixpath
from contextlib import suppress
from dataclasses import dataclass, replace

from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.model.errors import InputError
from dra_driver.model.host import Host
from dra_driver.tools.diagnosis.doctor.cluster_view import NodeInfo
from dra_driver.tools.diagnosis.doctor.host_files import exists, glob, read_text, resolve
from dra_driver.tools.diagnosis.doctor.processes import Process, host_processes


@dataclass(frozen=True)
class Runtime:
    name: str
    socket: str
    config: str | None = None  # containerd's
    directory: str | None = None  # one that shows it is installed, even to a user who is not root
    file_to_edit: str = "containerd's config"
    service: str = "containerd"


_USUAL_SOCKET = "/run/containerd/containerd.sock"
_USUAL_CONFIG = "/etc/containerd/config.toml"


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
CONTAINERD = Runtime("containerd", _USUAL_SOCKET, _USUAL_CONFIG)
CRI_O = Runtime("CRI-O", "/var/run/crio/crio.sock")
BUNDLED = (K3S, RKE2, K0S, MICROK8S)  # each runs only for its own kubelet


def find_runtimes(host: Host, node: NodeInfo | None) -> list[Runtime]:
    """The runtimes that may be the kubelet's. There are several if nothing tells them apart."""
    if node and node.runtime.startswith("cri-o"):
        return [CRI_O]
    installed = _installed(host)
    if endpoint := _kubelet_endpoint(host):
        socket = resolve(host, endpoint)
        installed = [runtime for runtime in installed if resolve(host, runtime.socket) == socket]
    if node and node.runtime:
        installed = [runtime for runtime in installed if runtime != CRI_O]
    if node and (named := _named_by(node)):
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
    if "-k3s" not in node.runtime:
        return [K0S] if "+k0s" in node.kubelet else []
    by_kubelet = [runtime for runtime in (K3S, RKE2) if f"+{runtime.name.lower()}" in node.kubelet]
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
