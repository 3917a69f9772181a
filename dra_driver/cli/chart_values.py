import click
import yaml

from dra_driver.kinds.registry import KINDS, load_kind
from dra_driver.tools.chart_row import chart_row


@click.command()
@click.argument("kinds", nargs=-1, required=True)
def chart_values(kinds: tuple[str, ...]) -> None:
    """Print the Helm values that declare kinds from other packages.

    Each of KINDS is the key of an installed kind. The values give the agents the host paths,
    privileges and API rights that the kind asks for, so read them before you use them.
    """
    if built_in := [key for key in kinds if key in KINDS]:
        raise click.UsageError(f"{built_in[0]} is built in, so the chart needs no values for it")
    rows = {key: chart_row(load_kind(key)) for key in kinds}
    click.echo(yaml.safe_dump({"extraKinds": rows}, sort_keys=False), nl=False)
