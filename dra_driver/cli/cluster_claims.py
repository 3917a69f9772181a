from typing import Any

import click

from dra_driver.cli.output import as_document, print_document, print_table, short_age
from dra_driver.cli.scope import DOCUMENT_FORMATS, print_unseen, read_cluster, view_flags
from dra_driver.kube.objects.meta import seconds_since
from dra_driver.tools.diagnosis.views import ClaimRow, list_claims

_HEADERS = ["NAMESPACE", "POD", "ROUTE", "NODE", "DEVICES", "DOMAIN", "STATE", "AGE"]
_WIDE_HEADERS = ["CLAIM", "CLASSES"]


@click.command("claims")
@view_flags("pods or claims")
def cluster_claims(output: str, **flags: Any) -> None:
    """Show who holds which devices, through claims and classic resources.

    It only reads from the API server, and names what you may not read.
    """
    rows, unseen = read_cluster(flags, list_claims)
    if output in DOCUMENT_FORMATS:
        print_document({"claims": as_document(rows), "unseen": unseen}, output)
        return
    if rows:
        headers = _HEADERS + (_WIDE_HEADERS if output == "wide" else [])
        shown = slice(0 if flags["all_namespaces"] else 1, len(headers))
        print_table(headers[shown], (_cells(row)[shown] for row in rows), {"pending": "yellow"})
    else:
        click.echo("No claims or classic resources found.", err=True)
    print_unseen(unseen, err=True)


def _cells(row: ClaimRow) -> list[str]:
    cells = [
        row.namespace,
        ",".join(row.pods) or f"(claim {row.claim})",
        row.route,
        row.node,
        f"{row.resource}={row.count}" if row.resource else ",".join(row.devices),
        ",".join(row.domains),
        row.state,
        short_age(seconds_since(row.created)),
        row.claim,
        ",".join(row.classes),
    ]
    return [cell or "-" for cell in cells]
