"""`dra-driver clear-node`."""

import asyncio
import os
import sys
from functools import partial

import click

from dra_driver.agent.config import Config
from dra_driver.cli.flags import flags, output_flag
from dra_driver.cli.node import node_config
from dra_driver.cli.output import print_json, print_table, printable
from dra_driver.kube.connection import connect
from dra_driver.model.errors import DriverError, describe
from dra_driver.tools.clear_node import Clearing, plan_clearing, remove
from dra_driver.tools.diagnosis.survey import survey


@click.command()
@flags(
    "config", "node-name", "kubeconfig", "host-root", "kubelet-dir", "device-plugin-dir", "cdi-dir"
)
@click.option("--dry-run", is_flag=True, help="List what would be removed, and change nothing.")
@click.option("--force", is_flag=True, help="Go ahead even if pods may hold devices.")
@output_flag
def clear_node(
    config: str | None, dry_run: bool, force: bool, output: str, **given: str | None
) -> None:
    """Remove what the driver left of itself on this node.

    That is its state, CDI specs, sockets, tap hook, node labels and ResourceSlices. First it
    undoes what kinds changed on the host. Run it on the node once the agent is gone. It refuses
    while an agent runs or a pod holds a device.
    """
    loaded = node_config(config, given)
    node = loaded.agent.node_name
    try:
        found = asyncio.run(_clear(loaded, dry_run=dry_run, force=force))
    except OSError as error:
        raise DriverError(printable(f"{describe(error)}: run this as root on the node")) from None
    if output == "json":
        print_json(
            {
                "node": node,
                "cleared": not (dry_run or found.refusals),
                "askedCluster": found.asked_cluster,
                "traces": [{"type": trace.type, "name": trace.name} for trace in found.traces],
                "refusals": found.refusals,
                **({"notUndone": found.not_undone} if found.not_undone else {}),
            }
        )
    else:
        _print(found, node, dry_run=dry_run)
    sys.exit(1 if found.refusals else 0)


async def _clear(config: Config, *, dry_run: bool, force: bool) -> Clearing:
    async with connect(config.agent.kubeconfig, os.environ) as api:
        scan = partial(survey, config, os.environ, api)
        found = await plan_clearing(config, api, scan, force=force)
        if not (dry_run or found.refusals):
            try:
                await remove(found.traces)
            except DriverError as error:  # it names a file, which anybody may have made
                raise DriverError(printable(str(error))) from None
        return found


def _print(found: Clearing, node: str, *, dry_run: bool) -> None:
    if not found.traces:
        click.echo(f"Nothing of the driver's is on {node}.")
    elif dry_run or not found.refusals:
        heading = "WOULD REMOVE" if dry_run else "REMOVED"
        print_table([heading, "NAME"], [(trace.type, trace.name) for trace in found.traces])
    if not found.asked_cluster:
        click.echo("Slices and labels were not looked for: pass --kubeconfig.", err=True)
    for undo in found.not_undone if not found.refusals else ():
        click.echo(f"not undone: {printable(undo)}", err=True)
    for refusal in found.refusals:
        click.echo(f"refused: {printable(refusal)}", err=True)
