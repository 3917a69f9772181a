"""What the NVIDIA Container Toolkit's config says about where the driver and the toolkit are.

NVIDIA's runtime follows this file when it gives NVIDIA's plugin the driver's libraries.
"""

import logging
import tomllib
from dataclasses import dataclass

from dra_driver.model.host import Host
from dra_driver.sdk.nvidia.roots import resolve_under

log = logging.getLogger(__name__)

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
