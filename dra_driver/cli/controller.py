import os

import click

from dra_driver.agent.config import from_flags
from dra_driver.cli.flags import flags
from dra_driver.controller.process import ControllerConfig, run_controller


@click.command()
@flags("kubeconfig", "http-address", "log-format", "log-level")
@click.option(
    "--namespace",
    envvar="POD_NAMESPACE",
    show_envvar=True,
    metavar="NAME",
    help="Where the Lease is. Default: the pod's namespace, or else default.",
)
@click.option(
    "--lease-duration", metavar="DURATION", help="How long a failover can take. Default: 15s."
)
def controller(**given: str | None) -> None:
    """Run the cluster-wide part of Domains: claim templates, members and status.

    Any number may run. One leads.
    """
    run_controller(from_flags(ControllerConfig, given), os.environ)
