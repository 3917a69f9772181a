"""Loads the host's libnvidia-ml.so.1 for nvidia-ml-py, which looks only on the loader's path."""

import _ctypes
import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pynvml

from dra_driver.model.errors import DriverError
from dra_driver.sdk.nvidia.library_search import LIBRARY, search_library

Nvml = Any  # the pynvml module, which has no types
Handle = Any  # NVML's, to a GPU or a MIG instance; good until its session ends


class NvmlUnavailableError(DriverError):
    """The library is there, but can't be loaded or can't reach the driver."""


class NvmlMissingError(NvmlUnavailableError):
    """There is no library, as on a node with no NVIDIA driver."""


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
