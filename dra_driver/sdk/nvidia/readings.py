"""Readings that a device can be served without."""

import logging
from collections.abc import Callable
from typing import Any

import pynvml

log = logging.getLogger(__name__)

# What a GPU or a driver that lacks a feature answers.
UNSUPPORTED = (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound)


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
