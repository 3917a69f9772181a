"""A hook that the container runtime runs on the host, so the agent copies it out of its image."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from dra_driver.infra import files
from dra_driver.infra.signals import ticks
from dra_driver.infra.state import DriverState
from dra_driver.infra.threads import on_disk
from dra_driver.model.edits import Hook

IN_IMAGE = Path(sys.prefix) / "libexec"
# runc and crun clear `noexec` on a pod's volumes, so the chart shows the agent the host's mounts.
HOST_MOUNTS = Path("/run/host-mountinfo")

_CHECK_INTERVAL = 10.0
_MOUNT = re.compile(r"^\d+ \d+ (\d+):(\d+) \S+ (\S+) (\S+)", re.MULTILINE)


class HookProgram:
    def __init__(self, state: DriverState, folder: str, name: str) -> None:
        self.path = state.root / folder / f"dra-{name}"
        self._source, self._locks = IN_IMAGE / name, state.locks
        self._noexec: bool | None = None  # kept, since the host's mounts grow with its pods

    def install(self) -> bool:
        """Put it in place, and return whether that changed `if_runnable`. This blocks."""
        before = self.fault()
        if self._source.exists():
            with self._locks.holding(f"install {self.path.name}"):  # two agents may run at once
                files.replace(self.path, self._source.read_bytes(), durable=True, mode=0o700)
        self._noexec = None
        return self.fault() != before

    async def keep_installed(self, leads: Callable[[], bool], changed: Callable[[], None]) -> None:
        async for _ in ticks(every=_CHECK_INTERVAL):
            if leads() and await on_disk(self.install):
                changed()

    def if_runnable(self, *arguments: str) -> tuple[Hook, ...]:
        """A hook that can't be run would keep every container from starting."""
        path = str(self.path)
        return () if self.fault() else (Hook("createRuntime", path, (path, *arguments)),)

    def fault(self) -> str | None:
        if os.access(self.path, os.X_OK):
            if self._noexec is None:
                self._noexec = is_noexec_on_host(self.path)
            if not self._noexec:
                return None
        cause = "is on a noexec mount" if self.path.exists() else "has not been installed"
        return f"{self.path} {cause}"


def is_noexec_on_host(path: Path) -> bool:
    """A path that this pod does not see is judged by its name alone."""
    try:
        table = HOST_MOUNTS.read_text(errors="replace")
        device = path.stat().st_dev if path.exists() else None
    except OSError:  # outside a pod, our own mounts are the host's
        return False
    above: dict[str, bool] = {}
    of_device: dict[str, bool] = {}
    for major, minor, escaped, options in _MOUNT.findall(table):
        point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped)
        noexec = "noexec" in options.split(",")
        if f"{path}/".startswith(f"{point.rstrip('/')}/"):
            above[point] = noexec
        if os.makedev(int(major), int(minor)) == device:
            of_device[point] = noexec
    nearest = max(above, key=len, default="/")
    if of_device and nearest not in of_device:  # a link leads to one of these
        return any(of_device.values())
    return above.get(nearest, False)
