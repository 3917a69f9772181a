import os
import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from dra_driver.cli.flags import flags, output_flag
from dra_driver.cli.node import node_config, node_flags, run_on_node
from dra_driver.cli.output import as_document, print_json, print_table, warn

if TYPE_CHECKING:
    from dra_driver.agent.config.loading import Config
    from dra_driver.tools.diagnosis.holdings import Holding, Holdings

_HEADERS = ("POD", "ROUTE", "CLAIM OR RESOURCE", "DEVICES", "DOMAIN", "STATE", "AGE")
_COLOURS = {
    "preparing": "yellow",
    "unconfirmed": "yellow",
    "unpreparing": "red",
    "unreadable": "red",
}
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


@click.command()
@node_flags
@flags("kubeconfig")
@output_flag
def claims(config: str | None, output: str, **given: str | None) -> None:
    """Show who holds what on this node, through claims and classic resources.

    Run it in the agent's pod, or on the host with the agent's flags. It reads the agent's records
    and asks the kubelet, so it needs no agent and no cluster, and it changes nothing.
    """
    loaded = node_config(config, given)
    if not os.path.isdir(loaded.agent.kubelet_dir):
        warn(f"there is no directory {loaded.agent.kubelet_dir}: pass the kubelet's --kubelet-dir")
    found = run_on_node(_holdings(loaded))
    if output == "json":
        print_json(as_document(found))
    elif found.claims:
        print_table(_HEADERS, map(_row, found.claims), _COLOURS)
        for holding in found.claims:
            if error := getattr(holding, "error", None):
                warn(f"claim {holding.claim} has a pending undo: {error}")
    else:
        click.echo(f"Nothing is held on {found.node}.")
    for gap in found.gaps:
        warn(gap)
    sys.exit(1 if found.gaps else 0)


async def _holdings(config: "Config") -> "Holdings":
    from dra_driver.tools.diagnosis.holdings import holdings
    from dra_driver.tools.diagnosis.survey import survey

    return await holdings(config.agent, await survey(config, os.environ))


def _row(holding: "Holding") -> list[str]:
    cells = [
        ",".join(holding.pods),
        holding.route,
        holding.claim or holding.resource or holding.claim_uid,
        ",".join(holding.devices),
        ",".join(holding.domains),
        holding.state,
        _age(holding.since) if holding.since else None,
    ]
    return [cell or "-" for cell in cells]


def _age(since: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - since).total_seconds()))
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
