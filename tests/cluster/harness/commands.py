"""Running programs."""

import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]


class CommandError(Exception):
    """A program failed. The message is what it said; a note gives the command."""


def run(
    command: Sequence[str | Path],
    env: Mapping[str, str],
    stdin: str = "",
    timeout: float = 180,
) -> str:
    done = subprocess.run(
        command, env=env, input=stdin, text=True, capture_output=True, timeout=timeout, check=False
    )
    if done.returncode:
        failure = CommandError(done.stderr + done.stdout)
        failure.add_note(f"status {done.returncode} from {shlex.join(map(str, command))}")
        raise failure
    return done.stdout
