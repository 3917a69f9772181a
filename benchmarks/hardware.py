"""What the figures were measured on, in a line."""

import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path


def hardware() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = _last_word("df", "--output=fstype", tempfile.gettempdir())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else 'a processor'} "
        f"({platform.machine()}), {memory:.0f} GiB, state on {disk}, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}, "
        f"Kubernetes {_last_word('kube-apiserver', '--version').removeprefix('v')}. "
        f"Load average at the start: {os.getloadavg()[0]:.1f}."
    )


def _last_word(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]
