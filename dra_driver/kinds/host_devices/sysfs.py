"""Readings from sysfs. Any of them may fail, and none of them raises."""

import logging
import os
import re
import stat
from pathlib import Path

from dra_driver.sdk import Host

log = logging.getLogger(__name__)


class Sysfs:
    """Logs a failed reading once, and again only if it has worked in between."""

    def __init__(self, host: Host) -> None:
        self.failures = 0  # how many readings have failed so far
        self._host = host
        self._failing: set[Path] = set()

    def read(self, directory: Path, name: str) -> str | None:
        """Return an attribute: "" if the hardware has none, and None if it can't be read."""
        path = directory / name
        try:
            text = path.read_text(errors="replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            text = ""
        except OSError as error:
            self._report(path, error)
            return None
        self._failing.discard(path)
        return text

    def directory_of(self, node: os.stat_result) -> Path | None:
        """Return the directory of the hardware behind a device node, if sysfs shows any."""
        kind = "char" if stat.S_ISCHR(node.st_mode) else "block"
        link = self._host.path(f"/sys/dev/{kind}/{os.major(node.st_rdev)}:{os.minor(node.st_rdev)}")
        try:
            directory = os.path.realpath(link, strict=True)
        except FileNotFoundError:
            return None
        except OSError as error:
            self._report(link, error)
            return None
        self._failing.discard(link)
        # With native multipath, the kernel files NVMe namespaces among the virtual devices.
        virtual = re.search("/devices/virtual/(?!nvme-subsystem/)", directory)
        return None if virtual else Path(directory)

    def _report(self, path: Path, error: OSError) -> None:
        self.failures += 1
        if path not in self._failing:
            self._failing.add(path)
            log.warning("can't read %s: %s", path, error.strerror)
