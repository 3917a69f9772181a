"""Hands rules to `nft`, which makes all of a script's changes or none.

Only numbers, parsed addresses and validated interface names may go into a script.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable

from dra_driver.model.errors import excerpt

_TIMEOUT = 20.0


def elements(values: Iterable[object]) -> str:
    return "{ " + ", ".join(map(str, values)) + " }"


def load(script: str) -> None:
    """Change the rules of the current network namespace, or raise OSError."""
    program = shutil.which("nft", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if program is None:
        raise OSError("the program nft is not installed")
    try:
        done = subprocess.run(
            [program, "--file", "-"], input=script, text=True, capture_output=True, timeout=_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"nft did not finish in {_TIMEOUT:.0f} s") from None
    if done.returncode:
        raise OSError(f"nft failed: {excerpt(done.stderr, 200)}")


def install(tables: dict[str, str]) -> None:
    """Put these tables in place, each given by its family and name, with its contents."""
    script = "".join(f"table {name} {{{body}}}\n" for name, body in tables.items())
    try:
        load("".join(f"create table {name}\n" for name in tables) + script)
    except OSError:
        # An attempt that did not finish may have left them. A deletion makes the kernel pause for
        # tens of milliseconds, so it is not done every time.
        load("".join(f"add table {name}\ndelete table {name}\n" for name in tables) + script)
