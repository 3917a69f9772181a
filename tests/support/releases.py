"""Earlier releases themselves, from this repository's history."""

import subprocess
import sys

from tests.support.fixtures import REPOSITORY
from tests.support.needs import lacks

LAST_RELEASE = "7ba0ab7"


def check_out(release, directory, *paths):
    command = ["git", "archive", release, *paths]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=False)
    if archive.returncode:
        lacks(f"needs commit {release}: fetch the whole history")
    subprocess.run(["tar", "-x"], cwd=directory, input=archive.stdout, check=True)


def released_program(directory, module="dra_driver"):
    """The command that runs a module of the last release, on today's libraries."""
    check_out(
        LAST_RELEASE, directory, "dra_driver", "benchmarks", "tests/__init__.py", "tests/support"
    )
    return ["/usr/bin/env", "-C", str(directory), sys.executable, "-m", module]
