"""The ComputeDomain container of NVIDIA's DRA kubelet plugin."""

import posixpath

from dra_driver.kinds.compute_domain.settings import ComputeDomainSettings
from dra_driver.kinds.nvidia_gpu.options import USUAL_DRIVER_MOUNT
from dra_driver.migration.plugins.nvidia_gpu import RUNTIME_VARIABLES
from dra_driver.migration.plugins.plugin import (
    CDI_DIR,
    KUBELET_DIR,
    Plugin,
    Replacement,
    Variant,
    release_of,
)
from dra_driver.migration.plugins.process import Process
from dra_driver.model.names import as_variable
from dra_driver.parsing.schema import validate


def _read(process: Process) -> Replacement:
    process.drop(
        *RUNTIME_VARIABLES,
        *("LOG_VERBOSITY", "HEALTHCHECK_PORT", "HTTP_ENDPOINT", "METRICS_PATH"),
        flags=("healthcheck-port", "http-endpoint", "metrics-path"),
    )
    mount = process.take_option(
        "container-driver-root", "DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT"
    )
    mounted = process.on_host(mount or USUAL_DRIVER_MOUNT)
    root = process.take_option("nvidia-driver-root", "NVIDIA_DRIVER_ROOT", "HOST_DRIVER_ROOT")
    given = {
        "driverRoot": root or mounted,
        "nvidiaCdiHookPath": process.take_option("nvidia-cdi-hook-path", "NVIDIA_CDI_HOOK_PATH"),
        "daemonConfigDir": _daemon_config_dir(process),
        "daemonNamespaces": [process.maps.namespace] if process.maps.namespace else None,
    }
    kind = {key: value for key, value in given.items() if value}
    validate(ComputeDomainSettings, kind)
    if process.take_variable("MASK_NVIDIA_DRIVER_PARAMS") == "true":
        process.notes.warn("MASK_NVIDIA_DRIVER_PARAMS is not carried over")
    process.notes.note("NVIDIA's controller, CRD and DeviceClasses stay: keep its chart installed")
    cdi_dir = process.take_option("cdi-root", "CDI_ROOT") or CDI_DIR
    return Replacement([Variant({"computeDomain": kind})], _kubelet_dir(process), cdi_dir=cdi_dir)


def _daemon_config_dir(process: Process) -> str | None:
    """It became /imexd in 25.8. After 25.12 the versions start again at 0.4, so those are newer."""
    if not (release := release_of(process)):
        process.notes.warn(
            "its image's tag names no release, so daemonConfigDir is /imexd: "
            "before 25.8, remove that"
        )
    return None if release and (25,) <= release < (25, 8) else "/imexd"


def _kubelet_dir(process: Process) -> str | None:
    """None if it is the usual one."""
    root = _parent_on_host(process, "kubelet-plugins-directory-path", "plugins")
    registry_root = _parent_on_host(process, "kubelet-registrar-directory-path", "plugins_registry")
    if root != registry_root:
        process.notes.warn(f"kubeletDir is {root}, though it registers below {registry_root}")
    return None if root == KUBELET_DIR else root


def _parent_on_host(process: Process, flag: str, usual: str) -> str:
    path = process.take_option(flag, as_variable(flag)) or f"{KUBELET_DIR}/{usual}"
    return posixpath.dirname(process.on_host(path) or path.rstrip("/"))


COMPUTE_DOMAIN = Plugin("compute-domain", r"compute-domain-kubelet-plugin|^compute-domains$", _read)
