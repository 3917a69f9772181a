"""The hook that raises a container's RLIMIT_MEMLOCK, for which CDI has no field.

The container runtime runs it on the node, so the agent copies it out of its image.
"""

import os
import sys
from pathlib import Path

from dra_driver.infra.storage import files
from dra_driver.infra.storage.state import DriverState
from dra_driver.model.edits import Hook

_IN_IMAGE = Path(sys.prefix) / "libexec" / "memlock-hook"


class MemlockHook:
    def __init__(self, state: DriverState) -> None:
        self.path = state.root / "vfio" / "dra-memlock-hook"

    def install(self) -> None:
        if _IN_IMAGE.exists():
            files.replace(self.path, _IN_IMAGE.read_bytes(), durable=True, mode=0o700)

    def if_runnable(self) -> tuple[Hook, ...]:
        """A hook that can't be run would keep every container from starting."""
        path = str(self.path)
        return (Hook("createRuntime", path, (path,)),) if os.access(path, os.X_OK) else ()

    def fault(self) -> str | None:
        if self.if_runnable():
            return None
        cause = "is on a noexec mount" if self.path.exists() else "has not been installed"
        return f"the locked-memory limit of containers is not raised, because {self.path} {cause}"
