"""What a container runs, even where a shell's script starts it."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from dra_driver.tools.migration.pods import Container

_SHELLS = ("sh", "bash", "ash", "dash")
_SCRIPT_FLAG = re.compile(r"-[a-z]*c[a-z]*")  # -c, or -ec and the like


@dataclass(frozen=True)
class CommandLine:
    words: Sequence[str]  # of a script, those of its last command
    in_shell: bool = False
    earlier_commands: Sequence[str] = ()


def command_line_of(container: Container) -> CommandLine:
    words = [*container.command, *container.args]
    script = _script_in(words)
    return CommandLine(words) if script is None else _last_command(script)


def program_of(container: Container) -> str:
    """The name of what it runs. Empty if that is the image's entry point."""
    words = command_line_of(container).words
    return posixpath.basename(words[0]) if container.command and words else ""


def _script_in(words: Sequence[str]) -> str | None:
    if words and posixpath.basename(words[0]) in _SHELLS:
        for word, following in pairwise(words):
            if _SCRIPT_FLAG.fullmatch(word):
                return following
    return None


def _last_command(script: str) -> CommandLine:
    lines = [line.strip() for line in script.replace("\\\n", " ").splitlines()]
    *earlier, last = [line for line in lines if line and not line.startswith("#")] or [""]
    lexer = shlex.shlex(last, posix=True, punctuation_chars=";&")
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:  # such as a quote that is never closed
        return CommandLine([], in_shell=True, earlier_commands=[*earlier, last])
    if separators := [n for n, word in enumerate(words[:-1]) if word in (";", "&&")]:
        earlier.append(shlex.join(words[: separators[-1]]))
        words = words[separators[-1] + 1 :]
    if words[:1] == ["exec"]:
        words = words[1:]
    return CommandLine(words, in_shell=True, earlier_commands=earlier)
