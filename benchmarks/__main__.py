"""`make bench`: the table on standard output, and progress on standard error."""

import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache

import click

from benchmarks.hardware import Machine
from benchmarks.lab import Site, running_lab
from benchmarks.rows import (
    artifacts,
    burst,
    commands,
    controller,
    egress_edits,
    forming,
    guest_dns,
    held,
    idle,
    image_pods,
    images,
    installing,
    large_objects,
    memory,
    neighbours,
    network,
    pod_edits,
    pod_start,
    prepare,
    profile,
    readme,
    reboot,
    release,
    restart,
    settings,
    start,
    taps,
    traffic,
)
from benchmarks.scale import views
from benchmarks.server import running_server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, markdown
from dra_driver.model.errors import DriverError
from tests.cluster.harness.commands import CommandError

ON_LOOPBACK = {
    "views": views.measure,
    "commands": commands.measure,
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
ALONE = {"network-emulated": network.measure_emulated, "readme": readme.measure}
ON_THE_LAB = {
    "pod-start": pod_start.measure,
    "many-pods": pod_start.measure_many,
    "pod-edits": pod_edits.measure,
    "image-pods": image_pods.measure,
    "reboot": reboot.measure,
    "installing": installing.measure,
}
ROWS = [*ON_LOOPBACK, *ALONE, *ON_THE_LAB]  # The lab comes last, since it stays up.
_TABLE = [row for row in ROWS if row != "profile"]


def _measure(row: str, site: Callable[[], Site]) -> Iterator[Line]:
    if row in ON_LOOPBACK:
        with running_server() as server:
            yield from ON_LOOPBACK[row](server, Sizes())
    elif row in ALONE:
        yield from ALONE[row](Sizes())
    elif os.geteuid() != 0 or not (shutil.which("micromamba") and os.path.exists("/dev/kvm")):
        yield Line(row, "not measured: it needs root, Debian, micromamba and /dev/kvm")
    else:
        try:
            yield from ON_THE_LAB[row](site(), Sizes())
        except CommandError as error:
            raise DriverError(f"the lab failed: {' '.join(str(error).split())}") from None


@click.command(context_settings={"max_content_width": 100})
@click.argument("rows", nargs=-1, type=click.Choice(ROWS, case_sensitive=False))
def bench(rows: tuple[str, ...]) -> None:
    """Measure these rows, or all but `profile`.

    Exit status: 0 if every row ran, whether or not it met its target; 1 if one failed.
    """
    if not shutil.which("kube-apiserver"):
        raise click.ClickException("kube-apiserver is not on PATH: run `make bench`")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    machine, lines, failed = Machine(), [], []
    stack = click.get_current_context().with_resource(ExitStack())
    site = cache(lambda: stack.enter_context(running_lab()))
    for name in sorted(rows or _TABLE, key=ROWS.index):
        started = time.monotonic()
        try:
            for line in _measure(name, site):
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
