"""Loads the host's libnvidia-ml.so.1 for nvidia-ml-py, which looks only on the loader's path."""

import _ctypes
import ctypes
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pynvml

from dra_driver.kinds.nvidia.roots import resolve_under
from dra_driver.model.errors import DriverError

Nvml = Any  # the pynvml module, which has no types
Handle = Any  # NVML's, to a GPU or a MIG instance; good until its session ends

LIBRARY = "libnvidia-ml.so.1"
_MULTIARCH = f"{platform.machine()}-linux-gnu"
_DIRECTORIES = (
    *("usr/lib64", f"usr/lib/{_MULTIARCH}", "lib64", f"lib/{_MULTIARCH}", "usr/lib"),
    "usr/local/lib",
)


class NvmlUnavailableError(DriverError):
    """The library is there, but can't be loaded or can't reach the driver."""


class NvmlMissingError(NvmlUnavailableError):
    """There is no library, as on a node with no NVIDIA driver."""


def find_library(driver_root: Path) -> Path:
    for directory in _DIRECTORIES:
        if found := resolve_under(driver_root, f"{directory}/{LIBRARY}"):
            return found
    raise NvmlMissingError(
        f"no {LIBRARY} under {driver_root}: install the NVIDIA driver, or set the driver root to "
        "where it is installed (/run/nvidia/driver with the GPU Operator's driver container)"
    )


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
def nvml_session(driver_root: Path, *, attach: bool = True) -> Iterator[Nvml]:
    """pynvml, initialised. Any call into it may hang, so use it only in a thread that may.

    A GPU that a session has open can't be reset. Without `attach`, only those asked for are opened.
    """
    with _loader.loaded(find_library(driver_root)):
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


def if_supported(function: Callable[..., Any], *arguments: object) -> Any:
    """The NVML function's result, or None if this GPU or driver has no such thing."""
    try:
        return function(*arguments)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return None
