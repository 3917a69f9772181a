"""The ComputeDomain container of NVIDIA's DRA kubelet plugin."""

import posixpath

from dra_driver.infra.schema import validate
from dra_driver.kinds.nvidia.compute_domain.settings import ComputeDomainSettings
from dra_driver.kinds.nvidia.gpu.options import USUAL_DRIVER_MOUNT
from dra_driver.model.names import as_variable
from dra_driver.tools.migration.plugins import GO_TRUE, KUBELET_DIR, Plugin, Replacement, Variant
from dra_driver.tools.migration.plugins.nvidia_gpu import RUNTIME_VARIABLES
from dra_driver.tools.migration.process import Process

_HOST_IMEX_FLAGS = ("imex-isolation", "imex-host-socket-path")
_DEFAULT_CDI_ROOT = "/etc/cdi"


def _read(process: Process) -> Replacement:
    process.drop(
        *RUNTIME_VARIABLES,
        *("LOG_VERBOSITY", "HEALTHCHECK_PORT", "HTTP_ENDPOINT", "METRICS_PATH"),
        *("IMEX_ISOLATION", "IMEX_HOST_SOCKET_PATH"),  # see IMEX_MODE
        flags=("healthcheck-port", "http-endpoint", "metrics-path", *_HOST_IMEX_FLAGS),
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
    _report_unmatched_features(process)
    process.notes.note("NVIDIA's controller, CRD and DeviceClasses stay: keep its chart installed")
    cdi_dir = process.take_option("cdi-root", "CDI_ROOT") or _DEFAULT_CDI_ROOT
    return Replacement([Variant({"computeDomain": kind})], _kubelet_dir(process), cdi_dir=cdi_dir)


def _daemon_config_dir(process: Process) -> str | None:
    """The default suits every release. From 25.8 the daemon needs /imexd alone.

    After 25.12 the versions start again at 0.4, so those are newer.
    """
    release = process.release
    return "/imexd" if release and not (25,) <= release < (25, 8) else None


def _report_unmatched_features(process: Process) -> None:
    if process.take_variable("MASK_NVIDIA_DRIVER_PARAMS") == "true":
        process.notes.warn("MASK_NVIDIA_DRIVER_PARAMS is not carried over")
    if process.take_option("imex-mode", "IMEX_MODE") == "hostManaged":
        process.notes.error(
            "IMEX_MODE is hostManaged, and computeDomain works only with the daemons that "
            "NVIDIA's controller runs: keep NVIDIA's plugin"
        )
    from_variable = process.take_variable("GPU_CLIQUE_LABEL_ENABLED")
    from_flags = process.take_flag("gpu-clique-label-enabled", switch=True)
    if [from_variable, *from_flags][-1] in GO_TRUE:
        process.notes.warn(
            "the agent does not set the node label nvidia.com/gpu.clique: if pods select on it, "
            "run GPU Feature Discovery, which does"
        )
    # The other gates concern NVIDIA's controller, daemon and GPU plugin, which keep them.
    gates = process.take_option("feature-gates", "FEATURE_GATES") or ""
    if "CrashOnNVLinkFabricErrors=false" in gates.replace(" ", "").split(","):
        process.notes.warn(
            "CrashOnNVLinkFabricErrors=false is not carried over: while a GPU has not joined its "
            "NVLink fabric, the agent offers no ComputeDomain devices on that node"
        )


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


COMPUTE_DOMAIN = Plugin(
    "compute-domain",
    _read,
    "compute-domain-kubelet-plugin",
    signs=("compute-domains", "NVIDIA_DRIVER_ROOT"),
)
