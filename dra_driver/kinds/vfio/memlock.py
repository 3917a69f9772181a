"""A container's RLIMIT_MEMLOCK, which VFIO needs raised to pin a guest's memory.

CDI has no field for it, so a hook raises it.
"""

import re
from collections.abc import Sequence
from typing import ClassVar

from dra_driver.sdk import excerpt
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
from dra_driver.sdk.runtime import DriverState, HookProgram

_PIN_FAILURE = re.compile("vfio.*(map|dma).*(cannot allocate memory|ENOMEM|= -12)", re.IGNORECASE)


def memlock_hook(state: DriverState) -> HookProgram:
    return HookProgram(state, "vfio", "memlock-hook")


async def _check_hook(node: ExaminedNode) -> list[Verdict]:
    hook = memlock_hook(node.state)
    if fault := hook.fault():
        problem = f"the locked-memory limit of containers is not raised, because {fault}"
        return [warning(problem, "set LimitMEMLOCK in the container runtime's systemd unit")]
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
