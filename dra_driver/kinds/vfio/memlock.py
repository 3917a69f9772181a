"""A container's RLIMIT_MEMLOCK, which VFIO needs raised to pin a guest's memory.

CDI has no field for it, so a hook raises it. The container runtime runs that hook on the node, so
the agent copies it out of its image.
"""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from dra_driver.sdk import Hook, excerpt
from dra_driver.sdk.diagnosis import (
    Advice,
    Check,
    Diagnostics,
    ExaminedContainer,
    ExaminedNode,
    Verdict,
    ok,
    warning,
)
from dra_driver.sdk.runtime import DriverState, files

_IN_IMAGE = Path(sys.prefix) / "libexec" / "memlock-hook"
_PIN_FAILURE = re.compile("vfio.*(map|dma).*(cannot allocate memory|ENOMEM|= -12)", re.IGNORECASE)


class MemlockHook:
    def __init__(self, state: DriverState) -> None:
        self.path = state.root / "vfio" / "dra-memlock-hook"

    def install(self) -> None:
        if _IN_IMAGE.exists():
            files.replace(self.path, _IN_IMAGE.read_bytes(), durable=True, mode=0o700)

    def if_runnable(self, *arguments: str) -> tuple[Hook, ...]:
        """A hook that can't be run would keep every container from starting."""
        hook = Hook("createRuntime", str(self.path), (str(self.path), *arguments))
        return (hook,) if os.access(self.path, os.X_OK) else ()

    def fault(self) -> str | None:
        if self.if_runnable():
            return None
        cause = "is on a noexec mount" if self.path.exists() else "has not been installed"
        return f"the locked-memory limit of containers is not raised, because {self.path} {cause}"


async def _check_hook(node: ExaminedNode) -> list[Verdict]:
    hook = MemlockHook(node.state)
    if fault := hook.fault():
        return [warning(fault, "set LimitMEMLOCK in the container runtime's systemd unit")]
    return [ok(f"{hook.path} raises the locked-memory limit of containers with a VFIO device")]


class MemlockDiagnostics(Diagnostics):
    checks = (Check("memlock", on_node=_check_hook),)
    causes: ClassVar = {
        "no-memory-limit": "The container has a VFIO device and no memory limit, and "
        "[could not pin its guest's memory](kinds/vfio.md#memory)."
    }

    def caution(self, container: ExaminedContainer) -> tuple[str, str] | None:
        return None if "memory" in container.limits else ("memory", _no_limit(container))

    def failed(self, container: ExaminedContainer, log: Sequence[str]) -> Advice | None:
        line = next(filter(_PIN_FAILURE.search, log), None)
        if line is None or "memory" in container.limits:
            return None
        fix = "give the container a `resources.limits.memory` that covers its guest"
        problem = f'{_no_limit(container)} ("{excerpt(line, 200)}")'
        return Advice(fix, problem, "no-memory-limit", needs_new_pod=True)


def _no_limit(container: ExaminedContainer) -> str:
    return (
        f'container "{container.name}" has no memory limit, so its locked-memory limit is not '
        "raised, and VFIO can pin little of a guest's memory"
    )
