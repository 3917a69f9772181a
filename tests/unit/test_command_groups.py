"""`dra-driver` and `kubectl dra` import only the command that is named."""

import os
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
    assert not loaded & {"dra_driver.tools", "dra_driver.testing", "kubernetes"}


@pytest.mark.parametrize("command", ["claims", "devices", "explain"])
def test_a_view_of_the_cluster_starts_without_the_kinds_and_their_schemas(command):
    loaded = modules_after("kubectl.main", command, "--help")

    assert "dra_driver.tools.diagnosis.reader" in loaded
    assert not loaded & {"dra_driver.sdk", "pydantic", "grpc", "aiohttp.web", "aiohttp_socks"}


@pytest.mark.parametrize("given", [None, "/etc/ours.pem"])
def test_the_users_certificates_still_count_after_a_command_is_imported(given, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    if given:
        monkeypatch.setenv("SSL_CERT_FILE", given)

    plugin.load("artifact")

    assert os.environ.get("SSL_CERT_FILE") == given
