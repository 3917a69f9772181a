"""`dra-driver devices`: what one node offers."""

import os
from contextlib import AsyncExitStack

import click

from dra_driver.agent.config import Config
from dra_driver.cli.flags import flags, output_flag
from dra_driver.cli.node import node_config, node_flags, run_on_node
from dra_driver.cli.output import as_document, print_json, print_table, printable, warn
from dra_driver.kube.api import NoDraError
from dra_driver.kube.connection import connect
from dra_driver.model.errors import DriverError
from dra_driver.tools.diagnosis.offers import Offers, offers
from dra_driver.tools.diagnosis.survey import survey

_COLOURS = {"healthy": "green", "unhealthy": "red"}


@click.command()
@node_flags
@flags("kubeconfig")
@output_flag
def devices(config: str | None, output: str, **given: str | None) -> None:
    """Show what this node offers, by which route, its health, and why a kind offers nothing.

    Run it in the agent's pod, or on the host with the agent's flags. It scans the hardware itself,
    so it needs no agent and no cluster, and it changes nothing.
    """
    found = run_on_node(_offers(node_config(config, given)))
    if output == "json":
        print_json(as_document(found))
    else:
        _print(found)


async def _offers(config: Config) -> Offers:
    async with AsyncExitStack() as stack:
        dra = True
        try:
            if api := await stack.enter_async_context(connect(config.agent.kubeconfig, os.environ)):
                await api.dra_version()
        except NoDraError:
            dra = False
        except DriverError as reason:
            api = None
            warn(f"assuming that the cluster serves DRA, since it can't be asked: {reason}")
        return offers(config.agent, await survey(config, os.environ, api), dra=dra)


def _print(found: Offers) -> None:
    rows = [
        [
            device.name,
            device.kind,
            "healthy" if device.healthy else "unhealthy",
            ",".join(device.routes) or "none",
            ",".join(f"{name}={count}" for name, count in device.classic.items()) or "-",
        ]
        for device in found.devices
    ]
    if rows:
        print_table(["DEVICE", "KIND", "HEALTH", "ROUTES", "CLASSIC"], rows, _COLOURS)
    else:
        click.echo(f"{found.node} offers no devices.")
    if notes := _notes(found):
        click.echo("\n".join(["", *map(printable, notes)]))


def _notes(found: Offers) -> list[str]:
    """Each kind's, and then those problems of devices that no kind's note has told already."""
    of_kinds = [
        f"{kind.name}{'' if kind.offered else ' offers nothing'}: {kind.note}".removesuffix(": ")
        for kind in found.kinds
        if kind.note or not kind.offered
    ]
    withheld = [
        f"{name} is withheld: {reason}"
        for kind in found.kinds
        for name, reason in kind.withheld.items()
    ]
    return (
        of_kinds
        + withheld
        + [
            f"{device.name}: {device.problem}"
            for device in found.devices
            if device.problem and not any(device.problem in note for note in of_kinds)
        ]
    )
