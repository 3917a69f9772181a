"""vfio-pci and its variants, such as nvgrace_gpu_vfio_pci, which add what one device needs."""

import os
import re
from functools import lru_cache
from pathlib import Path

from dra_driver.sdk import Host
from dra_driver.sdk.runtime import files

BUS = "/sys/bus/pci"
GENERIC_DRIVER = "vfio-pci"
# In a pod, the node's files are reached through /proc, which `bind` mounts anyway. A mount of
# /lib/modules would keep the agent off the nodes that lack it.
_MODULES = ("/proc/1/root/lib/modules", "/proc/1/root/usr/lib/modules", "/lib/modules")


def is_vfio_driver(name: str | None) -> bool:
    return "vfio" in (name or "")


def has_driver(host: Host, name: str) -> bool:
    return host.exists(f"{BUS}/drivers/{name}")


def variant_aliases(host: Host) -> list[tuple[str, str]]:
    """Return each pattern for a function's modalias, with its module. The narrowest come first."""
    release = host.read("/proc/sys/kernel/osrelease") or os.uname().release
    for directory in _MODULES:
        path = host.path(f"{directory}/{release}/modules.alias")
        if version := files.version_of(path):
            return _parsed(path, version)
    return []


def driver_of_module(host: Host, module: str) -> str:
    """Some drivers have dashes where their modules' names have underscores."""
    dashed = module.replace("_", "-")
    return dashed if has_driver(host, dashed) else module


@lru_cache(maxsize=1)
def _parsed(path: Path, version: object) -> list[tuple[str, str]]:
    """The file has over a megabyte, so it is read again only when its version changes."""
    text = path.read_text(errors="replace")
    aliases = re.findall(r"^alias vfio_(pci:\S+) (\S+)$", text, re.MULTILINE)
    variants = [one for one in aliases if is_vfio_driver(one[1]) and one[1] != "vfio_pci"]
    return sorted(variants, key=lambda alias: -len(alias[0]))
