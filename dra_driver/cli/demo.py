import click

from dra_driver.testing.demo import run_demo
from dra_driver.testing.kind_demos import run_tour


@click.command()
@click.option(
    "--kind",
    metavar="NAME",
    help="Show one more kind, such as vm, hostDevices, nitroCpu or dpu, on simulated hardware.",
)
def demo(kind: str | None) -> None:
    """Show the whole job on this machine, with no cluster and no root."""
    if kind is None:
        run_demo(click.echo)
    else:
        run_tour(kind, click.echo)
