"""From the roots that the settings give to where the driver really is on this host.

The NVIDIA Container Toolkit's config is a hint, since NVIDIA's runtime follows that file when it
gives NVIDIA's plugin the driver's libraries.
"""

import logging
import os
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from dra_driver.kinds.nvidia.nvml import LIBRARY, LINKER_CACHE, NvmlMissingError, search_library
from dra_driver.kinds.nvidia.roots import Roots, resolve_under
from dra_driver.sdk import Host

log = logging.getLogger(__name__)

# The host's own, the GPU Operator's driver container's, and GKE's.
_COMMON_ROOTS = ("/", "/run/nvidia/driver", "/home/kubernetes/bin/nvidia")
DRIVER_ROOT_ADVICE = (
    "install the NVIDIA driver, or set driverRoot to the directory on the host where it is "
    "installed (/run/nvidia/driver with the GPU Operator's driver container, "
    "/home/kubernetes/bin/nvidia on GKE)"
)

# Where the GPU Operator installs the toolkit: by default, and on GKE.
OPERATOR_DIRECTORIES = ("/usr/local/nvidia/toolkit", "/home/kubernetes/bin/nvidia/toolkit")
_CONFIG_DIRECTORIES = (
    *(f"{directory}/.config" for directory in OPERATOR_DIRECTORIES),
    "/etc",
    "/usr/local/etc",  # Talos
)


@dataclass(frozen=True)
class ToolkitConfig:
    driver_root: str | None
    linker_cache: str | None  # within the driver root
    nvidia_ctk: str | None


def find_roots(host: Host, driver_root: str) -> Roots:
    given = Roots(host, driver_root, driver_root, host.path(driver_root), host.path("/sys"))
    return locate_driver(given)


def locate_driver(given: Roots) -> Roots:
    """Return the roots with their links resolved, and with NVML's library if there is one."""
    if given.library:
        return given
    if given.driver_seen == given.host.path(given.driver):
        roots = _search_host(given)
    else:  # the driver root has a mount of its own
        roots = replace(given, library=search_library(given.driver_seen))
    if given.dev != given.driver:
        return replace(roots, dev=_real_path(given.host, given.dev))
    return replace(roots, dev=roots.driver if _has_device_nodes(roots) else "/")


def require_library(roots: Roots) -> Path:
    if roots.library:
        return roots.library
    advice = DRIVER_ROOT_ADVICE
    for root in _COMMON_ROOTS:
        if search_library(roots.host.path(_real_path(roots.host, root))):
            advice = f"there is one under {root}, so set driverRoot to {root}"
            break
    raise NvmlMissingError(f"no {LIBRARY} under {roots.driver_seen}: {advice}")


def _search_host(given: Roots) -> Roots:
    host, configs = given.host, read_toolkit_configs(given.host)
    caches = [LINKER_CACHE, *filter(None, (config.linker_cache for config in configs))]
    candidates = [given.driver]
    if given.driver == "/":
        candidates += filter(None, (config.driver_root for config in configs))
    for root in (_real_path(host, candidate) for candidate in candidates):
        # A driver container's absolute links stay in its root. NixOS's lead into the host's store.
        seen = host.path(root)
        if library := search_library(seen, "", caches) or search_library(host.root, root, caches):
            return replace(given, driver=root, driver_seen=seen, library=library)
    root = _real_path(host, given.driver)
    return replace(given, driver=root, driver_seen=host.path(root))


def _real_path(host: Host, path: str) -> str:
    found = resolve_under(host.root, path)
    return str(Path("/", found.relative_to(host.root))) if found else path


def _has_device_nodes(roots: Roots) -> bool:
    """A driver container has a `dev` of its own. GKE's driver leaves its nodes in the host's."""
    if not os.path.isdir(roots.driver_seen / "dev"):
        return False
    on_host = roots.host.character_device("/dev/nvidiactl") is not None
    return os.path.exists(roots.driver_seen / "dev/nvidiactl") or not on_host


def read_toolkit_configs(host: Host) -> list[ToolkitConfig]:
    """Return each config that the host has. A damaged one is skipped, since these are hints."""
    configs = []
    for directory in _CONFIG_DIRECTORIES:
        path = resolve_under(host.root, f"{directory}/nvidia-container-runtime/config.toml")
        if path is None:
            continue
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            log.debug("ignoring %s: %s", path, error)
            continue
        cli, ctk = document.get("nvidia-container-cli"), document.get("nvidia-ctk")
        configs.append(ToolkitConfig(_path(cli, "root"), _path(cli, "ldcache"), _path(ctk, "path")))
    return configs


def _path(table: object, key: str) -> str | None:
    value = table.get(key) if isinstance(table, dict) else None
    is_path = isinstance(value, str) and value.startswith("/") and value.isprintable()
    return str(value) if is_path else None
