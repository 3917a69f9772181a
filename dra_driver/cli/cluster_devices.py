from typing import Any

import click

from dra_driver.cli.output import as_document, print_document, print_table, warn
from dra_driver.cli.scope import DOCUMENT_FORMATS, print_unseen, read_cluster, view_flags
from dra_driver.model.errors import first_few
from dra_driver.tools.diagnosis.views import DeviceRow, list_devices

_HEADERS = ["NODE", "KIND", "ROUTE", "TOTAL", "USED", "FREE", "UNHEALTHY", "RESOURCE", "NODE READY"]
_WIDE_COLUMNS = 1


@click.command("devices")
@view_flags("nodes")
def cluster_devices(output: str, **flags: Any) -> None:
    """Show how many devices each node has, and how many are used, free and unhealthy.

    Devices belong to no namespace, so -n and -A change nothing. It only reads, and names what you
    may not read.
    """
    table, unseen = read_cluster(flags, lambda reader, scope: list_devices(reader, scope.labels))
    if output in DOCUMENT_FORMATS:
        document = {
            "devices": as_document(table.rows),
            "silentNodes": table.silent_nodes,
            "unseen": unseen,
        }
        print_document(document, output)
        return
    if table.rows:
        shown = slice(None if output == "wide" else -_WIDE_COLUMNS)
        print_table(_HEADERS[shown], (_cells(row)[shown] for row in table.rows))
    elif "nodes" in unseen:
        click.echo("You may not see the nodes: try `kubectl dra claims`.", err=True)
    else:
        click.echo("No devices found.", err=True)
    if nodes := first_few(table.silent_nodes):
        warn(f"no agent reported on {nodes}, so unhealthy devices may be missing")
    if nodes := first_few(row.node for row in table.rows if row.node_ready is False):
        warn(f"no pod can start on a node that is not ready, whatever is free there: {nodes}")
    print_unseen(unseen, err=True)


def _cells(row: DeviceRow) -> list[str]:
    counts = (row.total, row.used, row.free, row.unhealthy)
    known = ["unknown" if value is None else str(value) for value in (*counts, row.node_ready)]
    return [row.node, row.kind, row.route, *known[:-1], row.resource or "-", known[-1]]
