"""`make bench`: the table on standard output, and progress on standard error."""

import shutil
import signal
import time
from collections.abc import Iterator

import click

from benchmarks.hardware import Machine
from benchmarks.rows import (
    artifacts,
    burst,
    controller,
    egress_edits,
    forming,
    guest_dns,
    held,
    idle,
    image_pods,
    images,
    large_objects,
    memory,
    neighbours,
    network,
    pod_start,
    prepare,
    profile,
    release,
    restart,
    settings,
    start,
    taps,
    traffic,
)
from benchmarks.server import running_server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, markdown
from dra_driver.model.errors import DriverError

ON_LOOPBACK = {
    "prepare": prepare.measure,
    "burst": burst.measure,
    "release": release.measure,
    "held": held.measure,
    "start": start.measure,
    "memory": memory.measure,
    "large-objects": large_objects.measure,
    "neighbours": neighbours.measure,
    "restart": restart.measure,
    "idle": idle.measure,
    "settings": settings.measure,
    "traffic": traffic.measure,
    "forming": forming.measure,
    "controller": controller.measure,
    "artifacts": artifacts.measure,
    "images": images.measure,
    "taps": taps.measure,
    "network": network.measure,
    "guest-dns": guest_dns.measure,
    "egress-edits": egress_edits.measure,
    "profile": profile.measure,
}
ON_THE_LAB = {
    "pod-start": pod_start.measure,
    "image-pods": image_pods.measure,
    "network-emulated": network.measure_emulated,
}
ROWS = [*ON_LOOPBACK, *ON_THE_LAB]
_TABLE = [row for row in ROWS if row != "profile"]


def _measure(row: str) -> Iterator[Line]:
    if row in ON_LOOPBACK:
        with running_server() as server:
            yield from ON_LOOPBACK[row](server, Sizes())
    else:
        yield from ON_THE_LAB[row](Sizes())


@click.command(context_settings={"max_content_width": 100})
@click.argument("rows", nargs=-1, type=click.Choice(ROWS, case_sensitive=False))
def bench(rows: tuple[str, ...]) -> None:
    """Measure these rows, or all but `profile`, each against a new API server.

    Exit status: 0 if every row ran, whether or not it met its target; 1 if one failed.
    """
    if not shutil.which("kube-apiserver"):
        raise click.ClickException("kube-apiserver is not on PATH: run `make bench`")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    machine, lines, failed = Machine(), [], []
    for name in rows or _TABLE:
        started = time.monotonic()
        try:
            for line in _measure(name):
                click.echo(f"{line.measure}: {line.result}", err=True)
                lines.append(line)
        except DriverError as error:
            lines.append(Line(name, f"failed: {error}", met=False))
            failed.append(name)
            click.echo("\n".join([str(error), *getattr(error, "__notes__", [])]), err=True)
        click.echo(f"({name} took {time.monotonic() - started:.0f} s)", err=True)
    click.echo(f"{markdown(lines)}\n\n{machine}")
    if failed:
        raise click.ClickException(f"could not measure {', '.join(failed)}")


if __name__ == "__main__":
    bench(prog_name="python -m benchmarks")
