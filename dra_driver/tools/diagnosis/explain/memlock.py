"""Checks that a container with a VFIO device may pin its guest's memory."""

import re
from collections.abc import Sequence

from dra_driver.model.errors import excerpt
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.known_kinds import KnownKind

_PIN_FAILURE_PATTERN = re.compile("vfio.*(map|dma).*(cannot allocate memory|ENOMEM|= -12)", re.I)
_FIX = "give the container a `resources.limits.memory` that covers its guest"


def memlock_warning(container: Json, kinds: Sequence[KnownKind]) -> str:
    """Return "" unless the container has a VFIO device and no memory limit."""
    limits = (container.get("resources") or {}).get("limits") or {}
    if "memory" in limits or all(kind.key != "vfio" for kind in kinds):
        return ""
    return (
        f'container "{container["name"]}" has no memory limit, so its locked-memory limit is not '
        "raised, and VFIO can pin little of a guest's memory"
    )


def check_memlock(warning: str, log_lines: Sequence[str]) -> Finding | None:
    line = next(filter(_PIN_FAILURE_PATTERN.search, log_lines), None)
    if warning and line:
        return Finding(Cause.NO_MEMORY_LIMIT, f'{warning} ("{excerpt(line, 200)}")', _FIX)
    return None
