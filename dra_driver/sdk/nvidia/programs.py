"""Runs one of the host's NVIDIA programs."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from dra_driver.model.errors import DriverError, quoted


def run_program(
    command: Sequence[str], *, seconds: float, text: str = "", env: Mapping[str, str] | None = None
) -> str:
    """What it prints. It gets none of the agent's variables, some of which nvidia-ctk reads too."""
    name = os.path.basename(command[0])
    try:
        done = subprocess.run(
            command,
            input=text,
            env={"PATH": os.environ.get("PATH", os.defpath), **(env or {})},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise DriverError(f"{name} gave no answer in {seconds:.0f} s") from None
    except OSError as error:
        raise DriverError(f"can't run {command[0]}: {error.strerror}") from None
    if done.returncode:
        last_words = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise DriverError(f"{name} ended with status {done.returncode}: {quoted(last_words)}")
    return done.stdout
