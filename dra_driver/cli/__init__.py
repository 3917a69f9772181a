"""The program `dra-driver`, and the lazy group that it shares with `kubectl dra`.

Each command has a module, which is imported only when that command is named. A command therefore
pays for no other's imports: the agent holds none of the tools, and `--help` answers at once.
"""

import atexit
import gc
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any, NoReturn

import click

from dra_driver.cli.output import printable
from dra_driver.model.errors import DriverError, InputError

# Each command's module, whose function has the same name, and the first sentence of its help.
_SUMMARIES = {
    "artifact": "Print the entry that a Domain needs for a file on a web server or in a registry.",
    "chart_values": "Print the Helm values that declare kinds from other packages.",
    "check_config": "Check a config file, and list every fault with its key path.",
    "claims": (
        "Show who holds what on this node, through claims and classic resources, and its artifacts."
    ),
    "clear_node": "Remove what the driver left of itself on this node.",
    "cluster_claims": "Show who holds which devices, through claims and classic resources.",
    "cluster_devices": (
        "Show how many devices each node has, and how many are used, free and unhealthy."
    ),
    "controller": "Run the cluster-wide part of Domains: claim templates, members and status.",
    "demo": "Show the whole job on this machine, with no cluster and no root.",
    "devices": (
        "Show what this node offers, by which route, its health, and why a kind offers nothing."
    ),
    "doctor": "Check a node and its cluster, and give the fix for each finding.",
    "explain": "Say why a pod waits or lacks its device, and what to do.",
    "migrate": "Turn device plugins' DaemonSets into chart values, or classic limits into claims.",
    "nvidia_mps": (
        "Run NVIDIA's MPS control daemon for the GPUs that this node's agent shares by MPS."
    ),
    "run": "Run the node agent.",
    "tap_helper": "Make this node's taps, keep their rules up to date, and answer DHCP and DNS.",
}
_ONLY_IN_KUBECTL = ("artifact", "cluster_claims", "cluster_devices")
_SERVERS = ("controller", "nvidia_mps", "run", "tap_helper")


@contextmanager
def _in_a_hurry() -> Iterator[None]:
    """Spare a command that soon ends two costs, each about a fifth of its time.

    Python would look for cycles among the imported objects, and again at the exit. And on import,
    aiohttp would parse the system's certificates, though each request of ours brings its own.
    """
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    was_set = "SSL_CERT_FILE" in os.environ
    os.environ.setdefault("SSL_CERT_FILE", os.devnull)
    try:
        yield
    finally:
        if not was_set:
            del os.environ["SSL_CERT_FILE"]


class LazyGroup(click.Group):
    """Lists, suggests and completes its commands by their summaries, without importing them."""

    def __init__(self, modules: Mapping[str, str], **attributes: Any) -> None:
        super().__init__(
            commands=[click.Command(name, help=_SUMMARIES[it]) for name, it in modules.items()],
            context_settings={"max_content_width": 100, "help_option_names": ["-h", "--help"]},
            **attributes,
        )
        self._modules = modules

    def load(self, name: str) -> click.Command:
        """Import the command that has this name."""
        # gRPC's core reads these on import. It would write to standard error about every socket
        # that closes and every fork, which clutters a command's output and breaks JSON logs.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        module = self._modules[name]
        with nullcontext() if module in _SERVERS else _in_a_hurry():
            command: click.Command = getattr(import_module(f"{__name__}.{module}"), module)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, self.load(name) if name else None, rest

    def run(self, program: str) -> NoReturn:
        """Run the command that the arguments name, and exit with its status."""
        try:
            self.main(prog_name=program)
        except InputError as error:
            for fault in error.faults:
                click.echo(f"error: {printable(fault)}", err=True)
            sys.exit(2)
        except DriverError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(1)


@click.group(
    cls=LazyGroup,
    modules={it.replace("_", "-"): it for it in _SUMMARIES if it not in _ONLY_IN_KUBECTL},
)
@click.version_option(package_name="dra-driver")
def commands() -> None:
    """Gives unprivileged pods a hypervisor and the settings of their domain.

    Exit status: 0 fine, 1 a problem found or met, 2 bad usage or bad configuration.
    """


def main() -> None:
    commands.run("dra-driver")
