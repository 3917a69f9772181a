"""What the figures were measured on, in a line."""

import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path


class Machine:
    """Make it as a run starts, and print it at the end."""

    def __init__(self) -> None:
        self._load, self._ticks = os.getloadavg()[0], _ticks()

    def __str__(self) -> str:
        total, stolen = (now - then for now, then in zip(_ticks(), self._ticks, strict=True))
        return (
            f"{_hardware()} The load average was {self._load:.1f} at the start, "
            f"and a hypervisor withheld {stolen / total:.0%} of the cores' time."
        )


def _ticks() -> tuple[int, int]:
    """All the cores' time since boot, and the part that Linux counts as stolen."""
    columns = [*map(int, Path("/proc/stat").read_text().split()[1:9])]
    return sum(columns), columns[-1]


def _hardware() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = _last_word("df", "--output=fstype", tempfile.gettempdir())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else 'a processor'} "
        f"({platform.machine()}), {memory:.0f} GiB, state on {disk}, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}, "
        f"Kubernetes {_last_word('kube-apiserver', '--version').removeprefix('v')}."
    )


def _last_word(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]
