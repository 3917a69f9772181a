"""Finds NVML's library among a driver root's files."""

import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dra_driver.sdk.nvidia.roots import resolve_under

LIBRARY = "libnvidia-ml.so.1"
LINKER_CACHE = "/etc/ld.so.cache"

_MULTIARCH = f"{platform.machine()}-linux-gnu"
# Where nvidia-ctk and NVIDIA's plugins look. The last is the driver root itself.
STANDARD_DIRECTORIES = ("usr/lib64", f"usr/lib/{_MULTIARCH}", "lib64", f"lib/{_MULTIARCH}", "")
_DISTRIBUTION_DIRECTORIES = (
    *("usr/lib", "usr/local/lib", "lib"),
    f"usr/lib/{_MULTIARCH}/nvidia/current",  # Debian
    "run/opengl-driver/lib",  # NixOS
    *("usr/local/glibc/usr/lib", "usr/local/glibc/lib"),  # Talos
    "opt/nvidia/current/usr/lib64",  # Flatcar
    "usr/lib/nvidia/tesla",  # Bottlerocket
    "usr/lib/wsl/lib",
)
_ELF_32_BIT = b"\x7fELF\x01"


def search_library(
    root: Path, below: str = "", caches: Sequence[str] = (LINKER_CACHE,)
) -> Path | None:
    """Return the library in the tree `below`, with links followed as if `root` were `/`."""
    for path in _candidates(root, below, caches):
        if (found := resolve_under(root, f"{below}/{path}")) and _is_loadable(found):
            return found
    return None


def _candidates(root: Path, below: str, caches: Sequence[str]) -> Iterator[str]:
    for directory in (*STANDARD_DIRECTORIES, *_DISTRIBUTION_DIRECTORIES):
        yield f"{directory}/{LIBRARY}"
    for cache in caches:
        if found := resolve_under(root, f"{below}/{cache}"):
            yield from _paths_in_cache(found)


def _paths_in_cache(cache: Path) -> list[str]:
    """Every format of the linker's cache holds each library's path as a C string."""
    try:
        strings = os.fsdecode(cache.read_bytes()).split("\0")
    except OSError:
        return []
    return [path for path in strings if path.startswith("/") and path.endswith(f"/{LIBRARY}")]


def _is_loadable(library: Path) -> bool:
    """The driver also installs a 32-bit library of the same name."""
    with suppress(OSError), library.open("rb") as file:
        return file.read(len(_ELF_32_BIT)) != _ELF_32_BIT
    return library.is_file()  # loading it will say why it can't be read
