"""Loads the host's libnvidia-ml.so.1 for nvidia-ml-py, which looks only on the loader's path."""

import _ctypes
import ctypes
import logging
import os
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pynvml

from dra_driver.kinds.nvidia.roots import resolve_under
from dra_driver.model.errors import DriverError

log = logging.getLogger(__name__)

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
# What a GPU or a driver that lacks a feature answers.
UNSUPPORTED = (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound)

Nvml = Any  # the pynvml module, which has no types
Handle = Any  # NVML's, to a GPU or a MIG instance; good until its session ends


class NvmlUnavailableError(DriverError):
    """The library is there, but can't be loaded or can't reach the driver."""


class NvmlMissingError(NvmlUnavailableError):
    """There is no library, as on a node with no NVIDIA driver."""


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


class _Loader:
    """pynvml has one library for the whole process, so overlapping sessions share it.

    The last to end unloads it: an upgraded driver refuses the library of the one before.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def loaded(self, path: Path) -> Iterator[None]:
        with self._lock:
            if not self._users:
                try:
                    pynvml.nvmlLib = ctypes.CDLL(str(path))
                except OSError as error:
                    raise NvmlUnavailableError(
                        f"can't load {LIBRARY}: {error}: reinstall the NVIDIA driver"
                    ) from None
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    pynvml._nvmlGetFunctionPointer_cache.clear()
                    library, pynvml.nvmlLib = pynvml.nvmlLib, None
                    _ctypes.dlclose(library._handle)


_loader = _Loader()


@contextmanager
def nvml_session(location: Path, *, attach: bool = True) -> Iterator[Nvml]:
    """pynvml, initialised. Any call into it may hang, so use it only in a thread that may.

    `location` is the library, or a driver root in which to search for it.
    A GPU that a session has open can't be reset. Without `attach`, only those asked for are opened.
    """
    library = location if location.is_file() else search_library(location)
    if library is None:
        raise NvmlMissingError(f"no {LIBRARY} under {location}: install the NVIDIA driver")
    with _loader.loaded(library):
        try:
            pynvml.nvmlInitWithFlags(0 if attach else pynvml.NVML_INIT_FLAG_NO_ATTACH)
        except pynvml.NVMLError as error:
            raise NvmlUnavailableError(
                f"NVML can't start ({error}): check that nvidia-smi works on the node, and that "
                "the agent may open /dev/nvidiactl"
            ) from None
        try:
            yield pynvml
        finally:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()


class OptionalReadings:
    """Takes readings whose failure removes no device, and logs each that fails once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def read(self, what: str, function: Callable[..., Any], *arguments: object) -> Any:
        """Return the function's result, or None if NVML gives an error or text that is no UTF-8."""
        try:
            return function(*arguments)
        except (pynvml.NVMLError, UnicodeDecodeError) as error:
            self.report(what, error, expected=isinstance(error, UNSUPPORTED))
            return None

    def report(self, what: str, reason: object, *, expected: bool = False) -> None:
        if what not in self._logged:
            self._logged.add(what)
            level = logging.INFO if expected else logging.WARNING
            log.log(level, "can't read %s (%s): going on without it", what, reason)
