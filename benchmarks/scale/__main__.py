"""`make scale`: a line of the table for each form."""

import base64
import json
import signal
import tempfile
import urllib.request
from pathlib import Path

import click

from benchmarks.hardware import Machine
from benchmarks.scale.forms import FORMS, Form
from benchmarks.scale.population import NO_TAINTS, add_nodes, add_pods
from benchmarks.scale.scheduling import schedule
from benchmarks.usage import private_bytes
from dra_driver.model.errors import DriverError
from tests.contract.real_server import RealServer

_HEAD = (
    "| A node offers | Slices a node | Stored a node | Pods a second | Scheduler CPU a pod "
    "| Scheduler memory | API server memory |\n|---|---|---|---|---|---|---|"
)


def stored(etcd_url: str) -> tuple[int, int]:
    """How many slices etcd holds for the node that had an agent, and their bytes."""
    node = b"/registry/resourceslices/node-00000"
    ends = {"key": node + b"-", "range_end": node + b"."}
    query = {name: base64.b64encode(key).decode() for name, key in ends.items()}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{etcd_url}/v3/kv/range", json.dumps(query).encode()) as reply:
        values = [one["value"] for one in json.load(reply).get("kvs", [])]
    return len(values), sum(len(base64.b64decode(value)) for value in values)


def measure(form: Form, nodes: int, pods: int, seconds: float) -> str:
    with (
        tempfile.TemporaryDirectory(prefix="dra-scale-") as directory,
        RealServer(Path(directory), NO_TAINTS, f"--feature-gates={form.gates}") as server,
    ):
        add_nodes(server.client, form, nodes)
        add_pods(server.client, form, pods)
        pace = schedule(server, Path(directory), form.gates, pods, seconds)
        slices, size = stored(server.etcd_url)
        return (
            f"| {form.title} | {slices} | {size / 1000:.1f} KB | {pace.pods / pace.seconds:.3g} "
            f"| {1000 * pace.cpu_seconds / pace.pods:.0f} ms | {pace.memory / 2**20:.0f} MiB "
            f"| {private_bytes(server.pid('kube-apiserver')) / 2**20:.0f} MiB |"
        )


@click.command(context_settings={"max_content_width": 100, "show_default": True})
@click.argument("forms", nargs=-1, type=click.Choice([*FORMS], case_sensitive=False))
@click.option("--nodes", type=click.IntRange(1, 99_999), default=1000)
@click.option("--pods", type=click.IntRange(min=2), default=1000)
@click.option(
    "--seconds", type=click.FloatRange(min=1), default=60, help="The most to schedule for."
)
def scale(forms: tuple[str, ...], nodes: int, pods: int, seconds: float) -> None:
    """Schedule pods over simulated nodes, for these forms or all, each in a new cluster."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    machine = Machine()
    click.echo(_HEAD)
    try:
        for name in forms or FORMS:
            click.echo(measure(FORMS[name], nodes, pods, seconds))
    except DriverError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"\n{nodes:,} nodes. {machine}")


if __name__ == "__main__":
    scale(prog_name="python -m benchmarks.scale")
