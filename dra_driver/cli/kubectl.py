"""`kubectl-dra`, which kubectl runs for `kubectl dra`."""

import sys

import click

from dra_driver.cli import commands, run_and_exit
from dra_driver.cli.cluster_claims import cluster_claims
from dra_driver.cli.cluster_devices import cluster_devices
from dra_driver.cli.completion import print_completions

_AWAY_FROM_A_NODE = ("doctor", "explain", "migrate")


@click.group(
    commands=[
        cluster_claims,
        cluster_devices,
        *(commands.commands[name] for name in _AWAY_FROM_A_NODE),
    ],
    context_settings=commands.context_settings,
)
@click.version_option(package_name="dra-driver", prog_name="kubectl-dra")
def plugin() -> None:
    """Look at dra-driver's devices, claims and pods across a cluster.

    Exit status: 0 fine, 1 a problem found or met, 2 bad usage or bad configuration.
    """


def main() -> None:
    run_and_exit(plugin, "kubectl dra")


def complete() -> None:
    print_completions(plugin, sys.argv[1:])
