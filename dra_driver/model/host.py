"""The host's files, wherever the agent sees them."""

import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Host:
    """Takes and returns the host's own absolute paths, so that the root never leaks into edits."""

    root: Path

    def path(self, host_path: str) -> Path:
        return self.root / host_path.lstrip("/")

    def exists(self, host_path: str) -> bool:
        return os.path.exists(self.path(host_path))

    def read(self, host_path: str) -> str | None:
        """A sysfs or procfs file's text, stripped; None if it can't be read."""
        try:
            return self.path(host_path).read_text(errors="replace").strip()
        except OSError:
            return None

    def character_device(self, host_path: str) -> tuple[int, int] | None:
        """The major and minor numbers, if the path is a character device."""
        try:
            found = self.path(host_path).stat()
        except OSError:
            return None
        if not stat.S_ISCHR(found.st_mode):
            return None
        return os.major(found.st_rdev), os.minor(found.st_rdev)

    def character_major(self, driver: str) -> int | None:
        """The major number that the kernel gave this character driver, if it is loaded."""
        listed = (self.read("/proc/devices") or "").partition("Block devices:")[0]
        match = re.search(rf"^ *([0-9]{{1,4}}) +{re.escape(driver)}\s*$", listed, re.M)
        return int(match[1]) if match else None
