"""The flags that follow kubectl's habits, and what every view of the cluster does with them."""

import atexit
import gc
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from dra_driver.cli.cluster import ask_cluster, cluster_flags
from dra_driver.cli.completion import complete_namespace
from dra_driver.cli.flags import F
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import is_dns_label

if TYPE_CHECKING:
    from dra_driver.kube.user_connection import Cluster
    from dra_driver.tools.diagnosis.scope import Scope
    from dra_driver.tools.diagnosis.untyped_reader import ClusterReader

T = TypeVar("T")

DOCUMENT_FORMATS = ("json", "yaml")
# A command's imports and its large lists make millions of objects, and Python's default of 700
# would have the garbage collector search them for cycles again and again.
_GC_THRESHOLD = 200_000


def view_flags(selects: str) -> Callable[[F], F]:
    """Gives the command `output`, and the flags to pass on to `read_cluster`."""
    options = [
        click.option(
            "-n",
            "--namespace",
            metavar="NAME",
            shell_complete=complete_namespace,
            help="Default: the context's namespace.",
        ),
        click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace."),
        click.option("-l", "--selector", metavar="LABELS", help=f"A label selector for {selects}."),
        click.option(
            "-o",
            "--output",
            type=click.Choice(["text", "wide", *DOCUMENT_FORMATS], case_sensitive=False),
            default="text",
            help="Text or wide for people, JSON or YAML for programs.",
        ),
    ]

    def decorate(command: F) -> F:
        command = cluster_flags(_with_less_garbage_collection(command))
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _with_less_garbage_collection(command: F) -> F:
    @wraps(command)
    def run(**arguments: Any) -> Any:
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)  # Python would otherwise search them all once more as it exits.
        return command(**arguments)

    return cast(F, run)


def read_cluster(
    flags: dict[str, Any], question: Callable[["ClusterReader", "Scope"], Awaitable[T]]
) -> tuple[T, list[str]]:
    """Return the question's answer, and what the user was not allowed to read for it."""
    from dra_driver.tools.diagnosis.scope import Scope
    from dra_driver.tools.diagnosis.untyped_reader import ClusterReader

    namespace = flags["namespace"]
    if namespace and not is_dns_label(namespace):
        raise InputError([f"-n: {quoted(namespace)} should be up to 63 of a-z, 0-9 and inner '-'"])

    async def ask(cluster: "Cluster") -> tuple[T, list[str]]:
        reader = ClusterReader(cluster)
        scope = Scope(
            namespace or cluster.namespace, flags["all_namespaces"], flags["selector"] or ""
        )
        return await question(reader, scope), sorted(reader.forbidden)

    return ask_cluster(flags["kubeconfig"], flags["context"], ask)


def print_unseen(unseen: list[str], *, err: bool = False) -> None:
    if unseen:
        click.echo(f"\nNot seen, for lack of permission: {', '.join(unseen)}.", err=err)
