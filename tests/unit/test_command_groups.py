"""`dra-driver` and `kubectl dra` import only the command that is named."""

import subprocess
import sys

import pytest

from dra_driver.cli import commands
from dra_driver.cli.kubectl import plugin

PROGRAM = """
import atexit, sys
from dra_driver.cli import kubectl, main
atexit.register(lambda: print(*sys.modules))
{}()
"""


def modules_after(entry, *arguments):
    program = [sys.executable, "-c", PROGRAM.format(entry), *arguments]
    return set(subprocess.run(program, text=True, capture_output=True).stdout.split())


@pytest.mark.parametrize("group", [commands, plugin], ids=["dra-driver", "kubectl dra"])
def test_the_list_of_commands_says_what_their_own_help_says(group):
    for name, listed in group.commands.items():
        command = group.load(name)
        assert (command.name, command.get_short_help_str(200)) == (name, listed.help)


@pytest.mark.parametrize(
    "words", [("main", "--help"), ("main", "docter"), ("kubectl.complete", "d")], ids=" ".join
)
def test_listing_the_commands_imports_none_of_them(words):
    loaded = modules_after(*words)

    assert "dra_driver.cli" in loaded
    assert not loaded & {"dra_driver.cli.doctor", "asyncio", "pydantic", "yaml"}


def test_the_agent_holds_no_other_command():
    loaded = modules_after("main", "run", "--help")

    others = {f"dra_driver.cli.{name.replace('-', '_')}" for name in commands.commands}
    assert loaded & others == {"dra_driver.cli.run"}
    assert not loaded & {"dra_driver.tools", "dra_driver.testing", "kubernetes", "tabulate"}
