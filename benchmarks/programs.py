"""The time and the memory of whole programs, which take turns."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.turns import in_turns
from dra_driver.model.errors import DriverError

BARE_PYTHON = [sys.executable, "-c", "import aiohttp, click, msgspec"]


@dataclass(frozen=True)
class Cost:
    seconds: float  # the median
    memory: int  # the highest resident size in bytes, which Linux reports as no less than our own


@dataclass(frozen=True)
class Program:
    """Ours are found beside this Python. It must print something, unless it is the bare Python."""

    command: Sequence[str | Path]
    status: int = 0
    environ: Mapping[str, str] | None = None

    def __call__(self, _turn: int) -> Cost:
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environ = {"PATH": path, "HOME": "/nonexistent", **(self.environ or {})}
        started = time.monotonic()
        with (
            tempfile.TemporaryFile() as output,
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(self.command, env=environ, stdout=output, stderr=errors) as it,
        ):
            _, status, usage = os.wait4(it.pid, 0)
            is_silent = not output.tell() and self.command != BARE_PYTHON
            if os.waitstatus_to_exitcode(status) != self.status or is_silent:
                said = (os.pread(file.fileno(), 2000, 0) for file in (errors, output))
                raise DriverError(f"{self.command} failed: {b' '.join(said)}")
        return Cost(time.monotonic() - started, usage.ru_maxrss * 1024)


def race(programs: Sequence[Program], turns: int) -> list[Cost]:
    return [
        Cost(median(it.seconds for it in costs), max(it.memory for it in costs))
        for costs in in_turns(programs, range(turns))
    ]
