"""The ComputeDomain container of NVIDIA's DRA kubelet plugin."""

import posixpath

from dra_driver.kinds.compute_domain.settings import ComputeDomainSettings
from dra_driver.kinds.nvidia_gpu.options import USUAL_DRIVER_MOUNT
from dra_driver.migration.plugins.nvidia_gpu import RUNTIME_VARIABLES
from dra_driver.migration.plugins.peer import CDI_DIR, Peer, Reading, Variant, release_of
from dra_driver.migration.plugins.process import Process
from dra_driver.model.names import Json
from dra_driver.parsing.schema import validate

_KUBELET_DIR = "/var/lib/kubelet"


def _read(process: Process) -> Reading:
    process.needs_no(
        *RUNTIME_VARIABLES,
        *("LOG_VERBOSITY", "HEALTHCHECK_PORT", "HTTP_ENDPOINT", "METRICS_PATH"),
        flags=("healthcheck-port", "http-endpoint", "metrics-path"),
    )
    mount = process.option("container-driver-root", "DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT")
    mounted = process.on_host(mount or USUAL_DRIVER_MOUNT)
    root = process.option("nvidia-driver-root", "NVIDIA_DRIVER_ROOT", "HOST_DRIVER_ROOT")
    given = {
        "driverRoot": root or mounted,
        "nvidiaCdiHookPath": process.option("nvidia-cdi-hook-path", "NVIDIA_CDI_HOOK_PATH"),
        "daemonConfigDir": _daemon_config_dir(process),
        "daemonNamespaces": [process.maps.namespace] if process.maps.namespace else None,
    }
    kind = {key: value for key, value in given.items() if value}
    validate(ComputeDomainSettings, kind)
    if process.variable("MASK_NVIDIA_DRIVER_PARAMS") == "true":
        process.notes.warn("MASK_NVIDIA_DRIVER_PARAMS is not carried over")
    process.notes.note("NVIDIA's controller, CRD and DeviceClasses stay: keep its chart installed")
    cdi_dir = process.option("cdi-root", "CDI_ROOT") or CDI_DIR
    return Reading([Variant({"computeDomain": kind})], _kubelet_dir(process), cdi_dir=cdi_dir)


def _daemon_config_dir(process: Process) -> str | None:
    """It moved in 25.8, and the releases after 25.12 count from 0.4."""
    if not (release := release_of(process)):
        process.notes.warn(
            "its image's tag names no release, so daemonConfigDir is /imexd: "
            "before 25.8, remove that"
        )
    return None if release and (25,) <= release < (25, 8) else "/imexd"


def _kubelet_dir(process: Process) -> Json:
    roots = []
    for name, usual in (("plugins", "plugins"), ("registrar", "plugins_registry")):
        flag = f"kubelet-{name}-directory-path"
        path = process.option(flag, flag.upper().replace("-", "_")) or f"{_KUBELET_DIR}/{usual}"
        roots.append(posixpath.dirname(process.on_host(path) or path.rstrip("/")))
    if roots[0] != roots[1]:
        process.notes.warn(f"kubeletDir is {roots[0]}, though it registers below {roots[1]}")
    return {} if roots[0] == _KUBELET_DIR else {"kubeletDir": roots[0]}


COMPUTE_DOMAIN = Peer("compute-domain", r"compute-domain-kubelet-plugin|^compute-domains$", _read)
