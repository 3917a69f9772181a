"""Readings that a device can be served without.

One that fails gives None, so that its attribute is left out. It is logged once, although every
scan tries it again.
"""

import logging
from functools import lru_cache
from pathlib import Path

log = logging.getLogger(__name__)


@lru_cache(maxsize=4096)
def log_failed_reading(what: str, reason: str | None) -> None:
    log.warning("can't read %s (%s): continuing without it", what, reason)


def read_optional(path: Path, *, if_absent: str | None = None) -> str | None:
    """A sysfs or procfs file's text, stripped. Many hosts lack such files, so that isn't logged."""
    try:
        return path.read_text(errors="replace").strip()
    except FileNotFoundError:
        return if_absent
    except OSError as error:
        log_failed_reading(str(path), error.strerror)
        return None


def is_missing(path: Path) -> bool:
    """Whether the kernel says that there is no such path. Any other error proves nothing."""
    try:
        path.stat()
    except FileNotFoundError:
        return True
    except OSError as error:
        log_failed_reading(str(path), error.strerror)
    return False
