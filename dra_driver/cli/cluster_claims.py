from typing import TYPE_CHECKING, Any

import click

from dra_driver.cli.output import flat_documents, print_document, print_table, short_age
from dra_driver.cli.scope import DOCUMENT_FORMATS, print_unseen, read_cluster, view_flags

if TYPE_CHECKING:
    from dra_driver.tools.diagnosis.views.claims import ClaimRow

_HEADERS = [
    "NAMESPACE",
    "POD",
    "ROUTE",
    "NODE",
    "DEVICES",
    "DOMAIN",
    "STATE",
    "AGE",
    "CLAIM",
    "CLASSES",
]
_WIDE_COLUMNS = 2


@click.command("claims")
@view_flags("pods or claims")
def cluster_claims(output: str, **flags: Any) -> None:
    """Show who holds which devices, through claims and classic resources.

    It only reads from the API server, and names what you may not read.
    """
    from dra_driver.tools.diagnosis.views.claims import list_claims

    rows, unseen = read_cluster(flags, list_claims)
    if output in DOCUMENT_FORMATS:
        print_document({"claims": flat_documents(rows), "unseen": unseen}, output)
        return
    if rows:
        shown = slice(
            0 if flags["all_namespaces"] else 1, None if output == "wide" else -_WIDE_COLUMNS
        )
        print_table(_HEADERS[shown], (_cells(row)[shown] for row in rows), {"pending": "yellow"})
    else:
        click.echo("No claims or classic resources found.", err=True)
    print_unseen(unseen, err=True)


def _cells(row: "ClaimRow") -> list[str]:
    from dra_driver.tools.diagnosis.api_objects import seconds_since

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
