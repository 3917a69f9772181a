"""The load generator's command line: `python -m benchmarks.load --help`."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle, islice
from pathlib import Path

import click

from benchmarks.client import Client
from benchmarks.plugin import Plugin
from benchmarks.table import duration, percentile
from dra_driver.kube.credentials import credential_source
from dra_driver.kube.resources import CLAIMS
from dra_driver.model.errors import DriverError, InputError
from dra_driver.model.names import DRIVER, Json


@click.command(context_settings={"show_default": True, "max_content_width": 100})
@click.argument("socket", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--kubeconfig", required=True, type=click.Path(exists=True, dir_okay=False))
@click.option("--node", required=True, help="The node that the plugin serves.")
@click.option("--driver", default=DRIVER, help="The plugin's driver name.")
@click.option("--devices", default="", metavar="PREFIX", help="Only devices with such names.")
@click.option("--namespace", default="default", help="Where to make the claims.")
@click.option("--service", default="v1", type=click.Choice(["v1", "v1beta1"]))
@click.option("--prepares", default=1000, type=click.IntRange(1), help="How many, one by one.")
@click.option("--at-once", default=250, type=click.IntRange(1), help="At most one a device.")
def load(
    socket: Path,
    kubeconfig: str,
    node: str,
    driver: str,
    devices: str,
    namespace: str,
    service: str,
    prepares: int,
    at_once: int,
) -> None:
    """Time Prepare on any DRA plugin's SOCKET, the one that serves NodePrepareResources.

    It makes claims and allocates the node's devices to them itself, so use a node that runs no
    pod with those devices. It unprepares and deletes the claims afterwards.

    The claims have no opaque parameters and are reserved for no pod, so a plugin that needs either
    will refuse them.
    """
    try:
        api = Client(credential_source(kubeconfig, {})())
        chosen = _published(api, node, driver, devices)[:at_once]
        with (
            closing(Plugin(socket.resolve(), service)) as plugin,
            _allocated(api, namespace, driver, chosen) as claims,
        ):
            plugin.cycle(claims[0])  # connects
            times = [plugin.cycle(claim) for claim in islice(cycle(claims), prepares)]
            burst = plugin.cycle_at_once(claims)
    except (DriverError, InputError) as error:
        raise click.ClickException(str(error)) from None
    p50, p99 = (duration(percentile(times, rank)) for rank in (50, 99))
    click.echo(f"{prepares} Prepares, one by one: p50 {p50}, p99 {p99}")
    click.echo(f"{len(claims)} at once: {duration(burst.seconds)}, {len(burst.errors)} failed")
    if burst.errors:
        raise click.ClickException(burst.errors[0])


def _published(api: Client, node: str, driver: str, prefix: str) -> list[Json]:
    devices = [
        {"pool": one["spec"]["pool"]["name"], "device": device["name"]}
        for one in api.slices(node, driver)
        for device in one["spec"].get("devices") or []
        if device["name"].startswith(prefix)
    ]
    if not devices:
        raise DriverError(
            f'{driver} publishes no device named "{prefix}*" on node "{node}": '
            "compare --driver, --node and --devices with `kubectl get resourceslices`"
        )
    return devices


@contextmanager
def _allocated(
    api: Client, namespace: str, driver: str, devices: Sequence[Json]
) -> Iterator[list[Json]]:
    run, claims = secrets.token_hex(3), []
    with ExitStack() as undo:
        for number, device in enumerate(devices):
            metadata = {"namespace": namespace, "name": f"load-{run}-{number}"}
            claim = api.create_claim(metadata, ["it"])
            undo.callback(api.delete, CLAIMS, claim)
            claims.append(api.allocate(claim, device["pool"], {"it": [device]}, driver=driver))
        yield claims


if __name__ == "__main__":
    load(prog_name="python -m benchmarks.load")
