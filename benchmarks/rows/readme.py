"""The README's two commands, once each, in a new clone of the last commit.

Both start with `pip install`, from the index that this machine's pip is set to use.
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator

from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared
from dra_driver.model.errors import DriverError
from tests.support.fixtures import REPOSITORY


def measure(_: Sizes) -> Iterator[Line]:
    def make(target: str) -> float:
        started = time.monotonic()
        done = subprocess.run(["make", target], cwd=directory, capture_output=True, text=True)
        if done.returncode:
            raise DriverError(f"`make {target}` failed: {done.stdout[-2000:]}")
        return time.monotonic() - started

    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["git", "clone", "-q", REPOSITORY, directory], check=True)
        for target, needs in (("demo", ".venv/run"), ("test", ".venv/dev")):
            pip = make(needs)
            yield compared(f"The first `make {target}`", pip + make(target), pip, "its pip", None)
