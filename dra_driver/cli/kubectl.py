"""`kubectl-dra`, which kubectl runs for `kubectl dra`."""

import click

from dra_driver.cli import commands, run_and_exit

_AWAY_FROM_A_NODE = ("doctor", "explain", "migrate")


@click.group(
    commands=[command for name, command in commands.commands.items() if name in _AWAY_FROM_A_NODE],
    context_settings=commands.context_settings,
)
@click.version_option(package_name="dra-driver", prog_name="kubectl-dra")
def plugin() -> None:
    """The commands of dra-driver that need no node.

    Exit status: 0 fine, 1 a problem found or met, 2 bad usage or bad configuration.
    """


def main() -> None:
    run_and_exit(plugin, "kubectl dra")
