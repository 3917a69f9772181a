"""The commands and their output. Each imports what it needs when it runs."""

import sys

import click

from dra_driver.cli.chart_values import chart_values
from dra_driver.cli.check_config import check_config
from dra_driver.cli.claims import claims
from dra_driver.cli.clear_node import clear_node
from dra_driver.cli.controller import controller
from dra_driver.cli.demo import demo
from dra_driver.cli.devices import devices
from dra_driver.cli.doctor import doctor
from dra_driver.cli.explain import explain
from dra_driver.cli.migrate import migrate
from dra_driver.cli.nvidia_mps import nvidia_mps
from dra_driver.cli.output import printable
from dra_driver.cli.run import run
from dra_driver.cli.tap_helper import tap_helper
from dra_driver.model.errors import DriverError, InputError


@click.group(
    commands=[
        run,
        controller,
        demo,
        devices,
        claims,
        doctor,
        explain,
        migrate,
        check_config,
        chart_values,
        clear_node,
        nvidia_mps,
        tap_helper,
    ],
    context_settings={"max_content_width": 100, "help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="dra-driver")
def commands() -> None:
    """Gives unprivileged pods a hypervisor and the settings of their domain.

    Exit status: 0 fine, 1 a problem found or met, 2 bad usage or bad configuration.
    """


def main() -> None:
    run_and_exit(commands, "dra-driver")


def run_and_exit(group: click.Group, name: str) -> None:
    """Run the command that the arguments name, and exit with its status."""
    try:
        group(prog_name=name)
    except InputError as error:
        for fault in error.faults:
            click.echo(f"error: {printable(fault)}", err=True)
        sys.exit(2)
    except DriverError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(1)
