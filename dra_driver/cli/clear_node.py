import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dra_driver.cli.flags import flags, output_flag
from dra_driver.cli.output import print_json, print_table, printable
from dra_driver.model.errors import DriverError, describe

if TYPE_CHECKING:
    from dra_driver.agent.config import Config
    from dra_driver.sdk.interface import Kind
    from dra_driver.tools.clear_node.clear import Survey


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
    import asyncio

    from dra_driver.agent.config import load_config

    loaded = load_config(Path(config) if config else None, given, os.environ)
    node = loaded.agent
    try:
        found = asyncio.run(_clear(loaded, dry_run=dry_run, force=force))
    except OSError as error:
        raise DriverError(printable(f"{describe(error)}: run this as root on the node")) from None
    if output == "json":
        print_json(
            {
                "node": node.node_name,
                "cleared": not (dry_run or found.refusals),
                "askedCluster": found.asked_cluster,
                "traces": [{"type": trace.type, "name": trace.name} for trace in found.traces],
                "refusals": found.refusals,
                **({"notUndone": found.not_undone} if found.not_undone else {}),
            }
        )
    else:
        _print(found, node.node_name, dry_run=dry_run)
    sys.exit(1 if found.refusals else 0)


async def _clear(config: "Config", *, dry_run: bool, force: bool) -> "Survey":
    from dra_driver.kube.connection import connect
    from dra_driver.tools.clear_node.clear import remove, survey
    from dra_driver.tools.diagnosis.survey import survey as scan_once

    async def scan_kinds() -> dict[str, "Kind"]:
        return {found.key: found.kind for found in await scan_once(config, os.environ, api)}

    async with connect(config.agent.kubeconfig, os.environ) as api:
        found = await survey(config, api, scan_kinds, force=force)
        if not (dry_run or found.refusals):
            try:
                await remove(found.traces)
            except DriverError as error:  # it names a file, which anybody may have made
                raise DriverError(printable(str(error))) from None
        return found


def _print(found: "Survey", node: str, *, dry_run: bool) -> None:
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
