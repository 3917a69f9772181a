"""The flags that follow kubectl's habits, and what every view of the cluster does with them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

from dra_driver.cli.cluster import ask_cluster, cluster_flags
from dra_driver.cli.flags import F
from dra_driver.kube.connection import Cluster
from dra_driver.kube.objects.meta import ApiObject
from dra_driver.kube.resources import Resource
from dra_driver.model.errors import DriverError, InputError, quoted
from dra_driver.model.names import is_dns_label
from dra_driver.tools.diagnosis.reader import Reader, Scope

T = TypeVar("T")

DOCUMENT_FORMATS = ("json", "yaml")

_NAMESPACES = Resource[Any]("", "namespaces", "v1")


def view_flags(selects: str) -> Callable[[F], F]:
    """Gives the command `output`, and the flags to pass on to `read_cluster`."""
    options = [
        click.option(
            "-n",
            "--namespace",
            metavar="NAME",
            shell_complete=_complete_namespace,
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
        command = cluster_flags(command)
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _complete_namespace(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    return [name for name in names_to_complete(context, _NAMESPACES) if name.startswith(incomplete)]


def names_to_complete(context: click.Context, resource: Resource[Any]) -> list[str]:
    """An error would garble the user's command line, so it gives no names instead."""
    flags = context.params

    async def question(cluster: Cluster) -> list[str]:
        namespace = "" if resource is _NAMESPACES else flags.get("namespace") or cluster.namespace
        return [
            item.name async for item in cluster.api.items(resource.read_as(ApiObject), namespace)
        ]

    with suppress(DriverError):
        return ask_cluster(flags.get("kubeconfig"), flags.get("context"), question)
    return []


def read_cluster(
    flags: dict[str, Any], question: Callable[[Reader, Scope], Awaitable[T]]
) -> tuple[T, list[str]]:
    """Return the question's answer, and what the user was not allowed to read for it."""
    namespace = flags["namespace"]
    if namespace and not is_dns_label(namespace):
        raise InputError([f"-n: {quoted(namespace)} should be up to 63 of a-z, 0-9 and inner '-'"])

    async def ask(cluster: Cluster) -> tuple[T, list[str]]:
        reader = Reader(cluster)
        scope = Scope(
            namespace or cluster.namespace, flags["all_namespaces"], flags["selector"] or ""
        )
        return await question(reader, scope), sorted(reader.unseen)

    return ask_cluster(flags["kubeconfig"], flags["context"], ask)


def print_unseen(unseen: list[str], *, err: bool = False) -> None:
    if unseen:
        click.echo(f"\nNot seen, for lack of permission: {', '.join(unseen)}.", err=err)
