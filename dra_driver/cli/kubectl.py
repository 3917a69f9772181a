"""The programs that kubectl runs for `kubectl dra`, and to complete its arguments in a shell."""

import sys

import click
from click.shell_completion import ShellComplete

from dra_driver.cli import LazyGroup
from dra_driver.cli.output import printable

# The last line of a completion is one of Cobra's directives.
_NO_FILE_NAMES, _NO_SPACE_OR_FILE_NAMES, _FILE_NAMES = ":4", ":6", ":0"


@click.group(
    cls=LazyGroup,
    modules={
        "artifact": "artifact",
        "claims": "cluster_claims",
        "devices": "cluster_devices",
        "doctor": "doctor",
        "explain": "explain",
        "migrate": "migrate",
    },
)
@click.version_option(package_name="dra-driver", prog_name="kubectl-dra")
def plugin() -> None:
    """Look at dra-driver's devices, claims and pods across a cluster.

    Exit status: 0 fine, 1 a problem found or met, 2 bad usage or bad configuration.
    """


def main() -> None:
    """`kubectl-dra`."""
    plugin.run("kubectl dra")


def complete() -> None:
    """`kubectl_complete-dra`. Its last argument is the word being typed, and may be empty."""
    *typed, incomplete = sys.argv[1:] or [""]
    takes_file = typed[:1] == ["artifact"] and not incomplete.startswith("-")
    if takes_file or typed[-1:] == ["--kubeconfig"]:
        click.echo(_FILE_NAMES)
        return
    items = ShellComplete(plugin, {}, "", "").get_completions(typed, incomplete)
    for item in items:
        click.echo("\t".join(printable(text) for text in (item.value, item.help) if text))
    goes_on = bool(items) and all(item.value.endswith("/") for item in items)
    click.echo(_NO_SPACE_OR_FILE_NAMES if goes_on else _NO_FILE_NAMES)
